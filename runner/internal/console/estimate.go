package console

import (
	"time"

	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/schedule"
)

const (
	// priorSeconds is the weight of the expected costs against the pace that the run has shown so far.
	priorSeconds = 5
	// maxRunningFraction is how much of a spec counts as done while it still runs.
	maxRunningFraction = 0.9
)

// runningSpec is a spec that began this long after the start of the run.
type runningSpec struct {
	id    string
	began time.Duration
}

// estimate predicts the end of a run from the expected costs of its specs.
type estimate struct {
	plan             schedule.Plan
	costs            map[string]schedule.Cost
	unfinishedCounts map[string]int
}

func newEstimate(specs []catalog.Spec, plan schedule.Plan) *estimate {
	e := &estimate{plan: plan, costs: map[string]schedule.Cost{}, unfinishedCounts: map[string]int{}}
	for _, spec := range specs {
		e.costs[spec.ID], e.unfinishedCounts[spec.ID] = spec.Cost, max(1, plan.Rounds)
	}
	return e
}

// computeRemainingTime scales the remaining work by the pace so far. The result is at least what the longest running
// spec still needs, and at least a second.
func (e *estimate) computeRemainingTime(elapsed time.Duration, running []runningSpec) time.Duration {
	var totalWork, remainingWork float64
	for id, cost := range e.costs {
		work := cost.EstimateMachineSeconds(e.plan.Jobs)
		totalWork += work * float64(max(1, e.plan.Rounds))
		remainingWork += work * float64(e.unfinishedCounts[id])
	}
	seconds := 1.0
	for _, spec := range running {
		cost, age := e.costs[spec.id], (elapsed - spec.began).Seconds()
		remainingWork -= cost.EstimateMachineSeconds(e.plan.Jobs) * min(maxRunningFraction, age/max(cost.Seconds, 0.001))
		seconds = max(seconds, cost.Seconds-age)
	}
	if e.plan.Duration > 0 {
		seconds = max(seconds, (e.plan.Duration - elapsed).Seconds())
	} else {
		seconds = max(seconds, remainingWork*(elapsed.Seconds()+priorSeconds)/(totalWork-remainingWork+priorSeconds))
	}
	return time.Duration(seconds * float64(time.Second))
}
