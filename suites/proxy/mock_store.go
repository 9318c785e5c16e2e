package proxy

import (
	"context"
	"fmt"
	"slices"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework/settings"
)

// mockStore serves the Watch method for single keys. Like a member, it sends new events at once to a synced watcher.
// Unlike a member, it replays history only in syncWatchers, so a spec controls how long a watcher is behind.
type mockStore struct {
	mu sync.Mutex
	// events holds one put for each revision, from revision 1.
	events            []*mvccpb.Event
	compactedRevision int64
	watchers          []*mockWatcher
	nextID            int64
	// tokens holds the tokens of the stream that last created a watcher, by key.
	tokens map[string][]string
}

type mockWatcher struct {
	stream           grpc.ServerStream
	key              string
	id, nextRevision int64
	isSynced         bool
}

// startProxiedStore starts a gRPC proxy in front of a mockStore at revision 1.
func startProxiedStore(ctx context.Context, flags settings.Values) (*proxy, *mockStore) {
	GinkgoHelper()
	store := &mockStore{tokens: map[string][]string{}}
	store.putKey("initial")
	member := &mockMember{handlers: methodHandlers{pb.KV_Range_FullMethodName: answerRange, pb.Watch_Watch_FullMethodName: store.handleStream}}
	return member.startProxy(ctx, flags), store
}

func (s *mockStore) handleStream(stream grpc.ServerStream) error {
	for {
		request := &pb.WatchRequest{}
		if err := stream.RecvMsg(request); err != nil {
			return err
		}
		s.handleRequest(stream, request)
	}
}

func (s *mockStore) handleRequest(stream grpc.ServerStream, request *pb.WatchRequest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if creation := request.GetCreateRequest(); creation != nil {
		revision := int64(len(s.events))
		w := &mockWatcher{stream: stream, key: string(creation.Key), id: s.nextID, nextRevision: creation.StartRevision}
		if w.nextRevision == 0 {
			w.nextRevision = revision + 1
		}
		w.isSynced = w.nextRevision > revision
		s.watchers, s.nextID, s.tokens[w.key] = append(s.watchers, w), s.nextID+1, getTokens(stream)
		s.sendResponse(w, &pb.WatchResponse{Created: true})
	} else if cancellation := request.GetCancelRequest(); cancellation != nil {
		if index := slices.IndexFunc(s.watchers, func(w *mockWatcher) bool { return w.id == cancellation.WatchId }); index >= 0 {
			s.sendResponse(s.watchers[index], &pb.WatchResponse{Canceled: true})
			s.watchers = slices.Delete(s.watchers, index, index+1)
		}
	}
}

// sendResponse ignores the error of a closed stream, whose watchers no longer matter.
func (s *mockStore) sendResponse(w *mockWatcher, response *pb.WatchResponse) {
	response.Header, response.WatchId = &pb.ResponseHeader{ClusterId: 1, Revision: int64(len(s.events))}, w.id
	_ = w.stream.SendMsg(response)
}

func (s *mockStore) sendPendingEvents(w *mockWatcher) {
	var events []*mvccpb.Event
	for ; w.nextRevision <= int64(len(s.events)); w.nextRevision++ {
		if event := s.events[w.nextRevision-1]; string(event.Kv.Key) == w.key {
			events = append(events, event)
		}
	}
	if len(events) > 0 {
		s.sendResponse(w, &pb.WatchResponse{Events: events})
	}
}

// putKey returns the revision of the write, which is also the value.
func (s *mockStore) putKey(key string) int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	revision := int64(len(s.events)) + 1
	s.events = append(s.events, &mvccpb.Event{Kv: &mvccpb.KeyValue{Key: []byte(key), Value: fmt.Append(nil, revision), ModRevision: revision}})
	for _, w := range s.watchers {
		if w.isSynced {
			s.sendPendingEvents(w)
		}
	}
	return revision
}

// syncWatchers replays the history of each unsynced watcher for which isSelected returns true. It cancels one that is
// behind the compacted revision.
func (s *mockStore) syncWatchers(isSelected func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.watchers {
		switch {
		case w.isSynced || !isSelected():
		case w.nextRevision < s.compactedRevision:
			s.sendResponse(w, &pb.WatchResponse{Canceled: true, CompactRevision: s.compactedRevision})
		default:
			w.isSynced = true
			s.sendPendingEvents(w)
		}
	}
}

func selectAll() bool { return true }

func (s *mockStore) compactHistory(revision int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.compactedRevision = revision
}

func (s *mockStore) getWatchTokens(key string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tokens[key]
}
