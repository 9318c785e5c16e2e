//go:build unix

package main

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"

	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// startHangingRun starts a run whose members never come up, and returns once one has been started.
func (u *userEnvironment) startHangingRun(before string, args ...string) *gexec.Session {
	etcd := u.writeFakeEtcd("hangs", "cd '"+u.dir+"'; "+before+"\ntouch started; exec sleep 600")
	session := u.startCommand(program, buildRunArgs(1, append(args, "--etcd", etcd)...)...)
	u.Eventually(u.joinPath).WithArguments("started").Should(BeAnExistingFile())
	return session
}

func TestAnInterruptedRunCleansUpAndIsIncomplete(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			u := newUserEnvironment(t)
			session := u.startHangingRun("", "--repeat", "3", "--jobs", "1")
			_, refusal := u.waitForExit(2, u.startCommand(program, "run"))
			u.Expect(refusal).To(ContainSubstring("another etcdconform is writing there"))

			u.waitForExit(3, session.Signal(signal))
			u.Expect(u.readReport(defaultOut)).To(And(HaveField("Verdict", report.Incomplete), HaveField("Interrupted", true)))
			u.Expect(os.ReadDir(u.tempDirectory)).To(BeEmpty())
		})
	}
}

func TestAnInterruptionDoesNotHideAFailure(t *testing.T) {
	u := newUserEnvironment(t)
	session := u.startHangingRun("if mkdir crashed; then "+crashScript+"; fi", "--repeat", "2", "--jobs", "1")
	u.waitForExit(1, session.Interrupt())
	u.Expect(u.readReport(defaultOut)).To(And(HaveField("Verdict", report.Fail), HaveField("Interrupted", true)))
}

// listMemberCommands lists the command lines of the running etcds that keep their data under the user's temporary directory.
func (u *userEnvironment) listMemberCommands() (commands []string) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		content, _ := os.ReadFile(file) // A process may end meanwhile.
		if command := string(content); strings.Contains(command, "--data-dir") && strings.Contains(command, u.tempDirectory) {
			commands = append(commands, command)
		}
	}
	return commands
}

func TestAKilledRunLeavesNoEtcdAndTheNextClearsTheDisk(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("finds processes through /proc")
	}
	u := newUserEnvironment(t)
	session := u.startCommand(program, buildRunArgs(1, "--repeat", "100", "--jobs", "2")...)
	u.Eventually(u.listMemberCommands).ShouldNot(BeEmpty())
	<-session.Kill().Exited
	u.Eventually(u.listMemberCommands, "10s").Should(BeEmpty())
	u.Expect(os.ReadDir(u.tempDirectory)).NotTo(BeEmpty())
	u.Expect(u.joinPath(defaultOut + "/report.json")).NotTo(BeAnExistingFile())

	u.runProgram(0, buildRunArgs(1)...)
	u.Expect(os.ReadDir(u.tempDirectory)).To(BeEmpty())
}

func TestUpForwardsASignalAndKeepsTheClusterForTheCommandsCleanup(t *testing.T) {
	u := newUserEnvironment(t)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		session := u.startCommand(program, "up", "--members", "1", "--", "sh", "-c", `trap '"$0" fault kill leader; exit 9' INT TERM; echo ready; while :; do sleep 1; done`, program)
		u.Eventually(session.Out).Should(gbytes.Say("ready"))
		stdout, _ := u.waitForExit(9, session.Signal(signal))
		u.Expect(stdout).To(Equal("ready\nm0\n"))
	}
	u.Expect(os.ReadDir(u.tempDirectory)).To(BeEmpty())
}

func TestALaterSignalKillsACommandThatIgnoresTheFirst(t *testing.T) {
	u := newUserEnvironment(t)
	session := u.startCommand(program, "up", "--members", "1", "--", "sh", "-c", `trap '' TERM; echo ready; sleep 600`)
	u.Eventually(session.Out).Should(gbytes.Say("ready"))
	u.Eventually(session.Terminate).WithPolling(200 * time.Millisecond).Should(gexec.Exit(128 + int(syscall.SIGKILL)))
	u.Expect(os.ReadDir(u.tempDirectory)).To(BeEmpty())
}
