package verdict

import (
	"fmt"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework/settings/inspect"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// newShards gives each state to a shard of its own.
func newShards(states ...outcome.State) []Shard {
	shards := make([]Shard, len(states))
	for i := range states {
		r := newReport(states...)
		r.Specs, r.Shards = r.Specs[i:i+1], &report.Shards{Count: len(states), Held: []int{i + 1}}
		r.Others = map[job.Role]report.Binary{job.From: {SHA256: "same"}, job.Role(fmt.Sprint(i)): {}}
		Finalize(r)
		shards[i] = Shard{Path: fmt.Sprintf("shard-%d", i+1), Report: r}
	}
	return shards
}

func TestMerge(t *testing.T) {
	g := NewWithT(t)
	shards := newShards(outcome.Passed, outcome.Skipped, outcome.Passed)
	g.Expect(CheckMergeable(shards)).To(Succeed())
	g.Expect(Merge(shards)).To(And(HaveField("Verdict", report.Pass), HaveField("Partial", false), HaveField("Covers", HavePrefix("the whole"))))

	two := Merge(shards[1:])
	g.Expect(two).To(And(HaveField("Verdict", report.Incomplete), HaveField("Partial", true), HaveField("Warnings", ContainElement("Missing: shard 1 of 3."))))
	g.Expect(Merge([]Shard{{Report: two}, shards[0]}).Verdict).To(Equal(report.Pass), "a late shard completes a merged report")

	shards[2].Interrupted = true
	g.Expect(Merge(shards).Verdict).To(Equal(report.Incomplete))
	g.Expect(Merge(newShards(outcome.Failed, outcome.Passed)[:1]).Verdict).To(Equal(report.Fail))
}

func TestMergeRefuses(t *testing.T) {
	for cause, change := range map[string]func(*report.Report){
		"different subjects":          func(r *report.Report) { r.Subject.SHA256 = "other" },
		"different profiles":          func(r *report.Report) { r.Profile = "release" },
		"different selections":        func(r *report.Report) { r.Selection.SHA256 = "other" },
		"different values of --skip":  func(r *report.Report) { r.Selection.Skips = []string{"b.*"} },
		"different shard counts":      func(r *report.Report) { r.Shards.Count = 3 },
		"different versions":          func(r *report.Report) { r.Harness = "v2" },
		"different configurations":    func(r *report.Report) { r.Config = &report.Config{SHA256: "other"} },
		"different options":           func(r *report.Report) { r.Strict = true },
		"different waivers":           func(r *report.Report) { r.Waivers = []report.Waiver{{Spec: "*"}} },
		`binaries in the role "from"`: func(r *report.Report) { r.Others[job.From] = report.Binary{SHA256: "other"} },
		"duplicate shard 1/2":         func(r *report.Report) { r.Shards.Held = []int{1} },
		"duplicate spec a.0":          func(r *report.Report) { r.Specs[0].ID = "a.0" },
	} {
		shards := newShards(outcome.Passed, outcome.Passed)
		change(shards[1].Report)
		NewWithT(t).Expect(CheckMergeable(shards)).To(MatchError(And(ContainSubstring(cause), ContainSubstring("shard-2"))))
	}
}

func TestAnIneffectiveSettingFailsEveryShardAndTheirMerge(t *testing.T) {
	var shards []Shard
	for i, id := range []string{"data.a", "data.b"} {
		r := &report.Report{
			Selection: report.Selection{Count: 2}, Shards: &report.Shards{Count: 2, Held: []int{i + 1}},
			Specs:  []report.Spec{{ID: id, State: outcome.Passed}},
			Config: &report.Config{Settings: []inspect.Setting{{Status: inspect.Ineffective}}},
		}
		AddConfigFailure(r, "")
		if Finalize(r); r.Verdict != report.Fail || !r.Partial {
			t.Errorf("shard %d: verdict %s, partial %t", i+1, r.Verdict, r.Partial)
		}
		shards = append(shards, Shard{Path: id, Report: r})
	}
	if err := CheckMergeable(shards); err != nil {
		t.Fatal(err)
	}
	if actual := Merge(shards).Counts; actual != (report.Counts{Passed: 2, Failed: 1}) {
		t.Errorf("merged: %+v", actual)
	}
}
