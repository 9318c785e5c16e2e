package verdict

import (
	"testing"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

func TestCompareOnEveryPairOfStates(t *testing.T) {
	states := []outcome.State{outcome.Passed, outcome.Known, outcome.Failed, outcome.Error, outcome.Skipped, ""}
	// A row is the old state and a column the new. F is newly failing, N no longer run, and X fixed.
	table := []string{
		".FFNNN",
		"X.FNNN",
		"X..NNN",
		"..F...",
		"..F...",
		"..F...",
	}
	newReportWithState := func(state outcome.State) *report.Report {
		if state == "" {
			return newReport()
		}
		return newReport(state)
	}
	for i, was := range states {
		for j, now := range states {
			c, expected := Compare(newReportWithState(was), newReportWithState(now)), table[i][j]
			NewWithT(t).Expect([]bool{len(c.NewlyFailing) == 1, len(c.NoLongerRun) == 1, len(c.Fixed) == 1, c.Regression}).
				To(Equal([]bool{expected == 'F', expected == 'N', expected == 'X', expected == 'F' || expected == 'N'}), "%q to %q", was, now)
		}
	}
}

func TestMuchSlowerIsShownButIsNoRegression(t *testing.T) {
	g := NewWithT(t)
	before, after := newReport(outcome.Passed, outcome.Passed, outcome.Passed), newReport(outcome.Passed, outcome.Passed, outcome.Passed)
	for i, seconds := range [][2]float64{{0.1, 3}, {30, 40}, {4, 12}} {
		before.Specs[i].Seconds, after.Specs[i].Seconds = seconds[0], seconds[1]
	}
	c := Compare(before, after)
	g.Expect(c.MuchSlower).To(HaveExactElements(HaveField("ID", "a.2")))
	g.Expect(c.Regression).To(BeFalse())
}
