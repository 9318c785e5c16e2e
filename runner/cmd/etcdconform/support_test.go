//go:build unix

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"

	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// These tests drive the built program, as a user or a script does.
var program string

const (
	commandTimeout = 2 * time.Minute
	defaultOut     = "etcdconform-report"
)

func TestMain(m *testing.M) { os.Exit(buildProgramAndRunTests(m)) }

func buildProgramAndRunTests(m *testing.M) int {
	dir, err := os.MkdirTemp("", "etcdconform-test-")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	program = filepath.Join(dir, "etcdconform")
	if out, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput(); err != nil {
		fmt.Printf("building the program: %v\n%s", err, out)
		return 1
	}
	return m.Run()
}

// userEnvironment has a working directory, a temporary directory and a cache of their own, and no network.
type userEnvironment struct {
	*WithT
	t                  *testing.T
	dir, tempDirectory string
	env                []string
}

func newUserEnvironment(t *testing.T) *userEnvironment {
	t.Parallel()
	u := &userEnvironment{WithT: NewWithT(t), t: t, dir: t.TempDir(), tempDirectory: t.TempDir()}
	u.SetDefaultEventuallyTimeout(commandTimeout)
	u.env = []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + u.tempDirectory, "ETCDCONFORM_CACHE=" + t.TempDir(), "ETCDCONFORM_ORIGIN=offline"}
	return u
}

func (u *userEnvironment) startCommand(name string, args ...string) *gexec.Session {
	u.t.Helper()
	ctx, cancel := context.WithTimeout(u.t.Context(), commandTimeout)
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Dir, cmd.Env = u.dir, u.env
	session, err := gexec.Start(cmd, nil, nil)
	u.Expect(err).NotTo(HaveOccurred())
	u.t.Cleanup(func() {
		cancel()
		<-session.Exited
	})
	return session
}

// waitForExit waits for an exit code, and gives standard output and standard error.
func (u *userEnvironment) waitForExit(code int, session *gexec.Session) (stdout, stderr string) {
	u.t.Helper()
	<-session.Exited
	stdout, stderr = string(session.Out.Contents()), string(session.Err.Contents())
	u.Expect(session.ExitCode()).To(Equal(code), "%q printed:\n%s%s", session.Command.Args, stdout, stderr)
	return stdout, stderr
}

func (u *userEnvironment) runProgram(code int, args ...string) string {
	u.t.Helper()
	stdout, _ := u.waitForExit(code, u.startCommand(program, args...))
	return stdout
}

func (u *userEnvironment) joinPath(name string) string { return filepath.Join(u.dir, name) }

func (u *userEnvironment) writeFile(name, content string, mode os.FileMode) {
	u.Expect(os.MkdirAll(filepath.Dir(u.joinPath(name)), 0o700)).To(Succeed())
	u.Expect(os.WriteFile(u.joinPath(name), []byte(content), mode)).To(Succeed())
}

func (u *userEnvironment) readFile(name string) string {
	u.t.Helper()
	content, err := os.ReadFile(u.joinPath(name))
	u.Expect(err).NotTo(HaveOccurred())
	return string(content)
}

// readReport decodes the file as written, since report.Read would work the verdict out anew.
func (u *userEnvironment) readReport(directory string) (r report.Report) {
	u.t.Helper()
	u.Expect(json.Unmarshal([]byte(u.readFile(filepath.Join(directory, report.JSONFile))), &r)).To(Succeed())
	return r
}

// writeFakeEtcd writes a program that tells its version as etcd does, and otherwise runs the script.
func (u *userEnvironment) writeFakeEtcd(name, script string) string {
	u.writeFile(name, "#!/bin/sh\nif [ \"$1\" = --version ]; then echo 'etcd Version: 3.7.5'; exit; fi\n"+script+"\n", 0o700)
	return "./" + name
}

const crashScript = `printf 'panic: \033[2Jboom\n' >&2; exit 2`

// startCluster starts a cluster, and gives what it exported.
func (u *userEnvironment) startCluster(args ...string) (*gexec.Session, string) {
	u.t.Helper()
	session := u.startCommand(program, append([]string{"up"}, args...)...)
	u.Eventually(session.Err).Should(gbytes.Say("is up"))
	u.Eventually(session.Out).Should(gbytes.Say("ETCDCTL_KEY=.*\n"))
	return session, string(session.Out.Contents())
}

// clientSideSpecFlag chooses a quick spec that can judge a running store.
const clientSideSpecFlag = "--spec=watch.events.ordered"

// buildRunArgs gives the arguments of a run of up to three quick specs that start clusters.
func buildRunArgs(specs int, args ...string) []string {
	quick := []string{"--spec=bootstrap.forming.three", "--spec=watch.ranges.bounds", "--spec=watch.start.now"}
	return slices.Concat([]string{"run"}, quick[:specs], args)
}

func listStates(r report.Report) (list []string) {
	for _, spec := range r.Specs {
		list = append(list, spec.ID+" "+string(spec.State))
	}
	return list
}

func splitLines(s string) []string { return strings.Split(strings.TrimSpace(s), "\n") }
