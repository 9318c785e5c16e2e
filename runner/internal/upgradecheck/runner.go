package upgradecheck

import (
	"context"
	"time"

	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

// Runner runs the specs of a plan for a gate.
type Runner struct {
	// PrintStep, if not nil, is called when a spec has begun a step.
	PrintStep func(id, step string)

	plan     *Plan
	runChild func(context.Context, catalog.Spec, job.Job) outcome.Result
	runs     map[string]*checkRun
}

// checkRun is the state of one check. hasFailed is final once done is closed.
type checkRun struct {
	check
	done      chan struct{}
	hasFailed bool
}

// NewRunner writes the plan to its directory. runChild runs a spec in a process of its own.
func NewRunner(plan *Plan, runChild func(context.Context, catalog.Spec, job.Job) outcome.Result) (*Runner, error) {
	r := &Runner{plan: plan, runChild: runChild, runs: map[string]*checkRun{}}
	for _, c := range plan.listChecks() {
		r.runs[c.id] = &checkRun{check: c, done: make(chan struct{})}
	}
	return r, plan.writeFile()
}

// RunSpec runs one spec of Plan.ListSpecs, once. A spec that fails in its preparation counts as not run if the spec
// that checks those steps fails too, so that one cause gives one failure.
func (r *Runner) RunSpec(ctx context.Context, spec catalog.Spec, j job.Job) (result outcome.Result) {
	run := r.runs[spec.ID]
	defer func() {
		run.hasFailed = result.State == outcome.Failed || result.NotRun
		close(run.done)
	}()
	if run.result != nil {
		return *run.result
	}
	j.UpgradeDirectory = r.plan.Directory
	stopPrinting := r.startPrintingSteps(spec.ID)
	result = r.runChild(ctx, spec, j)
	stopPrinting()

	steps := readSteps(r.plan.getStepLogPath(spec.ID))
	if result.State != outcome.Failed || len(steps) == 0 {
		return result
	}
	last := steps[len(steps)-1]
	prerequisite := r.runs[last.Prerequisite]
	if !last.IsUnfinished || prerequisite == nil || prerequisite == run {
		return result
	}
	select {
	case <-prerequisite.done:
		if prerequisite.hasFailed {
			return outcome.NewNotRun(prerequisite.id + " did not pass")
		}
	case <-ctx.Done():
	}
	return result
}

func (r *Runner) startPrintingSteps(id string) (stop func()) {
	if r.PrintStep == nil {
		return func() {}
	}
	stopped := make(chan struct{})
	go func() {
		for printedCount := 0; ; {
			steps := readSteps(r.plan.getStepLogPath(id))
			for ; printedCount < len(steps); printedCount++ {
				r.PrintStep(id, steps[printedCount].Name)
			}
			select {
			case <-stopped:
				return
			case <-time.After(250 * time.Millisecond):
			}
		}
	}()
	// The channel is unbuffered, so no step is printed after stop returns.
	return func() { stopped <- struct{}{} }
}
