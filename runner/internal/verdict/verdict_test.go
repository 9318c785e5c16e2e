package verdict

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// newReport returns a finalized report of specs with these states, named a.0, a.1 and so on.
func newReport(states ...outcome.State) *report.Report {
	r := &report.Report{Profile: "smoke", Selection: report.Selection{Count: len(states)}}
	for i, state := range states {
		r.Specs = append(r.Specs, report.Spec{ID: fmt.Sprintf("a.%d", i), Suite: "a", State: state})
	}
	Finalize(r)
	return r
}

func TestReadReportRecomputesTheVerdict(t *testing.T) {
	g, path := NewWithT(t), filepath.Join(t.TempDir(), "report.json")
	for specs, expected := range map[string]report.Verdict{
		`{"id": "a.b", "state": "failed"}`: report.Fail,
		`{"id": "a.b", "state": "passed"}, {"id": "a.c", "state": "skipped", "skipReason": "platform"}`: report.Incomplete,
	} {
		content := `{"schema": 1, "profile": "release", "verdict": "pass", "later": true, "specs": [` + specs + `]}`
		g.Expect(os.WriteFile(path, []byte(content), 0o600)).To(Succeed())
		g.Expect(ReadReport(path)).To(HaveField("Verdict", expected))
	}
}

func TestSkipReasons(t *testing.T) {
	for _, c := range []struct {
		profile  string
		reason   outcome.SkipReason
		expected report.Verdict
		covers   string
	}{
		{"release", outcome.SkipVersion, report.Pass, "on an unknown etcd"},
		{"release", outcome.SkipTarget, report.Pass, "left out: 1 spec that the target does not support (a.1)"},
		{"conformance", outcome.SkipPlatform, report.Pass, "left out: 1 spec that this machine's platform cannot run (a.1)"},
		{"release", outcome.SkipPlatform, report.Incomplete, "cannot run (a.1)"},
	} {
		g := NewWithT(t)
		shards := newShards(outcome.Passed, outcome.Skipped)
		shards[0].Profile, shards[1].Profile, shards[1].Specs[0].Result = c.profile, c.profile, outcome.NewSkip(c.reason, "no IPv6")
		merged := Merge(shards)
		g.Expect(merged).To(And(HaveField("Verdict", c.expected), HaveField("Covers", HaveSuffix(c.covers))), "%+v", c)
		if c.expected == report.Incomplete {
			g.Expect(merged.Warnings).To(ConsistOf(And(ContainSubstring("no IPv6"), ContainSubstring("--skip a.1"))))
		}
	}
}

func TestSpecsThatWereNotRunAreCounted(t *testing.T) {
	r := newReport(outcome.Failed, outcome.Error, outcome.Error)
	r.Specs[1].Result, r.Specs[2].Result = outcome.NewNotRun("the subject does not start"), outcome.NewNotRun("the subject does not start")
	Finalize(r)
	NewWithT(t).Expect(r).To(And(HaveField("Problems()", HaveLen(1)), HaveField("Warnings", ConsistOf("2 specs not run: the subject does not start."))))
}

func TestComputeVerdict(t *testing.T) {
	for _, c := range []struct {
		counts     report.Counts
		isComplete bool
		expected   report.Verdict
	}{
		{report.Counts{Passed: 1}, true, report.Pass},
		{report.Counts{Passed: 1, Known: 1, Skipped: 9}, true, report.Pass},
		{report.Counts{Passed: 9, Failed: 1}, true, report.Fail},
		{report.Counts{Failed: 1, Error: 1}, false, report.Fail},
		{report.Counts{Passed: 9, Error: 1}, true, report.Incomplete},
		{report.Counts{Passed: 9}, false, report.Incomplete},
		{report.Counts{Skipped: 9}, true, report.Incomplete},
		{report.Counts{Known: 1}, true, report.Incomplete},
		{report.Counts{}, true, report.Incomplete},
	} {
		if actual := computeVerdict(c.counts, c.isComplete); actual != c.expected {
			t.Errorf("computeVerdict(%+v, %t) = %s, expected %s", c.counts, c.isComplete, actual, c.expected)
		}
	}
}

func TestFinalize(t *testing.T) {
	for name, c := range map[string]struct {
		change    func(*report.Report)
		verdict   report.Verdict
		partial   bool
		substring string
	}{
		"whole":          {func(*report.Report) {}, report.Pass, false, "the whole smoke profile"},
		"filtered":       {func(r *report.Report) { r.Selection.Suites = []string{"a"} }, report.Pass, true, "part of the smoke profile (suite a)"},
		"with --skip":    {func(r *report.Report) { r.Selection.Skips = []string{"b.*"} }, report.Pass, true, "(without b.*)"},
		"one shard":      {func(r *report.Report) { r.Shards, r.Selection.Count = &report.Shards{Count: 2, Held: []int{2}}, 4 }, report.Pass, true, "shard 2 of 2"},
		"interrupted":    {func(r *report.Report) { r.Interrupted = true }, report.Incomplete, false, "interrupted"},
		"a lost result":  {func(r *report.Report) { r.Selection.Count++ }, report.Incomplete, true, "no result for 1 of the 3"},
		"no state":       {func(r *report.Report) { r.Specs[1].State = "" }, report.Incomplete, false, "1 errored"},
		"none applied":   {func(r *report.Report) { r.Specs[0].State = outcome.Skipped }, report.Incomplete, false, "No spec passed"},
		"a stale waiver": {func(r *report.Report) { r.Waivers = []report.Waiver{{Spec: "a.*"}} }, report.Pass, false, "Waiver 1 is stale"},
		"an idle waiver": {func(r *report.Report) { r.Waivers = []report.Waiver{{Spec: "a.1"}} }, report.Pass, false, "Waiver 1 is idle"},
		"a store":        {func(r *report.Report) { r.Subject.Origin = report.OriginEndpoints }, report.Pass, false, "only what a client can see"},
	} {
		t.Run(name, func(t *testing.T) {
			g := NewWithT(t)
			r := newReport(outcome.Passed, outcome.Skipped)
			c.change(r)
			Finalize(r)
			g.Expect(r.Verdict).To(Equal(c.verdict))
			g.Expect(r.Partial).To(Equal(c.partial))
			g.Expect(fmt.Sprint(r.Covers, r.Counts, r.Warnings)).To(ContainSubstring(c.substring))
		})
	}
}

func TestAnUnwrittenReportIsNoPass(t *testing.T) {
	for state, expected := range map[outcome.State]report.Verdict{outcome.Passed: report.Incomplete, outcome.Failed: report.Fail} {
		r := newReport(state)
		MarkUnwritten(r)
		NewWithT(t).Expect(r.Verdict).To(Equal(expected))
	}
}

func TestSpecsThatDidNotBeginWithinTheDurationMakeAReleaseGateIncomplete(t *testing.T) {
	for profile, expected := range map[string]report.Verdict{"conformance": report.Pass, "release": report.Incomplete} {
		r := &report.Report{Profile: profile, DurationSeconds: 90, Selection: report.Selection{Count: 3}, Specs: []report.Spec{{ID: "a.b", State: outcome.Passed}}}
		Finalize(r)
		NewWithT(t).Expect(r).To(And(HaveField("Verdict", expected), HaveField("Partial", true), HaveField("Warnings", HaveLen(1)),
			HaveField("Covers", MatchRegexp(`^part of .*\(1 of 3 specs\).*repeated for 1m30s$`))))
	}
}
