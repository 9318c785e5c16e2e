package kubernetes

import (
	"context"
	"testing"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"k8s.io/apiserver/pkg/features"
	"k8s.io/apiserver/pkg/storage/etcd3"
	upstream "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"

	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/apiserver"
)

func registerStorageReadsSpecs() {
	Describe("The API server's storage", func() {
		one, three := newClusterConfig(1), newClusterConfig(3)

		registerStorageSpec(three, "get", "gets an object no older than the resource version asked for",
			withExactErrors(adaptTestWithArgument(upstream.RunTestGet, (*storageFixture).newIncreaseRVFunc)), ClientSide)
		registerStorageSpec(one, "get-list-recursive-prefix", "lists what lies under a key, and not beside it", adaptTest(upstream.RunTestGetListRecursivePrefix), ClientSide)
		registerStorageSpec(one, "namespace-scoped-list", "lists one namespace by field", adaptTest(upstream.RunTestNamespaceScopedList), ClientSide)
		registerStorageSpec(one, "list-paging", "lists in pages", adaptTest(upstream.RunTestListPaging), ClientSide)
		registerStorageSpec(three, "list-resource-version-match", "lists at one revision while objects are being added",
			adaptTest(upstream.RunTestListResourceVersionMatch), ClientSide)
		registerStorageSpec(one, "list-pagination-rare-object", "pages through a thousand objects to find one",
			adaptTestWithArgument(upstream.RunTestListPaginationRareObject, (*storageFixture).newCallsValidation), ClientSide)

		registerStorageSpec(one, "get-list-with-error-aggregation", "names every corrupt object in a list",
			func(ctx context.Context, f *storageFixture) func(*testing.T) {
				f.openStore(f.newNamespacedClient(), "/", apiserver.Options{})
				f.Interface = etcd3.NewStoreWithUnsafeCorruptObjectDeletion(f.Interface, apiserver.Resource)
				return adaptTestWithArgument(upstream.RunTestGetListWithErrorAggregation, (*storageFixture).newCorruptObjectError)(ctx, f)
			}, ClientSide)
		registerStorageSpec(one, "get-list-without-error-aggregation", "ends a list at the first corrupt object, unless those may be deleted",
			func(ctx context.Context, f *storageFixture) func(*testing.T) {
				featuregatetesting.SetFeatureGateDuringTest(GinkgoTB(), feature.DefaultFeatureGate, features.AllowUnsafeMalformedObjectDeletion, false)
				f.openStore(f.newNamespacedClient(), "/", apiserver.Options{})
				return adaptTestWithArgument(upstream.RunTestGetListWithoutErrorAggregation, (*storageFixture).newCorruptObjectError)(ctx, f)
			}, ClientSide)

		// These tests compact, or expect that no other client writes.
		registerStorageSpec(three, "list", "lists by resource version, selector, limit and continuation",
			func(ctx context.Context, f *storageFixture) func(*testing.T) {
				return func(t *testing.T) { upstream.RunTestList(ctx, t, f, f.newCompactionFunc(), false, nil) }
			}, Disposable)
		registerStorageSpec(three, "consistent-list", "lists at the newest revision", func(ctx context.Context, f *storageFixture) func(*testing.T) {
			return func(t *testing.T) {
				upstream.RunTestConsistentList(ctx, t, f, f.newIncreaseRVFunc(), false, true, false)
			}
		}, Disposable)
		registerStorageSpec(one, "get-list-non-recursive", "lists a single object by resource version", func(ctx context.Context, f *storageFixture) func(*testing.T) {
			return func(t *testing.T) { upstream.RunTestGetListNonRecursive(ctx, t, f.newIncreaseRVFunc(), f) }
		}, Disposable)
		registerStorageSpec(three, "list-continuation", "continues a list where its last page ended",
			adaptTestWithArgument(upstream.RunTestListContinuation, (*storageFixture).newCallsValidation), Disposable)
		registerStorageSpec(one, "list-continuation-with-filter", "continues a filtered list where its last page ended",
			adaptTestWithArgument(upstream.RunTestListContinuationWithFilter, (*storageFixture).newCallsValidation), Disposable)
		registerStorageSpec(three, "list-inconsistent-continuation", "offers to continue at the newest revision a list whose own was compacted",
			adaptTestWithArgument(upstream.RunTestListInconsistentContinuation, (*storageFixture).newCompactionFunc), Disposable)
		registerStorageSpec(three, "compact-revision", "learns of a compaction, and refuses the revisions before it",
			func(ctx context.Context, f *storageFixture) func(*testing.T) {
				f.openStore(f.client, f.prefix, apiserver.Options{Compactor: f.server.startPassiveCompactor()})
				return func(t *testing.T) {
					upstream.RunTestCompactRevision(ctx, t, f, f.newIncreaseRVFunc(), f.compactAndWait)
				}
			}, Disposable)
	})
}

// compactAndWait compacts, and waits until the store's compactor has observed the compaction.
func (f *storageFixture) compactAndWait(ctx context.Context, t *testing.T, revision string) {
	f.newCompactionFunc()(ctx, t, revision)
	NewWithT(t).Eventually(ctx, func() string { return formatResourceVersion(f.CompactRevision()) }).
		Within(defaultTimeout).ProbeEvery(25*time.Millisecond).Should(Equal(revision), "the watch of compact_rev_key")
}
