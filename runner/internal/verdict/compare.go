package verdict

import (
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// A spec is much slower when it exceeds both thresholds. Less than that is common between two runs of one binary.
const (
	slowerFactor  = 2
	slowerSeconds = 5
)

// Comparison is what changed between two reports.
type Comparison struct {
	// Regression ignores speed, which depends on the machine.
	Regression bool `json:"regression"`
	// Each changed spec is in one of these lists, which docs/reports.md defines.
	NewlyFailing []Change `json:"newlyFailing"`
	NoLongerRun  []Change `json:"noLongerRun"`
	Fixed        []Change `json:"fixed"`
	MuchSlower   []Change `json:"muchSlower"`
}

// Change is one spec in two reports. Its state is empty in a report that lacks it.
type Change struct {
	// ID is the id of the spec. The other fields are its state and duration in each report, and its new message.
	ID         string        `json:"id"`
	Old        outcome.State `json:"old"`
	New        outcome.State `json:"new"`
	OldSeconds float64       `json:"oldSeconds"`
	NewSeconds float64       `json:"newSeconds"`
	Message    string        `json:"message"`
}

// Compare finds what changed from one report to another.
func Compare(before, after *report.Report) Comparison {
	c := Comparison{NewlyFailing: []Change{}, NoLongerRun: []Change{}, Fixed: []Change{}, MuchSlower: []Change{}}
	remaining := map[string]report.Spec{}
	for _, spec := range before.Specs {
		remaining[spec.ID] = spec
	}
	for _, current := range after.Specs {
		c.addChange(current.ID, remaining[current.ID].Result, current.Result)
		delete(remaining, current.ID)
	}
	for _, previous := range before.Specs {
		if _, isRemoved := remaining[previous.ID]; isRemoved {
			c.addChange(previous.ID, previous.Result, outcome.Result{})
		}
	}
	c.Regression = len(c.NewlyFailing)+len(c.NoLongerRun) > 0
	return c
}

func (c *Comparison) addChange(id string, previous, current outcome.Result) {
	change := Change{ID: id, Old: previous.State, New: current.State, OldSeconds: previous.Seconds, NewSeconds: current.Seconds, Message: current.Message}
	switch {
	case current.State == outcome.Failed && previous.State != outcome.Failed, current.State == outcome.Known && previous.State == outcome.Passed:
		c.NewlyFailing = append(c.NewlyFailing, change)
	case !report.HasResult(previous.State):
	case !report.HasResult(current.State):
		c.NoLongerRun = append(c.NoLongerRun, change)
	case current.State != outcome.Passed:
	case previous.State != outcome.Passed:
		c.Fixed = append(c.Fixed, change)
	case current.Seconds >= previous.Seconds*slowerFactor && current.Seconds >= previous.Seconds+slowerSeconds:
		c.MuchSlower = append(c.MuchSlower, change)
	}
}
