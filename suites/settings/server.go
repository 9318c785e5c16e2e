package settings

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// server is a member that a spec starts repeatedly on the same data, each time with other settings from one source.
type server struct {
	*framework.Member
	cluster *framework.Cluster
	source  source
	// baseValues apply at every start, and values only at the latest one.
	baseValues, values settings.Values
	// logOffset is the length of Logs before the latest start.
	logOffset int
}

// omitSettings returns values that remove the named settings from the user's configuration, so that etcd's defaults
// apply. A feature gate is named by its experimental flag.
func omitSettings(names ...string) settings.Values {
	values := settings.Values{}
	for _, name := range names {
		values[name] = framework.Omit
	}
	return values
}

// mergeValues returns base with overrides applied.
func mergeValues(base, overrides settings.Values) settings.Values {
	merged, _ := base.MergeOverrides(overrides)
	return merged
}

// newServer prepares a cluster of one member. The settings in defaultedNames have etcd's default unless a start gives them.
func newServer(ctx context.Context, src source, defaultedNames ...string) *server {
	GinkgoHelper()
	return newServers(ctx, src, framework.Config{Settings: omitSettings(defaultedNames...)})[0]
}

// newServers prepares a cluster, and returns its members without starting them.
func newServers(ctx context.Context, src source, config framework.Config) []*server {
	GinkgoHelper()
	c := env.NewCluster(ctx, WithMinimumLimits(config))
	var servers []*server
	for _, m := range c.Members() {
		servers = append(servers, &server{Member: m, cluster: c, source: src, baseValues: settings.Values{}})
	}
	return servers
}

// String returns, for example, "m0 (etcd 3.7.5) with --max-wals=2 from a file".
func (s *server) String() string {
	values := maps.Clone(s.values)
	maps.DeleteFunc(values, func(_, value string) bool { return value == framework.Omit })
	description := "default settings"
	if len(values) > 0 {
		description = strings.Join(values.Flags(), " ")
	}
	return fmt.Sprintf("%s with %s from %s", s.Member, description, s.source.description)
}

// configure kills the member if it runs, and sets the values for its next start.
func (s *server) configure(values settings.Values) {
	GinkgoHelper()
	Expect(s.Kill()).To(Succeed())
	s.values, s.logOffset = s.source.translateNames(values), len(s.Logs())
	s.Settings, s.Style, s.Invocation = mergeValues(s.baseValues, s.values), s.source.style, nil
	By("starting " + s.String())
}

// start restarts the member with values, and waits until all members of its cluster serve.
func (s *server) start(ctx context.Context, values settings.Values) {
	GinkgoHelper()
	s.configure(values)
	Expect(s.cluster.StartAll(ctx)).To(Succeed(), "starting %s", s)
}

// getPath returns the path of the file NAME.extension in the cluster's directory.
func (s *server) getPath(extension string) string {
	return filepath.Join(s.cluster.Dir(), s.Name+"."+extension)
}

// writeFile writes the file of getPath, and returns its path.
func (s *server) writeFile(extension string, content []byte) string {
	GinkgoHelper()
	Expect(os.WriteFile(s.getPath(extension), content, 0o600)).To(Succeed())
	return s.getPath(extension)
}

// getLatestOutput returns the output since the latest start, without the entry that repeats the command line.
func (s *server) getLatestOutput() string {
	lines := slices.Collect(strings.Lines(s.Logs()[s.logOffset:]))
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, `"msg":"Running: "`) }), "")
}

// checkRefusal starts the member with values. It returns nil if the member exits with an error code and prints a match
// of reasonPattern. The member does not run afterwards.
func (s *server) checkRefusal(ctx context.Context, values settings.Values, reasonPattern string) error {
	GinkgoHelper()
	s.configure(values)
	exit, err := s.StartRefused(ctx)
	Expect(s.Kill()).To(Succeed())
	switch {
	case err != nil:
		return fmt.Errorf("starting %s: %w", s, err)
	case exit.Code <= 0 || !regexp.MustCompile(reasonPattern).MatchString(s.getLatestOutput()):
		return fmt.Errorf("expected %s to exit with an error that matches %q, but %s", s, reasonPattern, exit.Error())
	}
	return nil
}

// runUntilExit starts the member with args instead of its settings, and returns its exit code and its output.
func (s *server) runUntilExit(ctx context.Context, args ...string) (exitCode int, output string) {
	GinkgoHelper()
	Expect(s.Kill()).To(Succeed())
	s.logOffset, s.Invocation = len(s.Logs()), &framework.Invocation{Args: args}
	exit, err := s.StartRefused(ctx)
	Expect(err).To(Succeed(), "running %s with %q", s.Member, args)
	return exit.Code, s.getLatestOutput()
}

// put writes a key, and returns the revision of the write. It makes one attempt, so that it adds exactly one revision.
func (s *server) put(ctx context.Context, key, value string) int64 {
	GinkgoHelper()
	return Must(s.Client().Put(ctx, key, value)).Header.Revision
}

// getMetric returns the sum of a metric family.
func (s *server) getMetric(ctx context.Context, family string) float64 {
	GinkgoHelper()
	return Must(s.Metrics(ctx)).Sum(family)
}

// readContents returns the member's revision, keys and leases.
func (s *server) readContents(ctx context.Context) Contents {
	GinkgoHelper()
	return RetryIdempotentCall(ctx, s.cluster, func(ctx context.Context) (Contents, error) { return ReadContents(ctx, s.Member, ContentsQuery{}) })
}

// expectContents checks that the member serves exactly the expected contents.
func (s *server) expectContents(ctx context.Context, expected Contents) {
	GinkgoHelper()
	Expect(CompareContents(expected, s.readContents(ctx))).To(Succeed(), "the contents of %s", s)
}
