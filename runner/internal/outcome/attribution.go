package outcome

import (
	"fmt"
	"slices"
	"time"
)

// Observation is a finding with the circumstances in which the spec's process recorded it.
type Observation struct {
	Finding
	// Time is when the finding was recorded.
	Time time.Time
	// CancelsSpec is set if the finding cancelled the spec's context.
	CancelsSpec bool
}

// Disturbance is a condition of the machine under which a correct etcd can fail an assertion.
type Disturbance struct {
	// Since is when the condition began. The zero time covers the whole spec.
	Since time.Time
	// OnlyTimeouts limits the disturbance to the findings of an expired wait or spec timeout.
	OnlyTimeouts bool
	// Cause describes the condition.
	Cause error
}

// detectionDelay is how much earlier than a signal or a member's exit its effects can be recorded. A client sees
// the closed connection before the harness has reaped the process.
const detectionDelay = time.Second

// AttributeFindings orders the observations by time, and reclassifies the violations that etcd did not cause: those
// that resulted from the spec's cancellation, and those that followed a disturbance. It removes duplicates.
func AttributeFindings(observations []Observation, disturbances []Disturbance) []Finding {
	observations = slices.Clone(observations)
	slices.SortStableFunc(observations, func(a, b Observation) int { return a.Time.Compare(b.Time) })
	for _, cause := range observations {
		if cause.CancelsSpec {
			markConsequences(observations, cause)
		}
	}
	var findings []Finding
	seen := map[Finding]bool{}
	for _, observation := range observations {
		index := slices.IndexFunc(disturbances, func(d Disturbance) bool {
			return observation.Time.After(d.Since) && (!d.OnlyTimeouts || observation.waitExpired || observation.Code == CodeTimeout)
		})
		// No delay and no shortage of resources excuses a crash that does not name it.
		if index >= 0 && observation.Kind == KindViolation && observation.Code != CodeMemberExit {
			observation.Kind = KindInconclusive
			observation.Message = fmt.Sprintf("%v, and then: %s", disturbances[index].Cause, observation.Message)
		}
		if !seen[observation.Finding] {
			seen[observation.Finding] = true
			findings = append(findings, observation.Finding)
		}
	}
	return findings
}

func markConsequences(observations []Observation, cause Observation) {
	since := cause.Time
	isInterruption := cause.Code == CodeInterrupted
	if isInterruption || cause.Code == CodeMemberExit && cause.Kind == KindInconclusive {
		since = since.Add(-detectionDelay)
	}
	for i := range observations {
		effect := &observations[i]
		// A signal that is sent to all processes ends the members too.
		followsFromCause := isInterruption || effect.Code == CodeAssertion && !effect.CancelsSpec
		if effect.Kind != KindViolation || effect.Time.Before(since) || !followsFromCause {
			continue
		}
		effect.Kind = KindConsequence
		if cause.Kind == KindUnsupported {
			return // A skip can end in a pass, so it excuses only the assertion that it interrupted.
		}
	}
}
