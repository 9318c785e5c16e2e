// Package gate runs the selected specs, and turns their results into the entries of a report.
package gate

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/schedule"
	"github.com/etcdconform/etcdconform/runner/internal/waiver"
)

// Observer is notified of each run of a spec, from many goroutines.
type Observer interface {
	Started(id string)
	Finished(spec report.Spec)
}

// Gate is a run that is ready to start.
type Gate struct {
	// Specs are the selected specs.
	Specs []catalog.Spec
	// Job is passed to every spec, with the spec's own artifact directory. Each repetition uses the next seed.
	Job job.Job
	// Out is the directory of the report.
	Out string
	// Jobs is the maximum number of specs that run at once.
	Jobs int
	// Repeat is how many times each spec runs.
	Repeat int
	// Duration, if positive, replaces Repeat: the specs are repeated, and none begins after it has elapsed.
	Duration time.Duration
	// Seeds replaces Job.Seed for the specs with these ids. The default is none.
	Seeds map[string]int64
	// FailFast starts the cheapest specs first, and stops the run at the first failure.
	FailFast bool
	// Strict turns known defects and waived failures into failures.
	Strict bool
	// Waivers are the user's waivers.
	Waivers []waiver.Waiver
	// RunSpec runs one spec.
	RunSpec func(context.Context, catalog.Spec, job.Job) outcome.Result
	// Rerun returns the shell command that runs one spec again.
	Rerun func(id string, seed int64) string
	// Observer receives the progress.
	Observer Observer
}

// maxEvidenceCount is how many runs of a spec keep their evidence under Duration, besides the run that decides.
const maxEvidenceCount = 10

var errFailFast = errors.New("another spec failed")

// Run returns an entry for every spec, including those that did not start because ctx ended. Specs that FailFast
// stopped or kept from starting, and those that did not begin within Duration, have no entry.
func (g *Gate) Run(ctx context.Context) []report.Spec {
	plan := schedule.Plan{Jobs: g.Jobs, Rounds: g.Repeat, Duration: g.Duration, CheapestFirst: g.FailFast}
	for _, spec := range g.Specs {
		plan.Costs = append(plan.Costs, spec.Cost)
	}
	runCtx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var mu sync.Mutex
	aggregates := make([]runAggregate, len(g.Specs))
	// A spec that does not apply is skipped in every round, and must not keep a run with a Duration busy.
	plan.IsRepeatable = func(index int) bool {
		mu.Lock()
		defer mu.Unlock()
		_, isRunnable := g.Specs[index].Labels.CheckRunnable(g.Job)
		return isRunnable && aggregates[index].worst.State != outcome.Skipped
	}
	plan.Run(runCtx, func(index, repetition int) float64 {
		entry := g.runOnce(runCtx, g.Specs[index], repetition)
		if g.FailFast && entry.State == outcome.Failed {
			stop(errFailFast)
		}
		if entry.NotRun && (g.FailFast && ctx.Err() == nil || g.Duration > 0 && repetition > 0) {
			return 0
		}
		mu.Lock()
		defer mu.Unlock()
		aggregate := &aggregates[index]
		aggregate.addRun(entry)
		if entry.Evidence != "" && g.Duration > 0 && !g.Job.KeepArtifacts {
			if aggregate.evidenceCount++; aggregate.evidenceCount > maxEvidenceCount && aggregate.worst.Seed != entry.Seed {
				_ = os.RemoveAll(filepath.Join(g.Out, filepath.FromSlash(entry.Evidence))) // Logs that remain are harmless.
			}
		}
		return entry.CompletedCPUSeconds()
	})
	var entries []report.Spec
	for _, aggregate := range aggregates {
		if aggregate.runs.Total() > 0 {
			entries = append(entries, aggregate.buildEntry())
		}
	}
	return entries
}

