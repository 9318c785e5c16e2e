// Package outcome defines what a run of one spec shows, and derives its state from typed findings. The command line
// and go test both classify results here.
package outcome

import "github.com/etcdconform/etcdconform/framework"

// State is the outcome of one spec.
type State string

// The states, as the report spells them.
const (
	Passed  State = "passed"
	Failed  State = "failed"
	Known   State = "known"
	Skipped State = "skipped"
	Error   State = "error"
)

// SkipReason says why a spec did not run.
type SkipReason string

// The skip reasons, as the report spells them.
const (
	// SkipVersion means that the subject's minor has no such feature, or that no newer minor exists.
	SkipVersion SkipReason = "version"
	// SkipTarget means that the kind of subject cannot do it, such as a running store or an image.
	SkipTarget SkipReason = "target"
	// SkipPlatform means that this machine cannot do it.
	SkipPlatform SkipReason = "platform"
)

// NoLongerShows is the prefix of the note on a spec that passed although a known defect is listed for it.
const NoLongerShows = "a known defect no longer shows: "

const notRunPrefix = "not run: "

// Result is what one run of one spec showed.
type Result struct {
	// State follows from Findings and SkipReason.
	State State `json:"state"`
	// Message says why State is not Passed.
	Message string `json:"message"`
	// SkipReason is set if State is Skipped.
	SkipReason SkipReason `json:"skipReason,omitempty"`
	// NotRun is set, with the state Error, if the run ended before the spec started.
	NotRun bool `json:"notRun,omitzero"`
	// Findings lists everything that went wrong, in order of occurrence.
	Findings []Finding `json:"findings,omitempty"`
	// Seconds is the elapsed time.
	Seconds float64 `json:"seconds"`
	// CPUSeconds is the CPU time of the spec's process and its children.
	CPUSeconds float64 `json:"cpuSeconds,omitzero"`
	// Output is what the spec printed, such as a chaos plan, truncated to a bounded size.
	Output string `json:"output,omitempty"`
	// Notes are facts to show in any state.
	Notes []string `json:"notes,omitempty"`
	// Overrides names the user's settings that the spec had to change.
	Overrides []string `json:"overrides,omitempty"`
	// Timeline lists the events of the spec's clusters, if the spec neither passed nor was skipped.
	Timeline []framework.Event `json:"timeline,omitempty"`
}

// NewError returns the result of a spec that could not be evaluated.
func NewError(message string) Result {
	return Result{State: Error, Message: message, Findings: []Finding{{Kind: KindInconclusive, Message: message}}}
}

// NewSkip returns the result of a spec that does not apply.
func NewSkip(reason SkipReason, message string) Result {
	return Result{State: Skipped, SkipReason: reason, Message: message}
}

// NewNotRun returns the result of a spec that never started.
func NewNotRun(cause string) Result {
	return Result{State: Error, NotRun: true, Message: notRunPrefix + cause}
}

// CompletedCPUSeconds is CPUSeconds if the spec passed. Otherwise it is 0, since the spec may have ended early.
func (r Result) CompletedCPUSeconds() float64 {
	if r.State != Passed {
		return 0
	}
	return r.CPUSeconds
}
