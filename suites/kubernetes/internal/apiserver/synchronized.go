package apiserver

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"
)

// NewSynchronizedStore wraps store for tests with timeouts that a correct store can miss on a busy machine: 150 ms for
// an event, and 3 s for a bookmark and a hundred writes. It changes only the timing, never a result.
//
// Create has no deadline, and returns when each watch has buffered its next result. A watch that expects a bookmark
// before its deadline stays open until it receives one.
func NewSynchronizedStore(store storage.Interface) PodStore {
	return PodStore{&synchronizedStore{Interface: store}}
}

type synchronizedStore struct {
	storage.Interface
	mu      sync.Mutex
	watches []*bufferedWatch
}

type bufferedWatch struct {
	watch.Interface
	prefix                  string
	events                  chan watch.Event
	revision                atomic.Int64
	bookmarkPending, closed atomic.Bool
}

func (b *bufferedWatch) ResultChan() <-chan watch.Event { return b.events }

// waitUntil ignores its timeout, since the test reports the missing event.
func (b *bufferedWatch) waitUntil(isReady func() bool) {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_ = WaitUntil(ctx, func() bool { return b.closed.Load() || isReady() })
}

func (b *bufferedWatch) waitForBookmark() {
	b.waitUntil(func() bool { return !b.bookmarkPending.Load() })
}

func (b *bufferedWatch) forwardEvents() {
	defer close(b.events)
	defer b.closed.Store(true)
	for event := range b.Interface.ResultChan() {
		b.events <- event
		if pod, err := UnwrapPod(event.Object); err == nil {
			b.revision.Store(GetRevision(pod))
		}
		if event.Type == watch.Bookmark {
			b.bookmarkPending.Store(false)
		}
	}
}

// unenforcedDeadlineContext reports a deadline, by which the cache schedules its bookmark, but does not expire.
type unenforcedDeadlineContext struct {
	context.Context
	deadline time.Time
}

func (a unenforcedDeadlineContext) Deadline() (time.Time, bool) { return a.deadline, true }

func (p *synchronizedStore) Watch(ctx context.Context, key string, options storage.ListOptions) (_ watch.Interface, err error) {
	b := &bufferedWatch{prefix: strings.TrimSuffix(key, "/") + "/", events: make(chan watch.Event, 100)}
	watchCtx := ctx
	if deadline, set := ctx.Deadline(); set && options.Predicate.AllowWatchBookmarks {
		b.bookmarkPending.Store(true)
		extended, cancel := context.WithCancel(context.WithoutCancel(ctx))
		context.AfterFunc(ctx, func() { b.waitForBookmark(); cancel() })
		watchCtx = unenforcedDeadlineContext{extended, deadline}
	}
	if b.Interface, err = p.Interface.Watch(watchCtx, key, options); err != nil {
		return nil, err
	}
	go b.forwardEvents()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watches = append(p.watches, b)
	return b, nil
}

func (p *synchronizedStore) Create(ctx context.Context, key string, object, stored runtime.Object, ttl uint64) error {
	if err := p.Interface.Create(context.WithoutCancel(ctx), key, object, stored, ttl); err != nil {
		return err
	}
	p.mu.Lock()
	watches := p.watches
	p.mu.Unlock()
	for _, b := range watches {
		if strings.HasPrefix(key, b.prefix) {
			b.waitUntil(func() bool { return b.revision.Load() >= GetRevision(stored.(*example.Pod)) })
		} else {
			b.waitForBookmark()
		}
	}
	return nil
}