func (g *Gate) runOnce(ctx context.Context, spec catalog.Spec, repetition int) report.Spec {
	seed, hasSeed := g.Seeds[spec.ID]
	if !hasSeed {
		seed = g.Job.Seed
	}
	entry := report.Spec{ID: spec.ID, Suite: spec.Suite, Guarantee: spec.Guarantee, Seed: seed + int64(repetition)}
	if ctx.Err() != nil {
		entry.Result = outcome.NewNotRun("the run was interrupted")
		return entry
	}
	artifacts := path.Join(report.ArtifactDirectory, spec.ID)
	if g.Repeat > 1 || g.Duration > 0 {
		artifacts = path.Join(artifacts, fmt.Sprintf("run-%d", repetition+1))
	}
	specJob := g.Job
	specJob.Seed, specJob.ArtifactDirectory = entry.Seed, filepath.Join(g.Out, filepath.FromSlash(artifacts))

	g.Observer.Started(spec.ID)
	entry.Result = g.RunSpec(ctx, spec, specJob)
	entry.Defects = IdentifyDefects(&entry.Result, spec, specJob)
	g.applyPolicy(&entry)
	if entry.State == outcome.Error && errors.Is(context.Cause(ctx), errFailFast) {
		entry.Result, entry.Defects = outcome.NewNotRun(errFailFast.Error()), nil
		_ = os.RemoveAll(specJob.ArtifactDirectory) // Logs that remain are harmless.
	}
	if _, err := os.Stat(specJob.ArtifactDirectory); err == nil {
		entry.Evidence = artifacts
	}
	if entry.State != outcome.Passed && entry.State != outcome.Skipped && !entry.NotRun {
		entry.Rerun = g.Rerun(spec.ID, entry.Seed)
	}
	g.Observer.Finished(entry)
	return entry
}

// applyPolicy applies the waivers to each violation, and then --strict. No waiver matches an inconclusive finding.
func (g *Gate) applyPolicy(entry *report.Spec) {
	for i := range entry.Findings {
		finding := &entry.Findings[i]
		if finding.Kind != outcome.KindViolation {
			continue
		}
		for _, index := range waiver.FindMatches(g.Waivers, entry.ID, finding.Message) {
			finding.Kind = outcome.KindKnown
			if !slices.Contains(entry.Waivers, index+1) {
				entry.Waivers = append(entry.Waivers, index+1)
				entry.Notes = append(entry.Notes, "waived: "+g.Waivers[index].Reason)
			}
		}
	}
	entry.UpdateState()
	if g.Strict && entry.HasFinding(outcome.KindKnown) {
		entry.State = outcome.Failed
		entry.Notes = append(entry.Notes, "a known failure, which --strict does not accept")
	}
}

// runAggregate combines the runs of one spec. The most severe run decides, and among equals the lowest seed.
type runAggregate struct {
	worst               report.Spec
	runs                report.Counts
	waivers             []int
	seconds, cpuSeconds float64
	evidenceCount       int
}

func getStateSeverity(entry report.Spec) int {
	if entry.NotRun {
		return 3 // Below an error, which has more to report.
	}
	return map[outcome.State]int{outcome.Skipped: 0, outcome.Passed: 1, outcome.Known: 2, outcome.Error: 4, outcome.Failed: 5}[entry.State]
}

func (a *runAggregate) addRun(run report.Spec) {
	difference := getStateSeverity(run) - getStateSeverity(a.worst)
	if a.runs.Total() == 0 || difference > 0 || difference == 0 && run.Seed < a.worst.Seed {
		a.worst = run
	}
	a.runs.Add(run.State)
	a.waivers = slices.Compact(slices.Sorted(slices.Values(append(a.waivers, run.Waivers...))))
	a.seconds += run.Seconds
	a.cpuSeconds += run.CPUSeconds
}

func (a *runAggregate) buildEntry() report.Spec {
	entry := a.worst
	computeMean := func(sum float64) float64 { return math.Round(sum/float64(a.runs.Total())*1000) / 1000 }
	entry.Seconds, entry.CPUSeconds = computeMean(a.seconds), computeMean(a.cpuSeconds)
	entry.Waivers = a.waivers
	if a.runs.Total() > 1 {
		entry.Runs = &a.runs
	}
	return entry
}
