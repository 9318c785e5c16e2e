package gate

import (
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/schedule"
	"github.com/etcdconform/etcdconform/runner/internal/waiver"
)

type noopObserver struct{}

func (noopObserver) Started(string)       {}
func (noopObserver) Finished(report.Spec) {}

// newGate repeats one spec, whose runs have these results in the order of their seeds.
func newGate(t *testing.T, results ...outcome.Result) *Gate {
	waivers, err := waiver.Parse([]byte("schema: 1\nwaivers: [{spec: 'a.*', failure: waived, reason: because}]"))
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return &Gate{
		Specs: []catalog.Spec{{ID: "a.b"}}, Out: t.TempDir(), Jobs: 4, Repeat: len(results), Waivers: waivers, Observer: noopObserver{},
		Rerun: func(id string, seed int64) string { return fmt.Sprint(id, " ", seed) },
		RunSpec: func(_ context.Context, _ catalog.Spec, j job.Job) outcome.Result {
			if results[j.Seed].State == outcome.Failed {
				_ = os.MkdirAll(j.ArtifactDirectory, 0o700)
			}
			result := results[j.Seed]
			result.Findings = slices.Clone(result.Findings)
			return result
		},
	}
}

func newResult(findings ...outcome.Finding) outcome.Result {
	result := outcome.Result{State: outcome.Passed, Findings: findings}
	result.UpdateState()
	return result
}

var (
	waivedViolation = outcome.Finding{Kind: outcome.KindViolation, Message: "waived"}
	otherViolation  = outcome.Finding{Kind: outcome.KindViolation, Message: "wrong"}
	inconclusive    = outcome.Finding{Kind: outcome.KindInconclusive, Message: "waived"}
	knownDefect     = outcome.Finding{Kind: outcome.KindKnown}

	passed       = newResult()
	known        = newResult(knownDefect)
	failed       = newResult(otherViolation)
	waived       = newResult(waivedViolation)
	partlyWaived = newResult(waivedViolation, otherViolation)
	errored      = newResult(inconclusive)
)

func TestTheWorstRunDecides(t *testing.T) {
	for name, c := range map[string]struct {
		runs   []outcome.Result
		strict bool
		state  outcome.State
		seed   int64
	}{
		"all pass":                       {[]outcome.Result{passed, passed}, true, outcome.Passed, 0},
		"a later pass undoes nothing":    {[]outcome.Result{passed, failed, failed, passed}, false, outcome.Failed, 1},
		"a failure outweighs an error":   {[]outcome.Result{errored, failed}, false, outcome.Failed, 1},
		"a waiver never hides an error":  {[]outcome.Result{waived, errored}, false, outcome.Error, 1},
		"a waiver covers its failure":    {[]outcome.Result{passed, waived}, false, outcome.Known, 1},
		"a waiver covers no other":       {[]outcome.Result{waived, failed}, false, outcome.Failed, 1},
		"a waiver covers no crash too":   {[]outcome.Result{partlyWaived}, false, outcome.Failed, 0},
		"a waiver beside a known defect": {[]outcome.Result{newResult(knownDefect, waivedViolation)}, false, outcome.Known, 0},
		"an error beside a waiver":       {[]outcome.Result{newResult(waivedViolation, inconclusive)}, false, outcome.Error, 0},
		"strict refuses a waiver":        {[]outcome.Result{waived}, true, outcome.Failed, 0},
		"strict refuses a listed one":    {[]outcome.Result{known}, true, outcome.Failed, 0},
	} {
		t.Run(name, func(t *testing.T) {
			gate := newGate(t, c.runs...)
			gate.Strict = c.strict
			NewWithT(t).Expect(gate.Run(t.Context())).To(HaveExactElements(And(HaveField("State", c.state), HaveField("Seed", c.seed))))
		})
	}
}

func TestTheDecidingRunGivesEvidenceAndRerun(t *testing.T) {
	NewWithT(t).Expect(newGate(t, waived, passed, failed).Run(t.Context())).To(HaveExactElements(And(
		HaveField("Evidence", "evidence/a.b/run-3"),
		HaveField("Rerun", "a.b 2"),
		HaveField("Waivers", []int{1}),
		HaveField("Runs", &report.Counts{Passed: 1, Failed: 1, Known: 1}),
	)))
}

