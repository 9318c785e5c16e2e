package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// transientErrorPattern matches the errors that etcdctl prints if an election interrupts a request.
var transientErrorPattern = regexp.MustCompile(`etcdserver: (request timed out|leader changed|no leader)`)

func registerArtifactSpecs() {
	Describe("A release archive", ReleaseOnly, func() {
		It("is named for its version and platform, and holds the programs in one directory of that name", ID("bootstrap.artifact.layout"), func() {
			Expect(checkArchiveLayout(getSubjectArchive(), env.BinaryUnderTest().Version, runtime.GOOS, runtime.GOARCH)).To(Succeed())
		})

		It("matches its entry in SHA256SUMS", ID("bootstrap.artifact.checksum"), func() {
			// An archive whose hash differs from SHA256SUMS is rejected before any spec runs.
			if archive := getSubjectArchive(); !archive.Verified {
				env.AbortAsInconclusive(fmt.Sprintf("there is no SHA256SUMS beside %s, whose SHA-256 is %s", archive.Name, archive.SHA256))
			}
		})
	})

	Describe("The etcdctl and etcdutl of a release", ReleaseOnly, Uses(env.RoleEtcdctl, env.RoleEtcdutl), func() {
		It("carry the server's version", ID("bootstrap.artifact.versions"), func(ctx SpecContext) {
			tools := getBundledTools()
			c := env.StartCluster(ctx, framework.Config{})
			server := Must(c.Member(0).Versions(ctx)).Server
			Expect(binaries.ParseVersion(server)).To(Equal(env.BinaryUnderTest().Version), "the running server must report the version that etcd --version prints")
			for name, tool := range tools {
				output := Must(c.RunTool(ctx, tool, framework.Invocation{Args: []string{"version"}}))
				if !slices.Contains(strings.Fields(output), server) {
					Fail(fmt.Sprintf("the server is %s, but %s says: %s", server, name, output))
				}
			}
		})

		It("write to a cluster, back it up and restore it", ID("bootstrap.artifact.tools"), func(ctx SpecContext) {
			tools := getBundledTools()
			c := env.StartCluster(ctx, framework.Config{Members: 3})
			runEtcdctl := func(endpoints []string, args ...string) string {
				GinkgoHelper()
				files, timeout := c.ClientFiles(), c.Config().Patience().String()
				args = append(args, "--endpoints="+strings.Join(endpoints, ","), "--dial-timeout="+timeout, "--command-timeout="+timeout)
				if files.CA != "" {
					args = append(args, "--cacert="+files.CA, "--cert="+files.Cert, "--key="+files.Key)
				}
				// Each command is idempotent. It has its own timeout, so the shorter one of an attempt is not used.
				return RetryIdempotentCall(ctx, c, func(context.Context) (string, error) {
					output, err := c.RunTool(ctx, tools[env.RoleEtcdctl], framework.Invocation{Args: args})
					if err != nil && transientErrorPattern.MatchString(err.Error()) {
						err = status.Error(codes.Unavailable, err.Error())
					}
					return output, err
				})
			}
			snapshot := filepath.Join(c.Dir(), "backup.db")
			runEtcdctl(c.Endpoints(), "endpoint", "health")
			runEtcdctl(c.Endpoints()[:1], "put", "k", "saved")
			runEtcdctl(c.Endpoints()[:1], "snapshot", "save", snapshot)
			runEtcdctl(c.Endpoints(), "put", "k", "later")

			Expect(c.Restore(ctx, framework.Restore{Snapshot: snapshot, Tool: tools[env.RoleEtcdutl]})).To(Succeed())
			Expect(strings.Fields(runEtcdctl(c.Endpoints(), "get", "k", "--print-value-only"))).To(ContainElement("saved"))
			members := runEtcdctl(c.Endpoints(), "member", "list")
			for _, m := range c.Members() {
				Expect(members).To(ContainSubstring(m.PeerURL()))
			}
		})
	})
}

func isSubjectArchive() bool {
	return env.BinaryUnderTest().Origin == binaries.OriginArchive || env.BinaryUnderTest().Origin == binaries.OriginDownload
}

func getSubjectArchive() binaries.Archive {
	GinkgoHelper()
	if !isSubjectArchive() {
		env.Skip(env.SkipTarget, fmt.Sprintf("the subject is no release archive: its origin is %q", env.BinaryUnderTest().Origin))
	}
	archive, err := binaries.GetArchive(env.BinaryUnderTest())
	if err != nil {
		env.AbortAsInconclusive(err.Error())
	}
	return archive
}

// getBundledTools returns the tools that were distributed with the subject, never the substitutes that other specs
// accept.
func getBundledTools() map[env.Role]binaries.Binary {
	GinkgoHelper()
	subject, tools := env.BinaryUnderTest(), map[env.Role]binaries.Binary{}
	for _, role := range []env.Role{env.RoleEtcdctl, env.RoleEtcdutl} {
		tools[role] = env.GetBinary(role)
		switch {
		case isSameDistribution(subject, tools[role]):
		case isSubjectArchive():
			Fail(fmt.Sprintf("the archive %s holds no %s", getSubjectArchive().Name, role))
		default:
			env.Skip(env.SkipTarget, fmt.Sprintf("no %s of its minor came with the subject, whose origin is %q", role, subject.Origin))
		}
	}
	return tools
}

func isSameDistribution(server, tool binaries.Binary) bool {
	switch server.Origin {
	case binaries.OriginCheckout:
		// Each program has a cache entry of its own, but a substitute is never built from a checkout.
		return tool.Origin == server.Origin
	case binaries.OriginModule:
		// Each program has a cache entry of its own, but a substitute has another version.
		return tool.Origin == server.Origin && tool.Version == server.Version
	default:
		return tool.Origin == server.Origin && tool.Image == server.Image && filepath.Dir(tool.Path) == filepath.Dir(server.Path)
	}
}

// checkArchiveLayout checks the names and paths that scripts rely on when they download and unpack a release.
func checkArchiveLayout(archive binaries.Archive, version binaries.Version, goos, goarch string) error {
	directory := fmt.Sprintf("etcd-v%s-%s-%s", version, goos, goarch)
	name, suffix := directory+".zip", ""
	switch goos {
	case "linux":
		name = directory + ".tar.gz"
	case "windows":
		suffix = ".exe"
	}
	var errs []error
	if archive.Name != name {
		errs = append(errs, fmt.Errorf("the archive is named %s, but its etcd makes it %s", archive.Name, name))
	}
	if archive.TopDirectory != directory {
		errs = append(errs, fmt.Errorf("every file must lie under %s/, but the archive holds %q", directory, archive.Members[:min(len(archive.Members), 10)]))
	}
	programs := []string{"etcd", "etcdctl"}
	if version.Has(fixtures.Etcdutl) {
		programs = append(programs, "etcdutl")
	}
	for _, program := range programs {
		if member := path.Join(archive.TopDirectory, program+suffix); !slices.Contains(archive.Members, member) {
			errs = append(errs, fmt.Errorf("the archive holds no %s", member))
		}
	}
	return errors.Join(errs...)
}
