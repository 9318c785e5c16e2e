package watch

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
)

// watchStream is one raw gRPC watch stream. It is read only while the spec waits on it, and is otherwise stalled.
type watchStream struct {
	fixture  *watchFixture
	member   string
	conn     *grpc.ClientConn
	client   pb.Watch_WatchClient
	cancel   context.CancelFunc
	received chan receivedMessage

	watchers []*watcher
	// creationCount counts the creation responses, which arrive in the order of the requests.
	creationCount int
	byID          map[int64]*watcher
	// eventResponseCount counts the responses with events.
	eventResponseCount int
	progressRequested  bool
	// observeResponse, if not nil, is called with each response.
	observeResponse func(*pb.WatchResponse)
	// mayEnd says that the spec expects the stream to end, with err.
	mayEnd bool
	err    error
}

type receivedMessage struct {
	response *pb.WatchResponse
	err      error
}

func (f *watchFixture) openStreamOnConn(ctx context.Context, conn *grpc.ClientConn, member string) *watchStream {
	GinkgoHelper()
	ctx, cancel := context.WithCancel(ctx)
	stream := &watchStream{fixture: f, member: member, conn: conn, cancel: cancel, received: make(chan receivedMessage), byID: map[int64]*watcher{}}
	var err error
	stream.client, err = pb.NewWatchClient(conn).Watch(ctx, grpc.WaitForReady(true))
	Expect(err).To(Succeed(), "opening a watch stream to %s", member)
	go func() {
		for next := (receivedMessage{}); next.err == nil; {
			next.response, next.err = stream.client.Recv()
			select {
			case stream.received <- next:
			case <-ctx.Done():
				return
			}
		}
	}()
	return stream
}

// sendRequest ignores the error of Send, because the next Recv returns its cause.
func (stream *watchStream) sendRequest(message *pb.WatchRequest) { _ = stream.client.Send(message) }

// requestWatch sends a request to create a watch, and does not wait for the response.
func (stream *watchStream) requestWatch(r watchRequest) *watcher {
	w := &watcher{request: r, stream: stream, followsProgressRequest: stream.progressRequested}
	if r.previous {
		stream.fixture.previousWatchCount++
	}
	w.record.Member, w.record.StartRevision = fmt.Sprintf("%s at %s", r, stream.member), r.startRevision
	if r.startRevision == 0 {
		w.record.StartRevision = stream.fixture.getNextRevision()
	}
	stream.watchers = append(stream.watchers, w)
	stream.sendRequest(r.encodeMessage(stream.fixture.Prefix))
	return w
}

// createWatch creates a watch, which must be accepted.
func (stream *watchStream) createWatch(r watchRequest) *watcher {
	GinkgoHelper()
	w := stream.requestWatch(r)
	stream.awaitCreations()
	return w
}

func (stream *watchStream) awaitCreations() {
	GinkgoHelper()
	stream.readUntil("the creation of a watch to be answered", func() bool { return stream.creationCount == len(stream.watchers) })
}

// requestCancellableWatch is requestWatch for a watch that the store may reject or cancel.
func (stream *watchStream) requestCancellableWatch(r watchRequest) *watcher {
	w := stream.requestWatch(r)
	w.mayEnd = true
	return w
}

func (stream *watchStream) requestCancel(id int64) {
	if w := stream.byID[id]; w != nil {
		w.mayEnd = true
	}
	stream.sendRequest(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: id}}})
}

