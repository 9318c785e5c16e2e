package report

import (
	"fmt"
	"strings"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

// Verdict is the outcome of a whole run.
type Verdict string

// The verdicts.
const (
	Pass       Verdict = "pass"
	Fail       Verdict = "fail"
	Incomplete Verdict = "incomplete"
)

// Counts is the number of specs in each state.
type Counts struct {
	// There is one field for each outcome.State.
	Passed  int `json:"passed"`
	Failed  int `json:"failed"`
	Known   int `json:"known"`
	Skipped int `json:"skipped"`
	Error   int `json:"error"`
}

// Add counts one spec. A state that it does not know is an error, never a pass.
func (c *Counts) Add(state outcome.State) {
	switch state {
	case outcome.Passed:
		c.Passed++
	case outcome.Failed:
		c.Failed++
	case outcome.Known:
		c.Known++
	case outcome.Skipped:
		c.Skipped++
	default:
		c.Error++
	}
}

// Total is the number of specs counted.
func (c Counts) Total() int { return c.Passed + c.Failed + c.Known + c.Skipped + c.Error }

// String names the passes, and each other state that occurred.
func (c Counts) String() string {
	parts := []string{fmt.Sprintf("%d passed", c.Passed)}
	appendCount := func(n int, word string) {
		if n > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n, word))
		}
	}
	appendCount(c.Failed, "failed")
	appendCount(c.Error, "errored")
	appendCount(c.Known, "known")
	appendCount(c.Skipped, "skipped")
	return strings.Join(parts, ", ")
}
