package tools

import (
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// expectUsageCommands checks the commands of either tool that need no store.
func (t tool) expectUsageCommands() {
	GinkgoHelper()
	t.expectOutput(joinLines(t.name+" version: "+t.binary.Version.String(), "API version: "+t.binary.Version.MajorMinor()), "version")
	t.expectFailure("unknown command", "unknown")
	t.expectFailure("unknown flag", "version --unknown")
	Expect(t.readOutput("help snapshot")).To(ContainSubstring(t.name + " snapshot"))
	if t.hasFeature(fixtures.ShellCompletion) {
		Expect(t.readOutput("completion bash")).To(ContainSubstring("__start_" + t.name))
	}
}

// withShortTimeouts is for commands that must fail, and that would otherwise wait.
func (t tool) withShortTimeouts() tool {
	return t.withFlags(settings.Values{"dial-timeout": "500ms", "command-timeout": "500ms"})
}

func registerGlobalSpecs() {
	It("prints its version and usage, reads flags from the environment, and applies its size limits", ID("tools.global.flags"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		ctl.expectUsageCommands()
		if ctl.hasFeature(fixtures.OptionsCommand) {
			options := ctl.runCommand("options")
			options.expectExitCode(0)
			Expect(options.stdout.String() + options.stderr.String()).To(ContainSubstring("--endpoints"))
		}
		putKey(ctx, m, "a", "b")
		ctl.withVariables("ETCDCTL_HEX=true").expectOutput(joinLines(`\x61`, `\x62`), "get a")
		ctl.withVariables("ETCDCTL_HEX=true").runCommand("get a --hex=false").expectExitCode(1)
		if ctl.hasFeature(fixtures.MessageSizeFlags) {
			value := strings.Repeat("v", 2000)
			ctl.expectFailure("larger than max", "put a --max-request-bytes=1000", value)
			ctl.expectOutput("OK\n", "put a --max-request-bytes=3000", value)
			ctl.expectFailure("larger than max", "get a --max-request-bytes=500 --max-recv-bytes=1000")
		}
	})

	It("connects only to a member that it can verify, unless it is told to skip that", ID("tools.global.tls"), NeedsMutualTLS, func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		bundle := filepath.Join(ctl.cluster.Dir(), "foreign-ca.crt")
		Expect(pki.WriteBundle(bundle, Must(pki.NewAuthority(pki.Request{CommonName: "foreign"})))).To(Succeed())
		untrusting := ctl.withFlags(settings.Values{"cacert": bundle})
		untrusting.withShortTimeouts().expectFailure("Error: ", "put unverified v")
		ctl.withFlags(settings.Values{"cert": "", "key": ""}).withShortTimeouts().expectFailure("Error: ", "put anonymous v")
		untrusting.expectOutput("OK\n", "put skipped v --insecure-skip-tls-verify")
		Expect(listPairs(ctx, m)).To(HaveExactElements("skipped=v"))
	})

	It("exits with an error when an endpoint is down", ID("tools.global.unreachable"), ReleaseOnly, func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		down := Must(ctl.cluster.Prepare()).ClientURL()
		var commands []*command
		for _, line := range []string{"get a", "put a b", "del a", "compaction 1", "lease grant 9", "member list", "alarm list", "auth enable", "move-leader 1"} {
			commands = append(commands, ctl.withShortTimeouts().withEndpoints(down).startCommand(line))
		}
		// These visit each endpoint, and the success of the last must not hide the failure of the first.
		for _, line := range []string{"endpoint health", "endpoint status", "endpoint hashkv", "defrag"} {
			commands = append(commands, ctl.withShortTimeouts().withEndpoints(down, m.ClientURL()).startCommand(line))
		}
		for _, c := range commands {
			c.expectFailure("context deadline exceeded")
		}
	})
}
