package watch

import (
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
)

const (
	// A store may ignore a progress request while a watcher catches up, so clients repeat it.
	progressRequestInterval = 20 * time.Millisecond
	// Progress counts as never answered only after progressTimeout, and after the member has served minReplayCount
	// consecutive replays while the stream received no event. A timeout alone could be caused by a slow machine.
	progressTimeout = 5 * time.Second
	minReplayCount  = 20
)

// awaitProgress requests progress until every active watcher has been notified of revision or a later one.
func (stream *watchStream) awaitProgress(revision int64) {
	GinkgoHelper()
	isNotified := func() bool {
		return !slices.ContainsFunc(stream.watchers, func(w *watcher) bool { return w.isActive() && w.progress < revision })
	}
	startTime, deliveries, replays := time.Now(), stream.eventResponseCount, 0
	for requests := 1; ; requests++ {
		if stream.requestProgress(); stream.readWithTimeout(progressRequestInterval, isNotified) {
			return
		}
		waited := time.Since(startTime)
		if stream.eventResponseCount != deliveries {
			deliveries, replays = stream.eventResponseCount, 0
		} else if waited > progressTimeout/2 {
			stream.checkResponsive()
			replays++
		}
		if !isNotified() && (waited > stream.fixture.timeout || waited > progressTimeout && replays > minReplayCount) {
			stream.failSpec("progress was never answered: %d requests in %s brought none up to revision %d. Meanwhile the member "+
				"answered other requests on this stream, and replayed history to a new watch, %d times.\n"+
				"A client cannot learn that a quiet watch is up to date, so Kubernetes' consistent lists from its watch cache time out.",
				requests, waited.Round(100*time.Millisecond), revision, replays)
		}
	}
}

// checkResponsive causes no event on the stream itself, because an event can unblock a stuck progress request.
func (stream *watchStream) checkResponsive() {
	GinkgoHelper()
	stream.createWatch(watchRequest{key: "untouched"}).cancelWatch()
	stream.awaitReplay()
}

// awaitReplay makes the stream's member replay the last write on another stream. etcd serves all unsynced watchers
// in one pass, so that pass has included those of this stream.
func (stream *watchStream) awaitReplay() {
	GinkgoHelper()
	f := stream.fixture
	other, last := f.openStreamOnConn(f.ctx, stream.conn, stream.member), f.getLastRevision()
	defer other.cancel()
	other.createWatch(watchRequest{startRevision: last}).awaitEvent(last)
}
