package kubernetes

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"

	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/apiserver"
)

// initialRevisionStore is for a test that uses resource version 1 for the state before its writes. A store that has
// been in use has compacted that revision.
type initialRevisionStore struct {
	storage.Interface
	resourceVersion string
}

func (s initialRevisionStore) Watch(ctx context.Context, key string, options storage.ListOptions) (watch.Interface, error) {
	if options.ResourceVersion == "1" {
		options.ResourceVersion = s.resourceVersion
	}
	return s.Interface.Watch(ctx, key, options)
}

// newRevisionCapInterceptor is for tests that expect an error to carry the revision of their own last write. Other
// clients of a shared store raise the revision, so it lowers the revision of reads and failed transactions to that
// of the last successful one. A revision that is too low stays wrong.
func newRevisionCapInterceptor() grpc.UnaryClientInterceptor {
	var lastWrite atomic.Int64
	return func(ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
		if err := invoke(ctx, method, request, response, conn, options...); err != nil {
			return err
		}
		var header *pb.ResponseHeader
		switch response := response.(type) {
		case *pb.RangeResponse:
			header = response.GetHeader()
		case *pb.TxnResponse:
			if header = response.GetHeader(); response.GetSucceeded() {
				lastWrite.Store(header.GetRevision())
			}
		}
		if limit := lastWrite.Load(); limit > 0 && header.GetRevision() > limit {
			header.Revision = limit
		}
		return nil
	}
}

// watchBarrierStore is for a test that sleeps 100 ms for its watches to start, and compacts without waiting for their
// events. Create waits until etcd has created each watch, and returns when each has received the new object's event.
// The store must use a client whose Watcher is a trackingWatcher.
type watchBarrierStore struct {
	storage.Interface
	mu      sync.Mutex
	watches []*watchState
}

// watchState is the state of the etcd watch behind one watch of the store.
type watchState struct {
	prefix          string
	created, closed atomic.Bool
	// revision is that of the last event, or the one before the start revision.
	revision atomic.Int64
}

type watchStateKey struct{}

func (s *watchBarrierStore) Watch(ctx context.Context, key string, options storage.ListOptions) (watch.Interface, error) {
	state := &watchState{prefix: key + "/"}
	s.mu.Lock()
	s.watches = append(s.watches, state)
	s.mu.Unlock()
	watcher, err := s.Interface.Watch(context.WithValue(ctx, watchStateKey{}, state), key, options)
	if err != nil {
		state.closed.Store(true)
	}
	return watcher, err
}

func (s *watchBarrierStore) Create(ctx context.Context, key string, object, stored runtime.Object, ttl uint64) error {
	s.waitForWatches(ctx, func(state *watchState) bool { return state.created.Load() })
	if err := s.Interface.Create(ctx, key, object, stored, ttl); err != nil {
		return err
	}
	revision := apiserver.GetRevision(stored.(*example.Pod))
	s.waitForWatches(ctx, func(state *watchState) bool {
		return !strings.HasPrefix(key, state.prefix) || state.revision.Load() >= revision
	})
	return nil
}

// waitForWatches stops tracking the watches that time out. The test reports their missing events.
func (s *watchBarrierStore) waitForWatches(ctx context.Context, isReady func(*watchState) bool) {
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	s.mu.Lock()
	watches := s.watches
	s.mu.Unlock()
	for _, state := range watches {
		if apiserver.WaitUntil(ctx, func() bool { return state.closed.Load() || isReady(state) }) != nil {
			state.closed.Store(true)
		}
	}
}

// trackingWatcher updates the watchState in the context of each watch.
type trackingWatcher struct{ clientv3.Watcher }

func (w trackingWatcher) Watch(ctx context.Context, key string, options ...clientv3.OpOption) clientv3.WatchChan {
	source := w.Watcher.Watch(ctx, key, options...) // It returns when etcd has created the watch.
	state := ctx.Value(watchStateKey{}).(*watchState)
	state.revision.Store(clientv3.OpGet(key, options...).Rev() - 1)
	state.created.Store(true)
	responses := make(chan clientv3.WatchResponse)
	go func() {
		defer close(responses)
		defer state.closed.Store(true)
		for response := range source {
			for _, event := range response.Events {
				state.revision.Store(event.Kv.ModRevision)
			}
			select {
			case responses <- response:
			case <-ctx.Done():
				return
			}
		}
	}()
	return responses
}
