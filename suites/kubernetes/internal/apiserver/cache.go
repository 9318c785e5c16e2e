package apiserver

import (
	"context"
	"fmt"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/cacher"
)

// Cache is a watch cache in front of a store.
type Cache struct {
	PodStore
	backingStore *countingStore
}

// NewCache starts a watch cache, and waits until it is filled. It runs until stop is called.
func NewCache(ctx context.Context, store PodStore) (cache *Cache, stop func(), err error) {
	backingStore := &countingStore{Interface: store.Interface}
	watchCache, err := cacher.NewCacherFromConfig(cacher.Config{
		Storage: backingStore, Versioner: storage.APIObjectVersioner{}, Codec: Codec(),
		GroupResource: Resource, ResourcePrefix: ResourcePrefix, EventsHistoryWindow: cacher.DefaultEventFreshDuration,
		KeyFunc:      func(object runtime.Object) (string, error) { return storage.NamespaceKeyFunc(ResourcePrefix, object) },
		GetAttrsFunc: storage.DefaultNamespaceScopedAttr, NewFunc: NewPod, NewListFunc: NewPodList,
	})
	if err != nil {
		return nil, nil, err
	}
	delegator := cacher.NewCacheDelegator(watchCache, backingStore)
	// Stop waits for the cache's calls, which block until the client closes if the store is down.
	stop = func() { go delegator.Stop(); go watchCache.Stop() }
	if err := watchCache.Wait(ctx); err != nil {
		stop()
		return nil, nil, fmt.Errorf("the watch cache was not filled: %w", err)
	}
	return &Cache{PodStore: PodStore{delegator}, backingStore: backingStore}, stop, nil
}

// LoadCount is how often the cache has read all objects from the store.
func (c *Cache) LoadCount() int64 { return c.backingStore.loadCount.Load() }

// WithStoreTrace returns a context that records whether a read made with it reached the store. The cache falls back
// to the store without an error, so a correct result does not show which of them served it.
func WithStoreTrace(ctx context.Context) (_ context.Context, reachedStore func() bool) {
	reached := &atomic.Bool{}
	return context.WithValue(ctx, traceKey{}, reached), reached.Load
}

type traceKey struct{}

type countingStore struct {
	storage.Interface
	loadCount atomic.Int64
}

func (c *countingStore) GetList(ctx context.Context, key string, options storage.ListOptions, list runtime.Object) error {
	if reached, traced := ctx.Value(traceKey{}).(*atomic.Bool); traced {
		reached.Store(true)
	} else if ctx.Done() == nil { // Only the cache's own lists have a context that cannot be cancelled.
		c.loadCount.Add(1)
	}
	return c.Interface.GetList(ctx, key, options, list)
}

func (c *countingStore) Get(ctx context.Context, key string, options storage.GetOptions, object runtime.Object) error {
	if reached, traced := ctx.Value(traceKey{}).(*atomic.Bool); traced {
		reached.Store(true)
	}
	return c.Interface.Get(ctx, key, options, object)
}

func (c *countingStore) Watch(ctx context.Context, key string, options storage.ListOptions) (watch.Interface, error) {
	if options.SendInitialEvents != nil && *options.SendInitialEvents {
		c.loadCount.Add(1)
	}
	return c.Interface.Watch(ctx, key, options)
}
