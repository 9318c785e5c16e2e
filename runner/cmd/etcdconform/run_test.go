//go:build unix

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

func TestAReportIsReplacedOnlyByANewOne(t *testing.T) {
	u := newUserEnvironment(t)
	u.runProgram(1, buildRunArgs(1, "--etcd", u.writeFakeEtcd("broken", crashScript))...)
	u.Expect(u.joinPath(defaultOut + "/evidence")).To(BeADirectory())

	printed := u.runProgram(0, buildRunArgs(1, "--seed", "7")...)
	u.Expect(printed).To(MatchRegexp(`\nPASS: 1 passed .*seed 7\. Covers part of the conformance profile .*\(embedded\)\.\n$`))
	r := u.readReport(defaultOut)
	u.Expect(r).To(And(HaveField("Schema", 1), HaveField("Verdict", report.Pass), HaveField("Partial", true), HaveField("Seed", int64(7))))
	u.Expect(r.Subject).To(And(HaveField("Origin", "embedded"), HaveField("SHA256", HaveLen(64))))
	u.Expect(u.joinPath(defaultOut + "/evidence")).NotTo(BeAnExistingFile())
	u.Expect(os.ReadDir(u.tempDirectory)).To(BeEmpty())

	u.runProgram(2, "run", "--etcd", "./absent")
	u.runProgram(2, "run", "--profile", "relase")
	u.Expect(u.readReport(defaultOut)).To(Equal(r))
	for _, name := range report.FileNames() {
		u.Expect(u.joinPath(filepath.Join(defaultOut, name))).To(BeAnExistingFile())
	}
}

func TestAFailureStandsAloneAndItsRerunCommandWorks(t *testing.T) {
	u := newUserEnvironment(t)
	etcd := u.writeFakeEtcd(`it's $(an) "etcd"`, crashScript)
	printed := u.runProgram(1, buildRunArgs(1, "--etcd", etcd, "--strict", "--mirror", "http://me:secret@127.0.0.1:1")...)
	spec := u.readReport(defaultOut).Specs[0]
	for _, fact := range []string{spec.Guarantee, `exit status 2: panic: \x1b[2Jboom`, defaultOut + "/" + spec.Evidence, spec.Rerun} {
		u.Expect(printed).To(ContainSubstring(fact))
	}
	u.Expect(printed).NotTo(Or(ContainSubstring("\x1b"), ContainSubstring("secret")))
	u.Expect(filepath.Glob(u.joinPath(filepath.Join(defaultOut, spec.Evidence, "*.log")))).NotTo(BeEmpty())

	u.waitForExit(1, u.startCommand("sh", "-c", spec.Rerun))
	again := u.readReport("etcdconform-rerun")
	u.Expect(again).To(And(HaveField("Seed", spec.Seed), HaveField("Strict", true), HaveField("Subject.Source", etcd)))
	u.Expect(listStates(again)).To(Equal(listStates(u.readReport(defaultOut))))
}

func TestWaivers(t *testing.T) {
	u := newUserEnvironment(t)
	u.writeFile("waivers.yaml", "\ufeffschema: 1\r\nwaivers:\r\n- {spec: 'bootstrap.*', failure: boom, reason: it is a fake}\r\n", 0o600)
	broken := buildRunArgs(1, "--waivers", "waivers.yaml", "--etcd", u.writeFakeEtcd("broken", crashScript))

	u.Expect(u.runProgram(3, broken...)).To(ContainSubstring("waived: it is a fake"), "a waived failure is no pass")
	u.Expect(u.readReport(defaultOut).Specs[0].State).To(Equal(outcome.Known))
	u.runProgram(1, append(broken, "--strict")...)
	u.Expect(u.runProgram(0, buildRunArgs(1, "--waivers", "waivers.yaml")...)).To(ContainSubstring("Waiver 1 is stale"))
}

func TestAReportThatCannotBeWrittenIsNoPass(t *testing.T) {
	u := newUserEnvironment(t)
	etcd := splitLines(u.runProgram(0, "fetch", "embedded"))[0]
	conflictingWriter := u.writeFakeEtcd("meddler", fmt.Sprintf(`echo mine > '%s'; exec '%s' "$@"`, u.joinPath(defaultOut+"/report.json"), etcd))
	stdout, stderr := u.waitForExit(3, u.startCommand(program, buildRunArgs(1, "--etcd", conflictingWriter)...))
	u.Expect(stdout).To(ContainSubstring("INCOMPLETE: 1 passed"))
	u.Expect(stderr).To(ContainSubstring("could not be written"))
	u.Expect(u.readFile(defaultOut + "/report.json")).To(Equal("mine\n"))
}

func TestThreeShardsMergedEqualOneRunAndTwoAreIncomplete(t *testing.T) {
	u := newUserEnvironment(t)
	u.runProgram(0, buildRunArgs(3, "--out", "whole")...)
	for i := 1; i <= 3; i++ {
		u.runProgram(0, buildRunArgs(3, "--shard", fmt.Sprintf("%d/3", i), "--out", fmt.Sprint(i))...)
	}
	u.runProgram(0, "merge", "3", "1", "2/report.json", "--out", "merged")
	whole, merged := u.readReport("whole"), u.readReport("merged")
	u.Expect(listStates(merged)).To(And(HaveLen(3), Equal(listStates(whole))))
	u.Expect(merged).To(And(HaveField("Verdict", whole.Verdict), HaveField("Covers", whole.Covers), HaveField("Subject", whole.Subject)))
	u.Expect(u.runProgram(0, "compare", "whole", "merged")).To(ContainSubstring("No regression"))

	u.Expect(u.runProgram(3, "merge", "1", "3", "--out", "merged")).To(ContainSubstring("Missing: shard 2 of 3"))
	u.Expect(u.readReport("merged").Verdict).To(Equal(report.Incomplete))
	u.Expect(u.runProgram(1, "compare", "whole", "merged")).To(ContainSubstring("No longer run (1)"))

	u.runProgram(1, buildRunArgs(3, "--shard", "2/3", "--out", "2", "--etcd", u.writeFakeEtcd("broken", crashScript))...)
	_, refusal := u.waitForExit(2, u.startCommand(program, "merge", "1", "2", "3", "--out", "merged"))
	u.Expect(refusal).To(ContainSubstring("different subjects"))
	u.Expect(u.runProgram(1, "compare", "whole", "2")).To(ContainSubstring("Newly failing (1)"))

	u.runProgram(1, "merge", "2", "--out", "merged")
	u.Expect(os.ReadDir(u.joinPath("merged/" + u.readReport("merged").Specs[0].Evidence))).NotTo(BeEmpty())
}