func TestRunsThatNeverStartedAreErrors(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	gate := newGate(t, passed, passed)
	gate.Jobs = 1
	gate.RunSpec = func(context.Context, catalog.Spec, job.Job) outcome.Result {
		interrupt()
		return passed
	}
	NewWithT(t).Expect(gate.Run(ctx)).To(HaveExactElements(And(HaveField("State", outcome.Error), HaveField("NotRun", true))))
}

func TestShardsDivideTheWorkEvenlyInAnyOrder(t *testing.T) {
	g, random := NewWithT(t), rand.New(rand.NewPCG(1, 2))
	const longest = 20
	for range 100 {
		specs := make([]catalog.Spec, 1+random.IntN(40))
		for i := range specs {
			specs[i] = catalog.Spec{ID: fmt.Sprint(i), Cost: schedule.Cost{Seconds: float64(random.IntN(longest))}}
		}
		count := 1 + random.IntN(len(specs))
		var ids []string
		loads := make([]float64, count)
		for i := range count {
			random.Shuffle(len(specs), func(a, b int) { specs[a], specs[b] = specs[b], specs[a] })
			shardSpecs, err := (&Shard{Index: i + 1, Count: count}).SelectSpecs(specs)
			g.Expect(shardSpecs, err).NotTo(BeEmpty())
			for _, spec := range shardSpecs {
				ids, loads[i] = append(ids, spec.ID), loads[i]+spec.Cost.Seconds
			}
		}
		g.Expect(ids).To(HaveLen(len(specs)))
		slices.Sort(ids)
		g.Expect(slices.Compact(ids)).To(HaveLen(len(specs)))
		g.Expect(slices.Max(loads) - slices.Min(loads)).To(BeNumerically("<=", longest))
	}
}

func TestShardRefuses(t *testing.T) {
	for _, value := range []string{"", "1", "0/3", "4/3", "-1/3", "a/b", "1/2/3", "1/1001"} {
		NewWithT(t).Expect(new(Shard).Set(value)).NotTo(Succeed(), value)
	}
}

func TestFailFastStopsRunningSpecsAndOmitsThem(t *testing.T) {
	g, gate := NewWithT(t), newGate(t, passed)
	gate.FailFast, gate.Jobs = true, 2
	gate.Specs = []catalog.Spec{
		{ID: "a.waiting", Cost: schedule.Cost{Seconds: 4}}, {ID: "a.fails", Cost: schedule.Cost{Seconds: 3}},
		{ID: "a.blocks", Cost: schedule.Cost{Seconds: 2}}, {ID: "a.waived", Cost: schedule.Cost{Seconds: 1}},
	}
	isBlocked := make(chan struct{})
	gate.RunSpec = func(ctx context.Context, spec catalog.Spec, j job.Job) outcome.Result {
		switch spec.ID {
		case "a.waived":
			return newResult(waivedViolation)
		case "a.fails":
			<-isBlocked
			return newResult(otherViolation)
		case "a.blocks":
			_ = os.MkdirAll(j.ArtifactDirectory, 0o700)
			close(isBlocked)
			<-ctx.Done()
			return outcome.NewError("interrupted")
		}
		return passed
	}
	g.Expect(gate.Run(t.Context())).To(HaveExactElements(
		And(HaveField("ID", "a.fails"), HaveField("State", outcome.Failed)),
		And(HaveField("ID", "a.waived"), HaveField("State", outcome.Known)),
	))
	g.Expect(gate.Out + "/evidence/a.blocks").NotTo(BeAnExistingFile())
}

