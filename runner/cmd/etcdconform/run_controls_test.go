//go:build unix

package main

import (
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// strictFailureArgs run a spec that fails on the embedded etcd, and leaves its member running.
var strictFailureArgs = []string{"run", "--strict", "--spec=watch.progress.before-creation"}

func TestFailFastAndThenRerunFailed(t *testing.T) {
	u := newUserEnvironment(t)
	u.runProgram(1, append(strictFailureArgs, "--spec=chaos.links.silent-peer", "--fail-fast", "--jobs=1")...)
	first := u.readReport(defaultOut)
	u.Expect(first).To(And(HaveField("Counts", report.Counts{Failed: 1}), HaveField("Partial", true)))
	u.Expect(first.Specs[0].Defects).To(HaveExactElements(HaveField("ID", "stale-progress")))
	u.Expect(first.Specs[0].Timeline).To(And(ContainElement(HaveField("Kind", "end")), Not(ContainElement(HaveField("Kind", "kill")))))
	u.Expect(u.readFile(defaultOut + "/" + first.Specs[0].Evidence + "/transcript.txt")).To(MatchRegexp(`m0 Watch > \{progress_request:`))

	u.runProgram(1, "run", "--rerun-failed", defaultOut)
	u.Expect(u.readReport(defaultOut).Specs).To(HaveExactElements(And(HaveField("ID", first.Specs[0].ID), HaveField("Seed", first.Specs[0].Seed))))
}

func TestDurationRepeatsASpec(t *testing.T) {
	u := newUserEnvironment(t)
	u.runProgram(0, "run", "--spec=watch.start.now", "--duration=2s", "--jobs=2")
	r := u.readReport(defaultOut)
	u.Expect(r.Seconds).To(BeNumerically(">=", 2))
	u.Expect(r.Specs).To(HaveExactElements(HaveField("State", outcome.Passed)))
	_, refusal := u.waitForExit(2, u.startCommand(program, "run", "--rerun-failed", defaultOut))
	u.Expect(refusal).To(ContainSubstring("nothing to run"))
}

func TestKeepClusterHoldsTheClusterOfAFailureUntilInterrupted(t *testing.T) {
	u := newUserEnvironment(t)
	u.Expect(u.runProgram(0, "run", "--spec=watch.start.now", "--keep-cluster")).NotTo(MatchRegexp("ETCDCTL|Running Suite|SUCCESS"))

	session := u.startCommand(program, append(strictFailureArgs, "--keep-cluster")...)
	u.Eventually(session.Err).Should(gbytes.Say("is up"))
	u.Expect(u.readReport(defaultOut).Verdict).To(Equal(report.Fail))
	u.Eventually(session.Out).Should(gbytes.Say("ETCDCTL_KEY=.*\n"))
	_, exports, _ := strings.Cut(string(session.Out.Contents()), "export ")
	u.waitForExit(0, u.startCommand("sh", "-c", "export "+exports+`"$0" run --out live `+clientSideSpecFlag+
		` --endpoints "$ETCDCTL_ENDPOINTS" --cacert "$ETCDCTL_CACERT" --cert "$ETCDCTL_CERT" --key "$ETCDCTL_KEY"`, program))
	u.waitForExit(1, session.Interrupt())
	u.Expect(os.ReadDir(u.tempDirectory)).To(BeEmpty())
}

func TestDefectsListsDetectedAndKnownDefects(t *testing.T) {
	u := newUserEnvironment(t)
	u.Expect(u.runProgram(0, "defects", "--etcd=3.5.7")).To(And(
		ContainSubstring("15220: fixed in 3.5.8\n"), ContainSubstring("18667: fixed in 3.7.0\n"), ContainSubstring("\nstale-progress: "), Not(ContainSubstring("20790"))))
	u.Expect(u.runProgram(0, "defects", "--etcd=3.5.19", "--to=3.6", "--json")).To(And(ContainSubstring(`"firstFix": "3.5.20"`), Not(ContainSubstring("18667"))))
	u.Expect(u.runProgram(0, "defects", "--etcd=3.5.20", "--to=3.6")).NotTo(ContainSubstring("19557"))
}

func TestBisectRefusesAnEndThatCannotBeFetched(t *testing.T) {
	u := newUserEnvironment(t)
	_, refusal := u.waitForExit(2, u.startCommand(program, "bisect", "3.6.198", "3.7.0", "--spec=watch.start.now"))
	u.Expect(refusal).To(ContainSubstring("3.6.198"))
}
