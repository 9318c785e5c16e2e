package tools

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/internal/process"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// tool runs etcdctl or etcdutl. A command is given as a line, which is split at spaces, and further arguments, which
// are not.
type tool struct {
	ctx     context.Context
	cluster *framework.Cluster
	name    string
	binary  binaries.Binary
	// flags precede each command. For etcdctl they always name the endpoints, so that the default one is never dialed.
	flags     settings.Values
	variables []string
	input     string
}

// startCluster starts a cluster whose passwords are cheap to hash.
func startCluster(ctx context.Context, config framework.Config) *framework.Cluster {
	GinkgoHelper()
	env.SkipInContainers("the tools' input and output streams are available only from local processes")
	config.Settings, _ = settings.Values{"bcrypt-cost": "4"}.MergeOverrides(config.Settings)
	return env.StartCluster(ctx, WithMinimumLimits(config))
}

// startWithEtcdctl starts a cluster, and returns an etcdctl for its first member, and that member.
func startWithEtcdctl(ctx context.Context, config framework.Config) (tool, *framework.Member) {
	GinkgoHelper()
	c := startCluster(ctx, config)
	files, timeout := c.ClientFiles(), c.Config().Patience().String()
	flags := settings.Values{
		"endpoints": c.Member(0).ClientURL(), "cacert": files.CA, "cert": files.Cert, "key": files.Key,
		"dial-timeout": timeout, "command-timeout": timeout, "keepalive-timeout": timeout,
	}
	return tool{ctx: ctx, cluster: c, name: "etcdctl", binary: env.GetBinary(env.RoleEtcdctl)}.withFlags(flags), c.Member(0)
}

func (t tool) hasFeature(feature fixtures.Feature) bool { return t.binary.Version.Has(feature) }

// withFlags overrides flags. An empty value removes one.
func (t tool) withFlags(flags settings.Values) tool {
	merged := settings.Values{}
	maps.Copy(merged, t.flags)
	maps.Copy(merged, flags)
	maps.DeleteFunc(merged, func(_, value string) bool { return value == "" })
	t.flags = merged
	return t
}

func (t tool) withEndpoints(endpoints ...string) tool {
	return t.withFlags(settings.Values{"endpoints": strings.Join(endpoints, ",")})
}

func (t tool) withFormat(format string) tool {
	return t.withFlags(settings.Values{"write-out": format})
}

func (t tool) withInput(input string) tool {
	t.input = input
	return t
}

func (t tool) withVariables(variables ...string) tool {
	t.variables = variables
	return t
}

// command is a process of a tool.
type command struct {
	*process.Process
	ctx            context.Context
	description    string
	timeout        time.Duration
	stdin          io.WriteCloser
	stdout, stderr process.Output
}

// startCommand starts a process, which is killed when the spec ends. Its standard input stays open.
func (t tool) startCommand(line string, args ...string) *command {
	GinkgoHelper()
	const outputLimit = 1 << 20
	args = append(strings.Fields(line), args...)
	c := &command{
		ctx: t.ctx, description: "`" + t.name + " " + shellescape.QuoteCommand(args) + "`", timeout: 2 * t.cluster.Config().Patience(),
		stdout: process.Output{Limit: outputLimit}, stderr: process.Output{Limit: outputLimit},
	}
	if format := t.flags["write-out"]; format != "" {
		c.description += " in the format " + format
	}
	cmd := t.binary.Command(context.WithoutCancel(t.ctx), slices.Concat(t.flags.Flags(), args)...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = t.cluster.Dir(), append(cmd.Env, t.variables...), &c.stdout, &c.stderr
	c.stdin = Must(cmd.StdinPipe())
	var err error
	if c.Process, err = process.Start(cmd); err != nil {
		env.AbortAsInconclusive(fmt.Sprintf("starting %s: %v", c.description, err))
	}
	DeferCleanup(func() { _ = c.Kill(); <-c.Done() })
	return c
}

// runCommand gives a process the tool's input, and waits for it to exit.
func (t tool) runCommand(line string, args ...string) *command {
	GinkgoHelper()
	c := t.startCommand(line, args...)
	if t.input != "" {
		c.description += fmt.Sprintf(" with the input %q", t.input)
	}
	_, _ = io.WriteString(c.stdin, t.input) // A command may exit before it reads.
	c.stdin.Close()
	c.awaitExit()
	return c
}

// readOutput runs a command that must succeed, and returns its standard output.
func (t tool) readOutput(line string, args ...string) string {
	GinkgoHelper()
	c := t.runCommand(line, args...)
	c.expectExitCode(0)
	return c.stdout.String()
}

// expectOutput runs a command that must succeed and print exactly expected.
func (t tool) expectOutput(expected, line string, args ...string) {
	GinkgoHelper()
	c := t.runCommand(line, args...)
	c.expectExitCode(0)
	Expect(c.stdout.String()).To(Equal(expected), "the output of %s", c.description)
}

// expectFailure runs a command that must fail, and name cause on its standard error.
func (t tool) expectFailure(cause, line string, args ...string) {
	GinkgoHelper()
	t.runCommand(line, args...).expectFailure(cause)
}

// awaitExit returns the exit code.
func (c *command) awaitExit() int {
	GinkgoHelper()
	select {
	case <-c.Done():
	case <-c.ctx.Done():
		Fail(context.Cause(c.ctx).Error())
	case <-time.After(c.timeout):
		Fail(fmt.Sprintf("%s did not exit within %s; it printed %q and %q", c.description, c.timeout, &c.stdout, &c.stderr))
	}
	code, _ := c.Status()
	return code
}

func (c *command) expectExitCode(expected int) {
	GinkgoHelper()
	Expect(c.awaitExit()).To(Equal(expected), "the exit code of %s, which printed %q and %q", c.description, &c.stdout, &c.stderr)
}

func (c *command) expectFailure(cause string) {
	GinkgoHelper()
	Expect(c.awaitExit()).To(BeNumerically(">", 0), "the exit code of %s, which must fail; it printed %q", c.description, &c.stdout)
	Expect(c.stderr.String()).To(And(ContainSubstring(cause), Not(ContainSubstring("\ngoroutine "))), "%s must name the cause, and not crash", c.description)
}

// awaitOutput waits until the standard output so far matches, and returns it.
func (c *command) awaitOutput(matcher OmegaMatcher) string {
	GinkgoHelper()
	Eventually(c.ctx, c.stdout.String).Should(matcher, func() string {
		return fmt.Sprintf("the output of %s, whose standard error is %q", c.description, &c.stderr)
	})
	return c.stdout.String()
}

func (c *command) writeLine(line string) {
	GinkgoHelper()
	Must(fmt.Fprintln(c.stdin, line))
}

// expectCleanStop sends SIGTERM, and expects the exit code 0.
func (c *command) expectCleanStop() {
	GinkgoHelper()
	Expect(c.TerminateLeader()).To(Succeed())
	c.expectExitCode(0)
}

// findShell returns a shell for the commands that run a program, or skips the spec.
func findShell() string {
	path, err := exec.LookPath("sh")
	if err != nil {
		env.Skip(env.SkipPlatform, "the spec needs sh: "+err.Error())
	}
	return path
}
