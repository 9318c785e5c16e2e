package watch

import (
	"fmt"
	"slices"
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework/history"
)

// watcher is one watch on a stream, with the responses that it has received.
type watcher struct {
	request watchRequest
	stream  *watchStream
	record  history.Watch
	// creation and cancellation are nil until those responses arrive.
	creation, cancellation *pb.WatchResponse
	// mayEnd says that the spec expects a rejection or a cancellation.
	mayEnd bool
	// followsProgressRequest says that progress was requested on the stream before this watch was.
	followsProgressRequest bool
	// mayGetStaleProgress says that the spec provokes the known defect staleProgressCode on this watcher.
	mayGetStaleProgress bool
	staleProgressOnce   sync.Once
	// lastEventRevision and progress are the highest revisions of an event and of a progress notification.
	lastEventRevision, progress int64
	// progressCount counts progress notifications.
	progressCount int
	// pendingEvents holds the events of a fragmented response until its last fragment arrives.
	pendingEvents []history.Event
	// fragmentSizes lists the bytes of each response that was marked as a fragment.
	fragmentSizes []int
}

func (w *watcher) String() string {
	return fmt.Sprintf("the watch on %s from revision %d", w.request, w.record.StartRevision)
}

func (w *watcher) id() int64 { return w.creation.GetWatchId() }

func (w *watcher) isActive() bool { return w.cancellation == nil }

func (w *watcher) listExpectedEvents() []history.Event {
	return w.stream.fixture.listExpectedEvents(w.request, w.record.StartRevision)
}

func (w *watcher) handleResponse(message *pb.WatchResponse) {
	response := history.DecodeWatchResponse(message)
	if len(response.Events) == 0 {
		w.handleProgress(response)
		return
	}
	w.stream.eventResponseCount++
	if header, last := message.Header.GetRevision(), response.Events[len(response.Events)-1].KV.Modified; header < last {
		w.stream.failSpec("%s was sent an event of revision %d under a header of revision %d", w, last, header)
	}
	w.pendingEvents = append(w.pendingEvents, w.normalizeEvents(response.Events)...)
	if message.Fragment {
		if !w.request.fragments {
			w.stream.failSpec("%s was sent a fragment, which it had not asked for", w)
		}
		w.fragmentSizes = append(w.fragmentSizes, proto.Size(message))
		return
	}
	if response.Events, w.pendingEvents = w.pendingEvents, nil; len(response.Events) > 0 {
		w.lastEventRevision = max(w.lastEventRevision, response.Events[len(response.Events)-1].KV.Modified)
		w.record.Responses = append(w.record.Responses, response)
	}
}

func (w *watcher) handleProgress(response history.WatchResponse) {
	// A watch without a start revision may receive the response to an earlier progress request.
	if w.followsProgressRequest && w.request.startRevision == 0 && response.Progress < w.record.StartRevision-1 && len(w.record.Responses) == 0 {
		return
	}
	w.progressCount++
	w.progress = max(w.progress, response.Progress)
	w.record.Responses = append(w.record.Responses, response)
}

// normalizeEvents converts events to the model's form. For an unbounded range, it drops other clients' keys.
func (w *watcher) normalizeEvents(events []history.Event) []history.Event {
	f := w.stream.fixture
	if w.request.end == unbounded {
		events = slices.DeleteFunc(events, func(e history.Event) bool { return !strings.HasPrefix(e.KV.Key, f.Prefix) })
	}
	for i := range events {
		if f.ignoreUnrequestedPrevious && !w.request.previous {
			events[i].Previous = history.KV{}
		}
		for _, kv := range []*history.KV{&events[i].KV, &events[i].Previous} {
			kv.Key = strings.TrimPrefix(kv.Key, f.Prefix)
			*kv = f.normalizeKV(*kv)
		}
	}
	return events
}

func (w *watcher) handleCancellation(response *pb.WatchResponse) {
	w.cancellation = response
	// Older releases cancel a watch from a negative revision with the compaction revision -1.
	w.record.CompactRevision = max(response.CompactRevision, 0)
	if !w.mayEnd {
		w.stream.failSpec("%s was cancelled unasked, with compaction revision %d and the reason %q", w, response.CompactRevision, response.CancelReason)
	}
}

// awaitEvent reads until the watcher has an event of this revision or a later one, or has been cancelled.
func (w *watcher) awaitEvent(revision int64) {
	GinkgoHelper()
	stream := w.stream
	if !stream.readWithTimeout(stream.fixture.timeout, func() bool { return w.lastEventRevision >= revision || !w.isActive() }) {
		stream.failSpec("%s was not sent the event of revision %d within %s; its last event has revision %d", w, revision, stream.fixture.timeout, w.lastEventRevision)
	}
}

// awaitCancellation reads until the watcher has been rejected or cancelled, and returns that response.
func (w *watcher) awaitCancellation() *pb.WatchResponse {
	GinkgoHelper()
	w.stream.readUntil(w.String()+" to be cancelled", func() bool { return !w.isActive() })
	return w.cancellation
}

func (w *watcher) cancelWatch() {
	GinkgoHelper()
	w.stream.requestCancel(w.id())
	w.awaitCancellation()
}

// expectRejected asserts that the creation response, which must have arrived, is a rejection with a reason.
func (w *watcher) expectRejected() {
	GinkgoHelper()
	Expect(w.creation.Canceled).To(BeTrue(), "%s should have been refused, but was given id %d", w, w.id())
	Expect(w.creation.CancelReason).NotTo(BeEmpty(), "the reason for refusing %s", w)
}

// expectCompacted asserts that the watcher is cancelled with the revision of the fixture's last compaction.
func (w *watcher) expectCompacted() {
	GinkgoHelper()
	w.mayEnd = true
	w.stream.validateAfterMarker()
	Expect(w.awaitCancellation().CompactRevision).To(Equal(w.stream.fixture.compactRevision), "the compaction revision that ended %s", w)
}

// listEvents returns the delivered events in order.
func (w *watcher) listEvents() (events []history.Event) {
	for _, response := range w.record.Responses {
		events = append(events, response.Events...)
	}
	return events
}
