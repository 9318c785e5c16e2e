package watch

import (
	"errors"
	"fmt"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework/history"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

var impactDescriptions = map[history.Guarantee]string{
	history.WatchProgress: "\nProgress tells a client that it has every event up to that revision. One that resumes from it loses " +
		"these events, and Kubernetes' watch cache serves a stale list as a consistent one.",
	history.WatchProgressMonotonic: "\nA client that resumes from this progress is sent events that it has seen, or did not ask for.",
	history.WatchReliable:          "\nThe client was told of no gap, so its view of the keys stays wrong.",
}

// validateRecord compares the responses so far with the model. Any violation but a known defect's ends the spec.
func (w *watcher) validateRecord() {
	GinkgoHelper()
	f := w.stream.fixture
	if f.Cluster == nil && w.record.CompactRevision > f.compactRevision && w.record.StartRevision > 0 {
		if _, err := f.kv.Get(f.ctx, f.Prefix+"absent", clientv3.WithRev(w.record.StartRevision)); errors.Is(err, rpctypes.ErrCompacted) {
			env.AbortAsInconclusive(fmt.Sprintf("someone else compacted the store at revision %d, past the start of %s", w.record.CompactRevision, w))
		}
	}
	var failures []*history.Violation
	for _, violation := range history.CheckWatch(w.record, w.listExpectedEvents(), f.compactRevision) {
		switch {
		case violation.Guarantee == history.WatchFirstPrevious:
			w.countMissingPrevious(violation)
		case violation.Guarantee == history.WatchProgress && w.mayGetStaleProgress && w.lastEventRevision >= violation.Revision:
			w.staleProgressOnce.Do(func() { env.RecordFinding(NewViolation(staleProgressCode, appendImpact(violation))) })
		default:
			failures = append(failures, violation)
		}
	}
	for i, violation := range failures {
		if i == len(failures)-1 {
			FailWithCode(violation.Code(), "%w", appendImpact(violation))
		}
		env.RecordFinding(NewViolation(violation.Code(), appendImpact(violation)))
	}
}

func appendImpact(violation *history.Violation) error {
	return fmt.Errorf("%w%s", violation, impactDescriptions[violation.Guarantee])
}

// countMissingPrevious counts w as an occurrence of history.WatchFirstPrevious. On the first occurrence it repeats the
// request until the spec has enough trials for a rate, and schedules the finding for the end of the spec.
func (w *watcher) countMissingPrevious(violation *history.Violation) {
	GinkgoHelper()
	f := w.stream.fixture
	if slices.Contains(f.missingPreviousWatchers, w) {
		return
	}
	if f.missingPreviousWatchers = append(f.missingPreviousWatchers, w); len(f.missingPreviousWatchers) > 1 {
		return
	}
	DeferCleanup(func() {
		occurrences := len(f.missingPreviousWatchers)
		if 2*occurrences > f.previousWatchCount {
			violation.Guarantee = history.WatchPrevious // This is the store's usual behaviour, not a race.
		}
		env.RecordFinding(NewRaceViolation(violation.Code(), occurrences, f.previousWatchCount, violation))
	})
	// The spec may have closed w's stream, and stopped its member.
	stream, request := f.openStream(), w.request
	defer stream.cancel()
	request.startRevision, request.id, request.periodic = w.record.StartRevision, 0, false
	for f.previousWatchCount < history.MinWatchTrials {
		stream.requestCancellableWatch(request)
	}
	stream.awaitExpectedEvents()
}
