package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
)

// hideShell makes /bin/sh unusable in the current mount namespace.
const hideShell = "mount --bind /dev/null /bin/sh"

// startInNamespace runs the shell commands setup in a private mount namespace, and then replaces the shell with the
// program. It skips the test if this machine does not permit that.
func (u *userEnvironment) startInNamespace(unshareFlags, setup string, args ...string) *gexec.Session {
	u.t.Helper()
	prefix := slices.Concat([]string{"--map-root-user", "--mount"}, strings.Fields(unshareFlags), []string{"sh", "-ec"})
	if output, err := exec.Command("unshare", append(prefix, hideShell)...).CombinedOutput(); err != nil {
		u.t.Skipf("no private namespace: %v: %s", err, output)
	}
	return u.startCommand("unshare", slices.Concat(prefix, []string{setup + `; exec "$0" "$@"`, program}, args)...)
}

func TestUpAndFaultWorkOnUnusualMachines(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("the proxy got a request for %s", r.Host) }))
	t.Cleanup(proxy.Close)
	// The cases of one row do not mask each other, and share a cluster to save time.
	for name, test := range map[string]struct{ unshareFlags, setup string }{
		"no shell and no proc":                {"", "mount -t tmpfs none /proc; " + hideShell},
		"long TMPDIR and umask 0":             {"", "umask 0; TMPDIR=$TMPDIR/" + strings.Repeat("x", 50) + "; mkdir $TMPDIR"},
		"relative TMPDIR with a space":        {"", "umask 077; TMPDIR='a b'; mkdir 'a b'"},
		"noexec TMPDIR, read-only directory":  {"", `mount -t tmpfs -o noexec none "$TMPDIR"; mount -t tmpfs -o ro none "$PWD"; cd "$PWD"`},
		"no HOME, no PATH and proxy settings": {"", "unset ETCDCONFORM_CACHE PATH; export HTTP_PROXY=" + proxy.URL + " HTTPS_PROXY=" + proxy.URL},
		"PID 1":                               {"--pid --fork --kill-child --mount-proc", ":"},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUserEnvironment(t)
			stdout, _ := u.waitForExit(0, u.startInNamespace(test.unshareFlags, test.setup, "up", "--members", "2", "--", program, "fault", "kill", "m1"))
			u.Expect(stdout).To(Equal("m1\n"))
		})
	}
}

func TestWithoutAShellAKilledHarnessLeavesNoOrphan(t *testing.T) {
	u := newUserEnvironment(t)
	etcd := splitLines(u.runProgram(0, "fetch", "embedded"))[0]
	// etcd is a child of this wrapper, so the parent-death signal alone would not reach it.
	u.writeFile("wrapper", "#!"+u.joinPath("shell")+"\n'"+etcd+`' "$@" & wait`, 0o700)
	session := u.startInNamespace("", "cp /bin/sh shell; "+hideShell, "up", "--members", "1", "--etcd", "./wrapper")
	u.Eventually(session.Err).Should(gbytes.Say("is up"))
	u.Expect(u.listMemberCommands()).To(HaveLen(2))
	<-session.Kill().Exited
	u.Eventually(u.listMemberCommands, "10s").Should(BeEmpty())
}

func TestUnusableDirectoriesAreReportedWithTheirVariable(t *testing.T) {
	u := newUserEnvironment(t)
	u.env = append(u.env, "ETCDCONFORM_CACHE=", "HOME="+os.DevNull) // Not even root can create a directory in this one.
	u.runProgram(0, "up", "--members", "1", "--", "true")
	u.runProgram(0, "run", clientSideSpecFlag)
	u.expectUsageErrors(map[string]string{"fetch embedded": "set ETCDCONFORM_CACHE to a writable directory"})
	u.env = append(u.env, "TMPDIR="+os.DevNull)
	u.expectUsageErrors(map[string]string{"up": "set TMPDIR to a writable directory"})
}

func TestRunNeedsNoShellAndNoProc(t *testing.T) {
	u := newUserEnvironment(t)
	u.waitForExit(0, u.startInNamespace("", "mount -t tmpfs none /proc; "+hideShell, "run", clientSideSpecFlag))
}