func TestDurationRepeatsOnFreshSeedsAndOmitsWhatNeverBegan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g, gate := NewWithT(t), newGate(t, passed)
		gate.Jobs, gate.Duration, gate.Seeds = 1, 30*time.Second, map[string]int64{"a.b": 100}
		var seeds []int64
		gate.RunSpec = func(_ context.Context, spec catalog.Spec, j job.Job) outcome.Result {
			if spec.ID == "a.skipped" {
				return outcome.NewSkip(outcome.SkipVersion, "")
			}
			time.Sleep(2 * time.Second)
			seeds = append(seeds, j.Seed)
			_ = os.MkdirAll(j.ArtifactDirectory, 0o700)
			if j.Seed == 112 {
				return newResult(otherViolation)
			}
			return newResult(knownDefect)
		}
		g.Expect(gate.Run(t.Context())).To(HaveExactElements(And(HaveField("Seed", int64(112)), HaveField("Runs", &report.Counts{Known: 14, Failed: 1}))))
		g.Expect(slices.Compact(seeds)).To(HaveLen(15))
		g.Expect(os.ReadDir(gate.Out + "/evidence/a.b")).To(HaveLen(maxEvidenceCount + 1))
		g.Expect(gate.Out + "/evidence/a.b/run-13").To(BeADirectory())

		gate.Specs, gate.Duration = []catalog.Spec{{ID: "a.b"}, {ID: "a.late"}}, time.Second
		g.Expect(gate.Run(t.Context())).To(HaveExactElements(HaveField("ID", "a.b")))

		gate.Specs, gate.Duration = []catalog.Spec{{ID: "a.skipped"}}, time.Hour
		g.Expect(gate.Run(t.Context())).To(HaveExactElements(HaveField("State", outcome.Skipped)), "the run ends at once")
	})
}

func TestAFailureNamesOnlyDefectsWithItsSymptom(t *testing.T) {
	const earlyProgress = "broken guarantee: watch progress never precedes events"
	newViolation := func(code, message string) outcome.Finding {
		return outcome.Finding{Kind: outcome.KindViolation, Code: code, Message: message}
	}
	knownDefects := []defects.Known{{ID: "old", Code: "fixed", FixedIn: []string{"3.6.0"}}, {ID: "race", Code: "rare", MaxRate: 0.1}}
	for name, c := range map[string]struct {
		id       string
		minor    int
		finding  outcome.Finding
		expected string
	}{
		"affected":        {"watch.progress.follows-events", 5, newViolation("", earlyProgress), "^15220: .*; fixed in 3.5.8; https://.*/15220$"},
		"fork":            {"watch.progress.follows-events", 7, newViolation("", earlyProgress), "^15220: .*3.7.7 should not have it"},
		"related spec":    {"watch.progress.restart", 5, newViolation("", earlyProgress), "^15220: "},
		"other symptom":   {"watch.progress.follows-events", 5, newViolation("", "connection refused"), "^$"},
		"other spec":      {"data.key.metadata", 5, newViolation("", earlyProgress), "^$"},
		"inconclusive":    {"watch.progress.follows-events", 5, outcome.Finding{Kind: outcome.KindInconclusive, Message: earlyProgress}, "^$"},
		"known":           {"watch.progress.restart", 5, outcome.Finding{Kind: outcome.KindKnown, Defect: "old", Message: earlyProgress}, "^old: [^\n]*$"},
		"known regressed": {"a.b", 7, newViolation("fixed", ""), "^old: .*should not have it"},
		"above its rate":  {"a.b", 7, newViolation("rare", ""), "^$"},
		"upgrade":         {"upgrade.into.past.promotions-in-log", 6, newViolation("", "too many learner members"), "^19557: .*patch 3.5.16 "},
	} {
		j := job.Job{Subject: binaries.Binary{Version: binaries.Version{Major: 3, Minor: c.minor, Patch: 7}}}
		j.AuxiliaryBinaries = map[job.Role]job.AuxiliaryBinary{job.From: {Binary: binaries.Binary{Path: "etcd", Version: binaries.Version{Major: 3, Minor: 5, Patch: 16}}}}
		spec := catalog.Spec{ID: c.id, KnownDefects: knownDefects}
		if name == "upgrade" {
			spec.Labels = []string{"uses:from"}
		}
		result := newResult(c.finding)
		state, lines := result.State, []string{}
		for _, defect := range IdentifyDefects(&result, spec, j) {
			lines = append(lines, defect.String())
		}
		NewWithT(t).Expect(strings.Join(lines, "\n")).To(MatchRegexp(c.expected), name)
		result.UpdateState()
		NewWithT(t).Expect(result.State).To(Equal(state), name)
	}
}
