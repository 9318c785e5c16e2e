//go:build unix

package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

// writeWrapper writes a subject that runs the script with the embedded etcd in $etcd.
func (u *userEnvironment) writeWrapper(script string) string {
	return u.writeFakeEtcd("wrapper", fmt.Sprintf("etcd='%s'\n%s", strings.TrimSpace(u.runProgram(0, "fetch", "embedded")), script))
}

func TestACrashThatAMemberSurvivesIsAFailure(t *testing.T) {
	u := newUserEnvironment(t)
	u.runProgram(1, buildRunArgs(3, "--etcd", u.writeWrapper(`echo 'WARNING: DATA RACE' >&2; exec "$etcd" "$@"`))...)
	u.Expect(u.readReport(defaultOut).Specs).To(HaveEach(And(HaveField("State", outcome.Failed), HaveField("Message", ContainSubstring("DATA RACE")))))
}

func TestASubjectThatIsReplacedDuringTheRunDoesNotPass(t *testing.T) {
	u := newUserEnvironment(t)
	subject := u.writeWrapper(fmt.Sprintf(`mv '%s' '%s' 2>/dev/null; exec "$etcd" "$@"`, u.joinPath("replacement"), u.joinPath("wrapper")))
	u.writeFile("replacement", fmt.Sprintf("#!/bin/sh\ntouch '%s'\n", u.joinPath("replacement-ran")), 0o700)
	session := u.startCommand(program, buildRunArgs(1, "--etcd", subject)...)
	u.Eventually(session.Exited).Should(BeClosed())
	u.Expect(session.ExitCode()).NotTo(Equal(1), "%s", session.Out.Contents())
	u.Expect(u.joinPath("replacement-ran")).NotTo(BeAnExistingFile())
}

func TestTheEnvironmentNamesTheDefaultSubject(t *testing.T) {
	u := newUserEnvironment(t)
	u.env = append(u.env, "ETCDCONFORM_ETCD="+u.writeFakeEtcd("broken", crashScript))
	u.runProgram(1, buildRunArgs(1)...)
	u.Expect(u.readReport(defaultOut).Specs[0].Rerun).To(ContainSubstring("--etcd ./broken"))
	u.runProgram(0, buildRunArgs(1, "--etcd", "embedded")...)
}

func TestASubjectThatNeverServesStopsTheRun(t *testing.T) {
	u := newUserEnvironment(t)
	output := u.runProgram(1, "run", "--suite", "bootstrap,watch", "--etcd", u.writeFakeEtcd("hangs", "echo 'waiting for a licence'; exec sleep 600"))
	u.Expect(output).To(And(ContainSubstring("does not start"), ContainSubstring("waiting for a licence")))
	u.Expect(u.readReport(defaultOut).Counts).To(And(HaveField("Failed", 1), HaveField("Passed", 0)))
}

func TestALowLimitOnOpenFilesIsNoFailure(t *testing.T) {
	u := newUserEnvironment(t)
	runWithLimit := func(limit, exitCode int) (stdout, stderr string) {
		script := fmt.Sprintf(`ulimit -n %d && exec "$0" "$@"`, limit)
		return u.waitForExit(exitCode, u.startCommand("sh", append([]string{"-c", script, program}, buildRunArgs(3)...)...))
	}
	_, stderr := runWithLimit(128, 2)
	u.Expect(stderr).To(ContainSubstring("raise it with ulimit -n"))
	runWithLimit(512, 0)
}

func TestAnyTemporaryDirectoryWorks(t *testing.T) {
	u := newUserEnvironment(t)
	directory := u.joinPath("a=b, c%d#e")
	u.Expect(os.Mkdir(directory, 0o700)).To(Succeed())
	u.env = append(u.env, "TMPDIR="+directory)
	u.runProgram(0, buildRunArgs(3)...)
}

func TestSkipMakesTheRunPartial(t *testing.T) {
	u := newUserEnvironment(t)
	u.runProgram(0, "run", "--profile=smoke", "--skip=[^w]*", "--skip=watch.progress.*")
	u.Expect(u.readReport(defaultOut)).To(And(HaveField("Partial", true), HaveField("Specs", HaveEach(HaveField("Suite", "watch")))))
}
