package kubernetes

import (
	"context"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	upstream "k8s.io/apiserver/pkg/storage/testing"

	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/apiserver"
)

func registerStorageWritesSpecs() {
	Describe("The API server's storage", func() {
		spec := func(name, guarantee string, test storageTest, labels ...Labels) {
			registerStorageSpec(newClusterConfig(1), name, guarantee, test, append(labels, ClientSide)...)
		}

		spec("create", "creates an object, and stores it without its resource version",
			adaptTestWithArgument(upstream.RunTestCreate, (*storageFixture).newKeyValidation), Smoke)
		spec("create-with-ttl", "deletes an object once the TTL of its creation has passed", adaptTest(upstream.RunTestCreateWithTTL))
		spec("create-with-key-exist", "refuses to create an object that exists", adaptTest(upstream.RunTestCreateWithKeyExist))
		spec("key-schema", "accepts only keys under its resource's prefix", adaptTest(upstream.RunTestKeySchema))

		spec("unconditional-delete", "deletes an object, and reports one that is missing", adaptTest(upstream.RunTestUnconditionalDelete))
		spec("conditional-delete", "deletes an object only if its precondition holds", adaptTest(upstream.RunTestConditionalDelete))
		spec("delete-with-conflict", "deletes an object that changes during the deletion", adaptTest(upstream.RunTestDeleteWithConflict))
		spec("delete-with-suggestion", "deletes an object from its cached copy", adaptTest(upstream.RunTestDeleteWithSuggestion))
		spec("delete-with-suggestion-and-conflict", "deletes an object whose cached copy is stale",
			adaptTest(upstream.RunTestDeleteWithSuggestionAndConflict))
		spec("delete-with-suggestion-of-deleted-object", "reports as missing an object of which only a cached copy is left",
			adaptTest(upstream.RunTestDeleteWithSuggestionOfDeletedObject))
		spec("validate-deletion-with-suggestion", "validates a deletion again when the cached copy is stale",
			adaptTest(upstream.RunTestValidateDeletionWithSuggestion))
		spec("validate-deletion-with-only-suggestion-valid", "refuses a deletion that is valid only for a stale copy",
			adaptTest(upstream.RunTestValidateDeletionWithOnlySuggestionValid))
		spec("preconditional-delete-with-suggestion", "checks a deletion's precondition against the stored object",
			adaptTest(upstream.RunTestPreconditionalDeleteWithSuggestion))
		spec("preconditional-delete-with-only-suggestion-pass", "refuses a deletion whose precondition holds only for a stale copy",
			adaptTest(upstream.RunTestPreconditionalDeleteWithOnlySuggestionPass))
		spec("delete-expected-transform-or-decode-error", "deletes on request an object that cannot be decrypted",
			adaptTestWithArgument(upstream.RunTestDeleteExpectedTransformOrDecodeError, (*storageFixture).newTransformerFailureToggle))
		spec("delete-with-conflict-and-missing-expected-transform-or-decode-error", "refuses to delete as corrupt an object that was repaired meanwhile",
			adaptTestWithArgument(upstream.RunTestDeleteWithConflictAndMissingExpectedTransformOrDecodeError, (*storageFixture).newCodecFailureToggle))
		spec("delete-with-suggestion-and-missing-expected-transform-or-decode-error", "refuses to delete as corrupt an object that is intact",
			adaptTest(upstream.RunTestDeleteWithSuggestionAndMissingExpectedTransformOrDecodeError))

		spec("guaranteed-update", "updates an object under its preconditions", adaptTestWithArgument(upstream.RunTestGuaranteedUpdate, (*storageFixture).newKeyValidation))
		spec("guaranteed-update-with-ttl", "deletes an object once the TTL of its update has passed", adaptTest(upstream.RunTestGuaranteedUpdateWithTTL))
		spec("guaranteed-update-checks-stored-data", "writes an unchanged object only if its stored form is out of date",
			adaptTest(upstream.RunTestGuaranteedUpdateChecksStoredData))
		spec("guaranteed-update-with-conflict", "tries an update again after a conflict", adaptTest(upstream.RunTestGuaranteedUpdateWithConflict))
		spec("guaranteed-update-with-suggestion-and-conflict", "tries an update again when the cached copy is stale",
			adaptTest(upstream.RunTestGuaranteedUpdateWithSuggestionAndConflict))
		spec("transformation-failure", "reports an object that cannot be decrypted", adaptTest(upstream.RunTestTransformationFailure))

		spec("delete-once", "deletes an object in one transaction, or reports the conflict with the current revision",
			withExactErrors(func(ctx context.Context, f *storageFixture) func(*testing.T) {
				return func(t *testing.T) { upstream.RunTestDeleteOnce(ctx, t, f, "", f.codec) }
			}))
		spec("update-once", "updates an object in one transaction, or reports the conflict with the current revision",
			withExactErrors(func(ctx context.Context, f *storageFixture) func(*testing.T) {
				return func(t *testing.T) { upstream.RunTestUpdateOnce(ctx, t, f, "", f.codec) }
			}))
		spec("optimistic-concurrency", "makes the expected number of reads and transactions for updates and deletions that conflict",
			func(ctx context.Context, f *storageFixture) func(*testing.T) {
				recorder := upstream.NewKubernetesRecorder(apiserver.NewKubernetesClient(f.client))
				f.openStore(f.client, f.prefix, apiserver.Options{Kubernetes: recorder})
				return func(t *testing.T) { upstream.RunTestOptimisticConcurrency(ctx, t, f, false, recorder) }
			})

		spec("stats", "counts its objects", func(ctx context.Context, f *storageFixture) func(*testing.T) {
			return func(t *testing.T) { upstream.RunTestStats(ctx, t, f, f.codec, f.transformer, false) }
		})
	})
}
