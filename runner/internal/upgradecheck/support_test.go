//go:build unix

package upgradecheck_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/runner"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/spec"
)

const (
	// gateVariable makes the test binary a user's gate, which has none of the built-in suites.
	gateVariable = "ETCDCONFORM_TEST_GATE"
	// secret is part of each key, value, user name and password of the test data.
	secret = "c0nfidential"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == damageCommand {
		damageDatabase(os.Args[2:])
		return
	}
	if os.Getenv(gateVariable) != "" {
		runner.RunMain()
	}
	os.Exit(m.Run())
}

func resolveBinary(t *testing.T, source string) binaries.Binary {
	binary, err := binaries.FromEnvironment().Resolve(t.Context(), source)
	require.NoError(t, err)
	return binary
}

// startCluster starts a cluster with secret keys, one of which has a lease, and with auth on.
func startCluster(t *testing.T, source string, config framework.Config) *framework.Cluster {
	ctx := t.Context()
	config.Binary = resolveBinary(t, source)
	c, err := framework.Start(ctx, config)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, c.Close()) })
	require.NoError(t, c.AwaitClusterVersion(ctx, config.Binary.Version.MajorMinor()))
	client := c.Client()
	lease, err := client.Grant(ctx, 3600)
	require.NoError(t, err)
	for _, err := range []error{
		spec.GetError(client.Put(ctx, secret+"-plain", secret)),
		spec.GetError(client.Put(ctx, secret+"-leased", secret, clientv3.WithLease(lease.ID))),
		spec.GetError(client.UserAdd(ctx, secret, secret)),
		spec.GetError(client.UserAdd(ctx, pki.RootUser, secret)),
		spec.GetError(client.RoleAdd(ctx, "root")),
		spec.GetError(client.UserGrantRole(ctx, pki.RootUser, "root")),
		spec.GetError(client.AuthEnable(ctx)),
	} {
		require.NoError(t, err)
	}
	return c
}

// stopCluster stops the members, and returns their directories. It closes the test's clients, which would otherwise keep
// dialling the members' addresses.
func stopCluster(t *testing.T, c *framework.Cluster) (directories []string) {
	leader, err := c.Leader(t.Context())
	require.NoError(t, err)
	for _, m := range c.Members() {
		if directories = append(directories, m.DataDir); m != leader {
			require.NoError(t, m.Stop(t.Context()))
		}
	}
	require.NoError(t, leader.Stop(t.Context()))
	c.Client().Close()
	for _, m := range c.Members() {
		closeClients(m)
	}
	return directories
}

func closeClients(m *framework.Member) {
	m.Client().Close()
	m.Conn().Close()
}

// listenOnURLs counts the connections to the addresses of urls until the test ends.
func listenOnURLs(t *testing.T, urls ...string) *atomic.Int64 {
	var connectionCount atomic.Int64
	for _, rawURL := range urls {
		parsed, err := url.Parse(rawURL)
		require.NoError(t, err)
		listener, err := net.Listen("tcp", parsed.Host)
		require.NoError(t, err)
		t.Cleanup(func() { listener.Close() })
		go func() {
			for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
				connectionCount.Add(1)
				conn.Close()
			}
		}()
	}
	return &connectionCount
}

// visitFiles calls visit for root and everything under it. content is nil unless the entry is a regular file.
func visitFiles(t *testing.T, root string, visit func(path string, info fs.FileInfo, content []byte)) {
	require.NoError(t, filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		var content []byte
		if err == nil && info.Mode().IsRegular() {
			content, err = os.ReadFile(path)
		}
		if err == nil {
			visit(path, info, content)
		}
		return err
	}))
}

// describeFiles returns the mode, the modification time and the hash of each file and directory.
func describeFiles(t *testing.T, roots ...string) map[string]string {
	descriptions := map[string]string{}
	for _, root := range roots {
		visitFiles(t, root, func(path string, info fs.FileInfo, content []byte) {
			descriptions[path] = fmt.Sprint(info.Mode(), info.ModTime(), sha256.Sum256(content))
		})
	}
	return descriptions
}

func writeFile(t *testing.T, name, content string) string {
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(content), 0o700))
	return path
}

// gateRun is one execution of the gate.
type gateRun struct {
	t                              *testing.T
	cmd                            *exec.Cmd
	output                         bytes.Buffer
	outputDirectory, tempDirectory string
}

func startGate(t *testing.T, args ...string) *gateRun {
	r := &gateRun{t: t, outputDirectory: filepath.Join(t.TempDir(), "report"), tempDirectory: t.TempDir()}
	executable, err := os.Executable()
	require.NoError(t, err)
	r.cmd = exec.CommandContext(t.Context(), executable, append([]string{"check-upgrade", "--out", r.outputDirectory}, args...)...)
	r.cmd.Env = append(os.Environ(), gateVariable+"=1", "TMPDIR="+r.tempDirectory)
	r.cmd.Stdout, r.cmd.Stderr = &r.output, &r.output
	require.NoError(t, r.cmd.Start())
	return r
}

// waitForExit checks the exit code, that the output has each expected text, that no copy is left, and that neither the
// output nor any file of the report has a secret or a password hash.
func (r *gateRun) waitForExit(code int, expected ...string) *gateRun {
	r.t.Helper()
	_ = r.cmd.Wait()
	output := r.output.String()
	require.Equal(r.t, code, r.cmd.ProcessState.ExitCode(), output)
	for _, text := range expected {
		require.Contains(r.t, output, text)
	}
	remaining, err := os.ReadDir(r.tempDirectory)
	require.NoError(r.t, err)
	require.Empty(r.t, remaining)
	secretPattern := fmt.Sprintf(`%[1]s|%[1]x|\$2a\$`, secret)
	require.NotRegexp(r.t, secretPattern, output)
	visitFiles(r.t, filepath.Dir(r.outputDirectory), func(path string, _ fs.FileInfo, content []byte) {
		require.NotRegexp(r.t, secretPattern, string(content), path)
	})
	return r
}

func (r *gateRun) readFile(name string) string {
	content, err := os.ReadFile(filepath.Join(r.outputDirectory, name))
	require.NoError(r.t, err)
	return string(content)
}

func (r *gateRun) readReport() (decoded report.Report) {
	require.NoError(r.t, json.Unmarshal([]byte(r.readFile(report.JSONFile)), &decoded))
	return decoded
}

func (r *gateRun) listRouteResults() (results []string) {
	for _, route := range r.readReport().Upgrade.Routes {
		results = append(results, route.Spec+" "+string(route.Result))
	}
	return results
}
