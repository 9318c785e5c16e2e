package kubernetes

import (
	"context"
	"errors"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	clientv3 "go.etcd.io/etcd/client/v3"
	upstream "k8s.io/apiserver/pkg/storage/testing"

	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/apiserver"
)

func registerStorageWatchesSpecs() {
	Describe("The API server's storage", func() {
		one, three := newClusterConfig(1), newClusterConfig(3)

		registerStorageSpec(three, "watch", "watches a key or a prefix, with selectors", adaptTest(upstream.RunTestWatch), ClientSide, Smoke)
		registerStorageSpec(one, "cluster-scoped-watch", "watches objects without a namespace", adaptTest(upstream.RunTestClusterScopedWatch), ClientSide)
		registerStorageSpec(one, "namespace-scoped-watch", "watches one namespace or all", adaptTest(upstream.RunTestNamespaceScopedWatch), ClientSide)
		registerStorageSpec(one, "delete-trigger-watch", "tells a watcher of a deletion", adaptTest(upstream.RunTestDeleteTriggerWatch), ClientSide)
		registerStorageSpec(one, "watch-delete-event-object-have-latest-rv", "gives a deleted object the revision of its deletion",
			newDeletionEventTest(true, false), ClientSide)
		registerStorageSpec(one, "watch-without-prev-kv", "derives a deleted object from its key on a watch without previous values",
			newDeletionEventTest(true, true), ClientSide)
		registerStorageSpec(one, "watch-without-prev-kv-cluster-scoped", "derives a deleted object without a namespace from its key",
			newDeletionEventTest(false, true), ClientSide)
		registerStorageSpec(one, "watch-without-prev-kv-reverse-error", "ends a watch without previous values at a deleted key that it cannot parse",
			func(ctx context.Context, f *storageFixture) func(*testing.T) {
				parseErr := errors.New("the key cannot be parsed")
				f.openStore(f.client, f.prefix, apiserver.Options{ReverseKeyFunc: func(string) (string, string, error) { return "", "", parseErr }})
				return func(t *testing.T) { upstream.RunTestWatchWithoutPrevKVReverseError(ctx, t, f, parseErr) }
			}, ClientSide)
		registerStorageSpec(one, "watch-multi-key-transaction", "sends an event for each key that one transaction deletes",
			adaptTestWithArgument(upstream.RunTestWatchMultiKeyTransaction, func(f *storageFixture) *clientv3.Client { return f.newNamespacedClient() }), ClientSide)
		registerStorageSpec(one, "watch-resync", "continues watches from each kind of resource version across compactions and while they are not read",
			func(ctx context.Context, f *storageFixture) func(*testing.T) {
				f.client.Watcher = trackingWatcher{f.client.Watcher}
				f.Interface, f.allowedSkip = &watchBarrierStore{Interface: f.Interface}, "scenario not supported"
				return func(t *testing.T) {
					upstream.RunTestWatchResync(ctx, t, f, false, false, f.newCompactionFunc(), nil, nil)
				}
			}, Disposable)
		registerStorageSpec(three, "watch-from-non-zero", "watches from after a resource version", adaptTest(upstream.RunTestWatchFromNonZero), ClientSide)
		registerStorageSpec(three, "watch-from-zero", "begins a watch with the present state, and refuses one from a compacted revision",
			adaptTestWithArgument(upstream.RunTestWatchFromZero, (*storageFixture).newCompactionFunc), Disposable)
		registerStorageSpec(one, "delayed-watch-delivery", "keeps events in order for a slow watcher", adaptTest(upstream.RunTestDelayedWatchDelivery), ClientSide)
		registerStorageSpec(one, "watcher-timeout", "serves a watcher beside fifty that do not read", adaptTest(upstream.RunTestWatcherTimeout), ClientSide)
		registerStorageSpec(one, "watch-context-cancel", "closes a cancelled watch without an error", adaptTest(upstream.RunTestWatchContextCancel), ClientSide)
		registerStorageSpec(one, "watch-initialization-signal", "signals that a watch has begun", adaptTest(upstream.RunTestWatchInitializationSignal), ClientSide)

		registerStorageSpec(one, "watch-error", "ends a watch at an object that cannot be decrypted", adaptTest(upstream.RunTestWatchError), ClientSide)
		registerStorageSpec(one, "watch-error-is-blocking-further-events", "sends a watcher nothing after an error",
			adaptTest(upstream.RunWatchErrorIsBlockingFurtherEvents), ClientSide)
		registerStorageSpec(one, "watch-with-unsafe-delete", "tells a watcher that a corrupt object was deleted",
			adaptTestWithArgument(upstream.RunTestWatchWithUnsafeDelete, (*storageFixture).newCorruptObjectError), ClientSide)

		registerStorageSpec(three, "watch-semantics", "sends initial events and their closing bookmark as the watch asks",
			func(ctx context.Context, f *storageFixture) func(*testing.T) {
				f.Interface = apiserver.NewSynchronizedStore(initialRevisionStore{f.Interface, formatResourceVersion(f.server.advanceRevision(ctx))})
				return adaptTest(upstream.RunWatchSemantics)(ctx, f)
			}, ClientSide)
		registerStorageSpec(one, "send-initial-events-backward-compatibility", "accepts a request for initial events from an older client",
			adaptTest(upstream.RunSendInitialEventsBackwardCompatibility), ClientSide)
		registerStorageSpec(one, "watch-semantic-initial-events-extended", "closes initial events with the revision of the whole store",
			adaptTest(upstream.RunWatchSemanticInitialEventsExtended), Disposable)
		registerStorageSpec(one, "watch-list-match-single", "sends initial events for a single object", adaptTest(upstream.RunWatchListMatchSingle), Disposable)

		registerStorageSpec(newProgressNotifyConfig("200ms", 3), "progress-notify", "turns periodic progress into bookmarks",
			adaptTestWithArgument(upstream.RunOptionalTestProgressNotify, (*storageFixture).newIncreaseRVFunc))
		registerStorageSpec(one, "watch-dispatch-bookmark-events", "sends a bookmark from its cache before a watch times out",
			withWatchCache(adaptTestWithArgument(upstream.RunTestWatchDispatchBookmarkEvents, func(*storageFixture) bool { return true })), ClientSide)
		registerStorageSpec(one, "watch-bookmarks-with-correct-resource-version", "keeps the bookmarks of its cache in order with events",
			withWatchCache(adaptTest(upstream.RunTestOptionalWatchBookmarksWithCorrectResourceVersion)), ClientSide)
	})
}

// newDeletionEventTest checks the event of a deletion, and whether the watch requested previous values.
func newDeletionEventTest(isNamespaced, withoutPrevKV bool) storageTest {
	return func(ctx context.Context, f *storageFixture) func(*testing.T) {
		recorder := upstream.NewWatchRecorder(f.client.Watcher)
		f.client.Watcher = recorder
		f.openStore(f.client, f.prefix, apiserver.Options{ReverseKeyFunc: upstream.PodReverseKeyFunc(apiserver.ResourcePrefix, isNamespaced)})
		return func(t *testing.T) {
			upstream.RunTestWatchDeleteEventObjectHaveLatestRV(ctx, t, f, isNamespaced, withoutPrevKV, recorder)
		}
	}
}