func (stream *watchStream) requestProgress() {
	stream.progressRequested = true
	stream.sendRequest(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
}

// readUntil reads until done returns true. goal completes the sentence "waiting for …".
func (stream *watchStream) readUntil(goal string, done func() bool) {
	GinkgoHelper()
	if !stream.readWithTimeout(stream.fixture.timeout, done) {
		stream.failSpec("gave up after %s of waiting for %s", stream.fixture.timeout, goal)
	}
}

// awaitEnd reads until the stream ends, and returns its error.
func (stream *watchStream) awaitEnd() error {
	GinkgoHelper()
	stream.mayEnd = true
	stream.readUntil("the stream to end", func() bool { return stream.err != nil })
	stream.validateWatchers()
	return stream.err
}

func (stream *watchStream) readWithTimeout(limit time.Duration, done func() bool) bool {
	GinkgoHelper()
	timeout := time.After(limit)
	for !done() {
		select {
		case next := <-stream.received:
			if stream.err = next.err; stream.err == nil {
				stream.dispatchResponse(next.response)
			} else if !stream.mayEnd {
				stream.failSpec("the stream ended: %v", stream.err)
			}
		case <-timeout:
			return false
		case <-stream.fixture.ctx.Done():
			Fail(context.Cause(stream.fixture.ctx).Error())
		}
	}
	return true
}

func (stream *watchStream) dispatchResponse(response *pb.WatchResponse) {
	if stream.observeResponse != nil {
		stream.observeResponse(response)
	}
	w := stream.byID[response.WatchId]
	switch {
	case response.Created:
		stream.handleCreation(response)
	case response.Canceled || response.CompactRevision != 0:
		// The API allows a repeated cancellation, and one for an unused id.
		if w != nil && w.isActive() {
			w.handleCancellation(response)
		}
	case response.WatchId == clientv3.InvalidWatchID && len(response.Events) == 0:
		for _, w := range stream.byID {
			if w.isActive() {
				w.handleResponse(response)
			}
		}
	case w == nil:
		stream.failSpec("%d events came for watch id %d, which no response had announced", len(response.Events), response.WatchId)
	case !w.isActive():
		stream.failSpec("%s was cancelled, and then sent %d events at revision %d", w, len(response.Events), response.Header.GetRevision())
	default:
		w.handleResponse(response)
	}
}

func (stream *watchStream) handleCreation(response *pb.WatchResponse) {
	if stream.creationCount == len(stream.watchers) {
		stream.failSpec("watch id %d was announced, though no creation was outstanding", response.WatchId)
	}
	w := stream.watchers[stream.creationCount]
	stream.creationCount++
	w.creation, w.record.CreationRevision = response, response.Header.GetRevision()
	if response.Canceled {
		w.handleCancellation(response)
		return
	}
	if holder := stream.byID[response.WatchId]; holder != nil && holder.isActive() {
		stream.failSpec("%s was given id %d, which %s holds", w, response.WatchId, holder)
	}
	stream.byID[response.WatchId] = w
}

// failSpec validates the watchers first, because a violation explains more than the timeout that it caused.
func (stream *watchStream) failSpec(format string, args ...any) {
	GinkgoHelper()
	if !stream.fixture.isWriting {
		stream.validateWatchers()
	}
	Fail(fmt.Sprintf("On a watch stream to %s, ", stream.member) + fmt.Sprintf(format, args...))
}

func (stream *watchStream) validateWatchers() {
	GinkgoHelper()
	for _, w := range stream.watchers {
		w.validateRecord()
	}
}

// awaitExpectedEvents waits until each active watcher has its last expected event, and validates every watcher.
func (stream *watchStream) awaitExpectedEvents() {
	GinkgoHelper()
	stream.awaitCreations()
	for _, w := range stream.watchers {
		if expected := w.listExpectedEvents(); len(expected) > 0 {
			w.awaitEvent(expected[len(expected)-1].KV.Modified)
		}
	}
	stream.validateWatchers()
}

// validateAfterMarker writes a marker key and calls awaitExpectedEvents. Any unexpected event arrives before the marker.
func (stream *watchStream) validateAfterMarker() {
	GinkgoHelper()
	marker := fmt.Sprint("marker/", stream.fixture.sequenceNumber.Add(1))
	w := stream.createWatch(watchRequest{key: marker})
	stream.fixture.putKeys(marker)
	stream.awaitExpectedEvents()
	w.cancelWatch()
}
