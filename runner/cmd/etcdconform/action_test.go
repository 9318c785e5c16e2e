//go:build unix

package main

import (
	"errors"
	"maps"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

const repositoryRoot = "../../.."

type actionDefinition struct {
	Inputs  map[string]struct{ Default string }
	Outputs map[string]struct{ Value string }
	Runs    struct {
		Steps []struct {
			ID, Run string
			Env     map[string]string
		}
	}
}

var expressionPattern = regexp.MustCompile(`\$\{\{ (\S+) \}\}`)

// setUpGitHubJob sets the files and variables of a job.
func (u *userEnvironment) setUpGitHubJob() {
	u.env = append(u.env, "GITHUB_ACTIONS=true", "RUNNER_TEMP="+u.t.TempDir(), "RUNNER_OS=Linux", "RUNNER_ARCH=X64",
		"GITHUB_PATH="+u.joinPath("path"), "GITHUB_OUTPUT="+u.joinPath("output"), "GITHUB_ENV="+u.joinPath("env"), "GITHUB_STEP_SUMMARY="+u.joinPath("summary"))
}

func (u *userEnvironment) readEntries(file string) map[string]string {
	entries := map[string]string{}
	for _, line := range splitLines(u.readFile(file)) {
		name, value, _ := strings.Cut(line, "=")
		entries[name] = value
	}
	return entries
}

// runAction runs the shell steps of a composite action as GitHub's runner does. code is the expected exit code of the main step.
func (u *userEnvironment) runAction(code int, name string, with map[string]string) (outputs map[string]string, log string) {
	u.t.Helper()
	directory, err := filepath.Abs(filepath.Join(repositoryRoot, ".github/actions", name))
	u.Expect(err).NotTo(HaveOccurred())
	content, err := os.ReadFile(filepath.Join(directory, "action.yml"))
	u.Expect(err).NotTo(HaveOccurred())
	var a actionDefinition
	u.Expect(yaml.Unmarshal(content, &a)).To(Succeed())

	inputs := map[string]string{"program": program}
	maps.Copy(inputs, with)
	context := map[string]string{}
	for name, input := range a.Inputs {
		context["inputs."+name] = input.Default
	}
	for name, value := range inputs {
		u.Expect(a.Inputs).To(HaveKey(name))
		context["inputs."+name] = value
	}
	expand := func(s string) string {
		return expressionPattern.ReplaceAllStringFunc(s, func(found string) string { return context[expressionPattern.FindStringSubmatch(found)[1]] })
	}
	for _, step := range a.Runs.Steps {
		if step.Run == "" {
			continue
		}
		u.Expect(step.Run).NotTo(ContainSubstring("${{"), "inputs must reach scripts through the environment")
		args, expectedCode := []string{"GITHUB_ACTION_PATH=" + directory}, code
		for name, value := range step.Env {
			args = append(args, name+"="+expand(value))
		}
		if step.ID != "run" && step.ID != "up" {
			expectedCode = 0
		}
		u.writeFile("output", "", 0o600)
		stdout, stderr := u.waitForExit(expectedCode, u.startCommand("env", append(args, "bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step.Run)...))
		log += stdout + stderr
		for name, value := range u.readEntries("output") {
			context["steps."+step.ID+".outputs."+name] = value
		}
	}
	u.Expect(context).To(HaveKeyWithValue("steps.locate.outputs.key", MatchRegexp(`^etcdconform-Linux-X64-source-(\w{16}-){3}$`)))
	outputs = map[string]string{}
	for name, output := range a.Outputs {
		outputs[name] = expand(output.Value)
	}
	return outputs, log
}

func TestGateActionAnnotatesFailureAndShardsMerge(t *testing.T) {
	u := newUserEnvironment(t)
	u.setUpGitHubJob()
	etcd := u.writeFakeEtcd("a; touch injected $(touch injected)", crashScript)
	outputs, log := u.runAction(1, "gate", map[string]string{
		"etcd": etcd, "shard": "1/2", "seed": "5", "strict": "true", "out": "shards/one",
		"args": "\n  " + strings.Join(buildRunArgs(2)[1:], "\r\n"),
	})
	u.Expect(outputs).To(Equal(map[string]string{"verdict": "fail", "report": "shards/one"}))
	u.Expect(log).To(MatchRegexp(`(?m)^::error title=failed%3A \S+::guarantee: .*boom.*%0Arerun: +etcdconform run `))
	u.Expect(u.readFile("summary")).To(ContainSubstring(u.readFile("shards/one/summary.md")))
	u.Expect(u.readReport("shards/one")).To(And(HaveField("Seed", int64(5)), HaveField("Strict", true), HaveField("Subject.Source", etcd)))
	u.Expect(u.joinPath("injected")).NotTo(BeAnExistingFile())

	script, err := filepath.Abs(filepath.Join(repositoryRoot, "scripts/action.sh"))
	u.Expect(err).NotTo(HaveOccurred())
	u.waitForExit(1, u.startCommand("env", "INPUT_REPORT=shards/one", script, "check-shard"))
	u.env = append(u.env, "INPUT_SHARD_RESULT=failure")
	u.waitForExit(1, u.startCommand("env", "INPUT_PROGRAM="+program, "INPUT_SHARDS=shards", "INPUT_OUT=merged", script, "merge"))
	u.Expect(u.readReport("merged")).To(And(HaveField("Verdict", report.Fail), HaveField("Warnings", ContainElement("Missing: shard 2 of 2."))))
	u.waitForExit(2, u.startCommand("env", "INPUT_PROGRAM="+program, "INPUT_SHARDS=none", script, "merge"))
}

func TestFailedShardJobNeverMergesIntoPass(t *testing.T) {
	u := newUserEnvironment(t)
	u.runProgram(0, buildRunArgs(1, "--shard=1/1", "--out=shards")...)
	u.setUpGitHubJob()
	script, err := filepath.Abs(filepath.Join(repositoryRoot, "scripts/action.sh"))
	u.Expect(err).NotTo(HaveOccurred())
	u.env = append(u.env, "INPUT_PROGRAM="+program, "INPUT_SHARDS=shards", "INPUT_OUT=merged")
	u.waitForExit(0, u.startCommand("env", "INPUT_REPORT=shards", script, "check-shard"))
	u.waitForExit(2, u.startCommand("env", "INPUT_REPORT=", script, "check-shard"))

	u.waitForExit(2, u.startCommand("env", "INPUT_SHARD_RESULT=failure", script, "merge"))
	u.Expect(u.joinPath("output")).NotTo(BeAnExistingFile())
	u.waitForExit(0, u.startCommand("env", "INPUT_SHARD_RESULT=success", script, "merge"))
	u.Expect(u.readEntries("output")).To(HaveKeyWithValue("verdict", "pass"))
}

func TestActionsRejectEmptyInputs(t *testing.T) {
	u := newUserEnvironment(t)
	u.setUpGitHubJob()
	for name, inputs := range map[string][]string{"gate": {"etcd", "profile", "strict", "out"}, "cluster": {"etcd", "members"}} {
		for _, input := range inputs {
			with := map[string]string{"etcd": "./absent"}
			with[input] = ""
			_, log := u.runAction(2, name, with)
			u.Expect(log).To(ContainSubstring("the input '%s' is required", input))
		}
	}
	for _, with := range []map[string]string{nil, {"args": "--endpoints="}} {
		_, log := u.runAction(2, "gate", with)
		u.Expect(log).To(ContainSubstring("the input 'etcd' is required"))
	}
}

func TestGateActionNeverOutputsStaleReport(t *testing.T) {
	u := newUserEnvironment(t)
	u.setUpGitHubJob()
	with := map[string]string{"etcd": u.writeFakeEtcd("broken", crashScript), "args": "--spec=bootstrap.forming.three"}
	for range 2 {
		outputs, _ := u.runAction(1, "gate", with)
		u.Expect(outputs).To(Equal(map[string]string{"verdict": "fail", "report": "etcdconform-report"}))
	}
	summary := u.readFile("summary")

	with["profile"] = "relase"
	outputs, _ := u.runAction(2, "gate", with)
	u.Expect(outputs).To(Equal(map[string]string{"verdict": "", "report": ""}))
	u.Expect(u.readFile("summary")).To(Equal(summary))

	// A run that cannot write its report still publishes a verdict.
	u.writeFile("unwritten", "#!/bin/sh\necho verdict=incomplete >>\"$GITHUB_OUTPUT\"\nexit 3\n", 0o700)
	with["program"] = u.joinPath("unwritten")
	outputs, _ = u.runAction(3, "gate", with)
	u.Expect(outputs).To(Equal(map[string]string{"verdict": "incomplete", "report": ""}))
}

// startClusterAction runs the cluster action, and gives later commands the variables and the PATH of later steps.
func (u *userEnvironment) startClusterAction(with map[string]string) map[string]string {
	outputs, _ := u.runAction(0, "cluster", with)
	pid, err := strconv.Atoi(outputs["pid"])
	u.Expect(err).NotTo(HaveOccurred())
	u.t.Cleanup(func() {
		u.Expect(syscall.Kill(pid, syscall.SIGTERM)).To(Succeed())
		u.Eventually(os.ReadDir).WithArguments(u.tempDirectory).Should(BeEmpty())
	})
	u.env = append(u.env, splitLines(u.readFile("env"))...)
	u.env = append(u.env, "PATH="+strings.TrimSpace(u.readFile("path"))+":"+os.Getenv("PATH"))
	return outputs
}

func TestClusterActionOutlivesItsStep(t *testing.T) {
	u := newUserEnvironment(t)
	u.setUpGitHubJob()
	_, log := u.runAction(2, "cluster", map[string]string{"etcd": u.writeFakeEtcd("broken", crashScript)})
	u.Expect(log).To(ContainSubstring("boom"))

	cluster := u.startClusterAction(map[string]string{"members": "1"})
	args := []string{clientSideSpecFlag}
	for _, name := range []string{"endpoints", "cacert", "cert", "key"} {
		u.Expect(u.readEntries("env")).To(HaveKeyWithValue("ETCDCTL_"+strings.ToUpper(name), cluster[name]))
		args = append(args, "--"+name+"="+cluster[name])
	}
	outputs, _ := u.runAction(0, "gate", map[string]string{"args": strings.Join(args, "\n")})
	u.Expect(outputs).To(HaveKeyWithValue("verdict", "pass"))
}

// The steps are those that docs/ci.md shows.
func TestClusterActionServesEtcdctlAndFaults(t *testing.T) {
	server := etcdtest.Binary(t, "3.7")
	etcdctl, err := binaries.FromEnvironment().Tool(t.Context(), server, "etcdctl")
	require.NoError(t, err)
	setUpJob := func(t *testing.T) *userEnvironment {
		u := newUserEnvironment(t)
		u.setUpGitHubJob()
		return u
	}

	t.Run("variables", func(t *testing.T) {
		u := setUpJob(t)
		// The tools are found beside the server. The stand-in for etcdutl is never run for more than its version.
		u.writeFile("release/etcdutl", "#!/bin/sh\necho etcdutl version: "+server.Version.String(), 0o700)
		u.Expect(errors.Join(os.Symlink(server.Path, u.joinPath("release/etcd")), os.Symlink(etcdctl.Path, u.joinPath("release/etcdctl")))).To(Succeed())
		u.startClusterAction(map[string]string{"etcd": "./release", "members": "1", "tools": "true"})
		stdout, _ := u.waitForExit(0, u.startCommand("sh", "-ec", `etcdctl put key value
			etcdconform fault kill m0
			! etcdctl --command-timeout=200ms get key || exit 1
			etcdconform fault start m0
			etcdctl get key`))
		u.Expect(stdout).To(HaveSuffix("key\nvalue\n"))
	})
	t.Run("outputs", func(t *testing.T) {
		u := setUpJob(t)
		cluster := u.startClusterAction(map[string]string{"members": "1", "export": "false"})
		u.waitForExit(0, u.startCommand(etcdctl.Path, "--endpoints", cluster["endpoints"],
			"--cacert", cluster["cacert"], "--cert", cluster["cert"], "--key", cluster["key"], "put", "key", "value"))
	})
	t.Run("service on a fixed port", func(t *testing.T) {
		u := setUpJob(t)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		u.Expect(err).NotTo(HaveOccurred())
		port := strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
		u.Expect(listener.Close()).To(Succeed())
		u.startClusterAction(map[string]string{"members": "1", "plaintext": "true", "client-port": port, "export": "false"})
		u.waitForExit(0, u.startCommand(etcdctl.Path, "--endpoints", "localhost:"+port, "put", "key", "value"))
	})
}
