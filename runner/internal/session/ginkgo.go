package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/process"
	"github.com/etcdconform/etcdconform/runner/internal/labels"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

// maxTextBytes is how much of the start, and of the end, of a message or of the output is kept.
const maxTextBytes = 8 << 10

// noopTestingT replaces *testing.T, since the result is read from the spec's report.
type noopTestingT struct{}

func (noopTestingT) Fail() {}

// RunSpec runs the spec with this id from Ginkgo's tree, tears down its clusters, and returns its result. Known
// defects are not applied yet.
func (s *Session) RunSpec(id string) outcome.Result {
	var report types.SpecReport
	ginkgo.ReportAfterEach(func(candidate ginkgo.SpecReport) {
		// Ginkgo also reports the specs that the filter excludes.
		if labels.Set(candidate.Labels()).Has(labels.ID + id) {
			report = candidate
		}
	})
	ginkgo.JustAfterEach(s.markEnd)
	s.configureGomega()
	suiteConfig, reporterConfig := types.NewDefaultSuiteConfig(), types.NewDefaultReporterConfig()
	suiteConfig.LabelFilter = labels.ID + id
	suiteConfig.Timeout = 1000 * time.Hour // The session has its own timeout.
	suiteConfig.GracePeriod = 3 * time.Second
	reporterConfig.Succinct, reporterConfig.SilenceSkips = true, true
	ginkgo.RunSpecs(noopTestingT{}, id, suiteConfig, reporterConfig, ginkgo.AroundNode(s.runNode))

	s.recordGinkgoFailure(report.State, report.Failure)
	for _, additional := range report.AdditionalFailures {
		s.recordGinkgoFailure(additional.State, additional.Failure)
	}
	s.tearDown()
	return s.buildResult(report)
}

// runNode cancels a node's context with the session's.
func (s *Session) runNode(ctx context.Context, body func(context.Context)) {
	// Cleanup nodes run after a cancellation too, and need a live context.
	if s.Context.Err() == nil {
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		defer context.AfterFunc(s.Context, func() { cancel(context.Cause(s.Context)) })()
	}
	body(ctx)
}

// recordGinkgoFailure records a failure that did not pass through Session.Fail: a panic, an interruption, or a
// direct call of Ginkgo's Fail.
func (s *Session) recordGinkgoFailure(state types.SpecState, failure types.Failure) {
	s.mu.Lock()
	recorded := slices.Contains(s.gomega.recordedMessages, failure.Message)
	s.mu.Unlock()
	finding := outcome.Finding{Kind: outcome.KindViolation, Code: outcome.CodeAssertion, Message: failure.Message, Location: failure.Location.String()}
	switch {
	case state == types.SpecStatePanicked:
		finding.Kind, finding.Code = outcome.KindInconclusive, ""
		finding.Message = fmt.Sprintf("%s: the spec panicked at %s: %s", framework.ErrCannotJudge, failure.Location, failure.ForwardedPanic)
	case state == types.SpecStateInterrupted:
		finding = outcome.Finding{Kind: outcome.KindInconclusive, Code: outcome.CodeInterrupted, Message: errInterrupted.Error()}
	case recorded || !state.Is(types.SpecStateFailureStates):
		return
	}
	s.addObservations([]outcome.Finding{finding}, failure.TimelineLocation.Time, state == types.SpecStateInterrupted)
}

func (s *Session) buildResult(report types.SpecReport) outcome.Result {
	disturbances := s.suspension.recordHeartbeat()
	if s.hasObservations() {
		disturbances = slices.Concat(disturbances, detectStarvation(report.RunTime))
	}
	for _, c := range s.Clusters() {
		if err := c.HostError(); err != nil {
			disturbances = append(disturbances, outcome.Disturbance{Cause: err})
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	result := s.result
	result.Output = truncateText(report.CapturedGinkgoWriterOutput)
	result.Findings = outcome.AttributeFindings(s.observations, disturbances)
	for i := range result.Findings {
		result.Findings[i].Message = truncateText(result.Findings[i].Message)
	}
	switch {
	case len(result.Findings) > 0:
		result.UpdateState()
		result.Message = truncateText(formatFindings(result.Findings))
	case report.State == types.SpecStatePassed:
		result.State = outcome.Passed
	case report.State == types.SpecStateSkipped && report.NumAttempts > 0:
		result.State, result.Message = outcome.Skipped, report.Failure.Message
		result.SkipReason = cmp.Or(result.SkipReason, outcome.SkipTarget) // Ginkgo's own Skip gives no reason.
	default:
		return outcome.NewError(fmt.Sprintf("Ginkgo did not run the spec: its state is %q", report.State))
	}
	if result.State == outcome.Passed || result.State == outcome.Skipped {
		result.Timeline = nil
	} else if step := findLastStep(report); step != "" {
		result.Message += "\nStep: " + step
	}
	return result
}

// formatFindings joins the messages, with the consequences last. It omits a consequence that quotes its cause.
func formatFindings(findings []outcome.Finding) string {
	var messages []string
	for _, finding := range findings {
		if finding.Kind != outcome.KindConsequence {
			messages = append(messages, finding.Message)
		}
	}
	for _, finding := range findings {
		quotes := func(message string) bool { return strings.Contains(finding.Message, message) }
		if finding.Kind == outcome.KindConsequence && !slices.ContainsFunc(messages, quotes) {
			messages = append(messages, "as a consequence: "+finding.Message)
		}
	}
	return strings.Join(messages, "\n")
}

func findLastStep(report types.SpecReport) string {
	for _, event := range slices.Backward(report.SpecEvents) {
		if event.SpecEventType == types.SpecEventByStart {
			return event.Message
		}
	}
	return ""
}

func truncateText(text string) string {
	output := process.Output{Limit: maxTextBytes}
	_, _ = output.Write([]byte(text))
	return strings.ToValidUTF8(output.String(), "\uFFFD")
}
