// Package session holds the state of the one spec that a spec's process runs. Packages env and spec are its public
// interface.
package session

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/transcript"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/labels"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

// maxTimelineEvents bounds the timeline of a long spec. The last events are the ones that explain a failure.
const maxTimelineEvents = 2000

// Session is the state of the running spec.
type Session struct {
	// Job is the input of the spec.
	Job job.Job
	// Labels are the spec's labels.
	Labels labels.Set
	// Context ends when the spec times out, is interrupted, or a member exits unexpectedly.
	Context context.Context
	// KeepsClusters leaves the clusters running if the spec has a finding. The caller must then call Close. By
	// default they close with the spec.
	KeepsClusters bool

	cancel       context.CancelCauseFunc
	timeoutTimer *time.Timer
	suspension   *suspensionDetector

	mu           sync.Mutex
	clusters     []*framework.Cluster
	releaseFuncs []func() error
	observations []outcome.Observation
	result       outcome.Result
	gomega       gomegaState
	hasEnded     bool
}

var current *Session

// Current returns the session of this process.
func Current() *Session {
	if current == nil {
		panic("packages env and spec work only inside a spec that runner.RunMain or runner.RunSuite runs")
	}
	return current
}

// Start creates the session of this process and starts the spec's timeout. The end of ctx interrupts the spec.
func Start(ctx context.Context, j job.Job, specLabels labels.Set) *Session {
	s := &Session{Job: j, Labels: specLabels, suspension: startSuspensionDetector()}
	s.Context, s.cancel = context.WithCancelCause(context.Background())
	timeout := specLabels.ComputeTimeout(j)
	s.timeoutTimer = time.AfterFunc(timeout, func() {
		s.cancelWithCode(outcome.CodeTimeout, fmt.Errorf("the spec did not finish within %s", timeout))
	})
	context.AfterFunc(ctx, func() { s.cancelWithCode(outcome.CodeInterrupted, errInterrupted) })
	startTranscript(j)
	current = s
	return s
}

var errInterrupted = fmt.Errorf("%w: interrupted", framework.ErrCannotJudge)

// CancelWithCause records cause as a finding and cancels the spec's context.
func (s *Session) CancelWithCause(cause error) { s.cancelWithCode("", cause) }

// cancelWithCode is CancelWithCause. If code is not empty, it replaces the code of the findings.
func (s *Session) cancelWithCode(code string, cause error) {
	findings := outcome.ListFindings(cause)
	for i := range findings {
		if code != "" {
			findings[i].Code = code
		}
	}
	s.addObservations(findings, time.Now(), true)
	s.cancel(cause)
}

// RecordFindings records findings at a source location, and lets the spec continue.
func (s *Session) RecordFindings(findings []outcome.Finding, location string) {
	s.recordMemberExits() // An exit must precede the failures that it causes.
	for i := range findings {
		findings[i].Location = location
	}
	s.addObservations(findings, time.Now(), false)
}

func (s *Session) addObservations(findings []outcome.Finding, at time.Time, cancelsSpec bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// What follows the end of the spec is cleanup, which explains no earlier finding.
	if !s.hasEnded || len(s.observations) == 0 {
		transcript.Mark("the spec recorded a finding")
	}
	for _, finding := range findings {
		s.observations = append(s.observations, outcome.Observation{Finding: finding, Time: at, CancelsSpec: cancelsSpec})
	}
}

// AddCluster makes the session close c when the spec ends, and cancel the spec if a member exits unexpectedly.
func (s *Session) AddCluster(c *framework.Cluster) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.clusters = append(s.clusters, c)
	go func() {
		<-c.Failed()
		s.recordMemberExits()
	}()
}

// Clusters returns the clusters that the spec created.
func (s *Session) Clusters() []*framework.Cluster {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.clusters)
}

func (s *Session) recordMemberExits() {
	for _, c := range s.Clusters() {
		if err := c.Err(); err != nil {
			s.cancelWithCode(outcome.CodeMemberExit, err)
		}
	}
}

// DeferUntilClustersClosed makes the session call release after it has closed the spec's clusters.
func (s *Session) DeferUntilClustersClosed(release func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.releaseFuncs = append(s.releaseFuncs, release)
}

// AddNote adds a note to the result, once.
func (s *Session) AddNote(note string) { s.appendUnique(&s.result.Notes, note) }

// AddOverrides records names of the user's settings that the spec changed.
func (s *Session) AddOverrides(names ...string) { s.appendUnique(&s.result.Overrides, names...) }

func (s *Session) appendUnique(list *[]string, entries ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range entries {
		if !slices.Contains(*list, entry) {
			*list = append(*list, entry)
		}
	}
}

// AddEvent appends an event to the timeline, unless it is a kill by the teardown.
func (s *Session) AddEvent(event framework.Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hasEnded && event.Kind == "kill" {
		return
	}
	s.result.Timeline = append(s.result.Timeline[max(0, len(s.result.Timeline)+1-maxTimelineEvents):], event)
}

// SetSkipReason records the reason of the Ginkgo Skip that follows.
func (s *Session) SetSkipReason(reason outcome.SkipReason) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.result.SkipReason = reason
}
