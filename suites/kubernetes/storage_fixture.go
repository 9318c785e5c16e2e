package kubernetes

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/onsi/ginkgo/v2"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/namespace"
	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	upstream "k8s.io/apiserver/pkg/storage/testing"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/apiserver"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/gotest"
)

// storageTest calls one of the API server's tests. It may use Gomega only before it returns the function that
// the testing package runs.
type storageTest func(ctx context.Context, f *storageFixture) func(*testing.T)

// registerStorageSpec registers a spec that runs one of the API server's tests on its own cluster.
func registerStorageSpec(config framework.Config, name, guarantee string, test storageTest, labels ...Labels) {
	GinkgoHelper()
	args := []any{ID("kubernetes.storage." + name), func(ctx SpecContext) {
		f := newStorageFixture(ctx, config)
		output, err := gotest.Run(ctx, name, test(ctx, f), f.allowedSkip)
		GinkgoWriter.Print(output)
		if err != nil {
			env.RecordFinding(f.restoreErrorType(ctx, fmt.Errorf("the API server's storage test %w", err)))
		}
	}}
	for _, label := range labels {
		args = append(args, label)
	}
	It(guarantee, args...)
}

// adaptTest adapts a test that takes only a store, or the fixture as a store with replaceable parts.
func adaptTest[T testing.TB, Store storage.Interface](test func(context.Context, T, Store)) storageTest {
	return func(ctx context.Context, f *storageFixture) func(*testing.T) {
		return func(t *testing.T) { test(ctx, testing.TB(t).(T), storage.Interface(f).(Store)) }
	}
}

// adaptTestWithArgument adapts a test that takes one more argument.
func adaptTestWithArgument[T testing.TB, Store storage.Interface, Argument any](test func(context.Context, T, Store, Argument), argument func(*storageFixture) Argument) storageTest {
	return func(ctx context.Context, f *storageFixture) func(*testing.T) {
		value := argument(f)
		return adaptTest(func(ctx context.Context, t T, store Store) { test(ctx, t, store, value) })(ctx, f)
	}
}

// withWatchCache puts a watch cache between a test and etcd.
func withWatchCache(test storageTest) storageTest {
	return func(ctx context.Context, f *storageFixture) func(*testing.T) {
		f.Interface = apiserver.NewSynchronizedStore(f.server.startCache(ctx))
		return test(ctx, f)
	}
}

// encryptionPrefix simulates encryption at rest: the tests' transformer prepends it to each value.
const encryptionPrefix = "sealed:"

// storageFixture is the store under test, with the hooks that the API server's tests ask for.
type storageFixture struct {
	storage.Interface
	server            *apiServer
	codec             *faultInjectingCodec
	transformer       *replaceableTransformer
	prefixTransformer *upstream.PrefixTransformer
	// client and prefix are those of the current store.
	client *clientv3.Client
	prefix string
	// allowedSkip is the message with which the test skips the subtests that do not apply to a store without a cache.
	allowedSkip string
	// initialTerm is the Raft term of the first response, and lastCallError the last error of a call.
	initialTerm   atomic.Uint64
	lastCallError atomic.Pointer[error]
}

func newStorageFixture(ctx context.Context, config framework.Config) *storageFixture {
	f := &storageFixture{
		server: startAPIServer(ctx, config), prefixTransformer: newPrefixTransformer(),
		codec: &faultInjectingCodec{Codec: apiserver.Codec()}, transformer: &replaceableTransformer{},
	}
	f.transformer.replaceTransformer(f.prefixTransformer)
	f.openStore(f.newClient(), f.server.Prefix, apiserver.Options{})
	return f
}

func newPrefixTransformer() *upstream.PrefixTransformer {
	return upstream.NewPrefixTransformer([]byte(encryptionPrefix), false)
}

// newClient returns a client that records its calls for restoreErrorType.
func (f *storageFixture) newClient(interceptors ...grpc.UnaryClientInterceptor) *clientv3.Client {
	option := grpc.WithChainUnaryInterceptor(append(interceptors, f.recordCall)...)
	return f.server.NewClient(clientv3.Config{DialOptions: []grpc.DialOption{option}})
}

func (f *storageFixture) recordCall(ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	err := invoke(ctx, method, request, response, conn, options...)
	if err != nil {
		f.lastCallError.Store(&err)
	} else if response, ok := response.(interface{ GetHeader() *pb.ResponseHeader }); ok {
		f.initialTerm.CompareAndSwap(0, response.GetHeader().GetRaftTerm())
	}
	return err
}

// restoreErrorType classifies a failure that quotes the last failed call, since a test reports errors only as text.
// An unsupported call is a skip. A call that an election interrupted is inconclusive, since the tests do not retry.
func (f *storageFixture) restoreErrorType(ctx context.Context, failure error) error {
	recorded := f.lastCallError.Load()
	if recorded == nil || !strings.Contains(failure.Error(), rpctypes.ErrorDesc(*recorded)) || gotest.CountFailures(failure) != 1 {
		return failure
	}
	if errors.Is(*recorded, framework.ErrUnsupported) {
		return *recorded
	}
	if initialTerm := f.initialTerm.Load(); initialTerm > 0 && framework.Unanswered(*recorded) {
		ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
		defer cancel()
		if response, err := f.server.Client.Get(ctx, f.server.Prefix); err == nil && response.Header.GetRaftTerm() > initialTerm {
			return fmt.Errorf("%w: an election interrupted a call: %w", framework.ErrCannotJudge, failure)
		}
	}
	return failure
}

// openStore replaces the store under test.
func (f *storageFixture) openStore(client *clientv3.Client, prefix string, options apiserver.Options) {
	options.Codec, options.Transformer = f.codec, f.transformer
	f.client, f.prefix, f.Interface = client, prefix, Must(apiserver.OpenStore(client, prefix, options)).Interface
}

// newNamespacedClient returns a client for which "/" is the spec's prefix. Its watches are not namespaced.
func (f *storageFixture) newNamespacedClient(interceptors ...grpc.UnaryClientInterceptor) *clientv3.Client {
	client := f.newClient(interceptors...)
	client.KV = namespace.NewKV(client.KV, path.Clean(f.server.Prefix))
	return client
}

// withExactErrors adapts a test that expects errors with keys that have no prefix, and with the revision of its own
// last write. The test cannot watch.
func withExactErrors(test storageTest) storageTest {
	return func(ctx context.Context, f *storageFixture) func(*testing.T) {
		var interceptors []grpc.UnaryClientInterceptor
		if f.server.Cluster == nil {
			interceptors = append(interceptors, newRevisionCapInterceptor())
		}
		f.openStore(f.newNamespacedClient(interceptors...), "/", apiserver.Options{})
		return test(ctx, f)
	}
}

func (f *storageFixture) UnderlyingStorage() storage.Interface { return f.Interface }

func (f *storageFixture) UpdatePrefixTransformer(modify upstream.PrefixTransformerModifier) (restore func()) {
	return f.transformer.replaceTransformer(modify(newPrefixTransformer()))
}

func (f *storageFixture) UpdateTransformer(modify upstream.TransformerModifier) (restore func()) {
	return f.transformer.replaceTransformer(modify(*f.transformer.current.Load()))
}

// newKeyValidation checks that etcd holds encryptionPrefix and a Pod without the fields that are derived on reading.
func (f *storageFixture) newKeyValidation() upstream.KeyValidation {
	return func(ctx context.Context, t *testing.T, key string) {
		key = path.Join(f.server.Prefix, key)
		response, err := f.server.Client.Get(ctx, key)
		if err != nil || len(response.Kvs) != 1 {
			t.Fatalf("reading %s raw gave %v, with error %v", key, response, err)
		}
		encoded, hasPrefix := bytes.CutPrefix(response.Kvs[0].Value, []byte(encryptionPrefix))
		var pod example.Pod
		if err := runtime.DecodeInto(f.codec, encoded, &pod); err != nil || !hasPrefix || pod.ResourceVersion+pod.GetSelfLink() != "" {
			t.Errorf("%s holds %q, which is not a Pod as it is stored (error: %v)", key, response.Kvs[0].Value, err)
		}
	}
}

func (f *storageFixture) newIncreaseRVFunc() upstream.IncreaseRVFunc {
	return func(ctx context.Context, t *testing.T) int64 {
		revision, err := apiserver.AdvanceRevision(ctx, f.client, f.prefix)
		if err != nil {
			t.Fatalf("writing another resource: %v", err)
		}
		return revision
	}
}

func (f *storageFixture) newCompactionFunc() upstream.Compaction {
	return func(ctx context.Context, t *testing.T, resourceVersion string) {
		revision, err := strconv.ParseInt(resourceVersion, 10, 64)
		if err == nil {
			err = f.server.compactHistory(ctx, revision)
		}
		if err != nil {
			t.Fatalf("compacting to revision %s: %v", resourceVersion, err)
		}
	}
}

// newCallsValidation checks that etcd sent exactly the number of objects that the pages requested.
func (f *storageFixture) newCallsValidation() upstream.CallsValidation {
	return func(t *testing.T, pageSize, expected uint64) {
		if read := f.prefixTransformer.GetReadsAndReset(); read != expected {
			t.Errorf("a list in pages of %d read %d objects, not %d", pageSize, read, expected)
		}
	}
}

// newCorruptObjectError returns an error of the unexported type by which the store identifies a corrupt object.
func (f *storageFixture) newCorruptObjectError() error {
	_, _, err := etcd3.WithCorruptObjErrorHandlingTransformer(failingTransformer{}).TransformFromStorage(context.Background(), nil, nil)
	return err
}

func (f *storageFixture) newCodecFailureToggle() func(bool) { return f.codec.failing.Store }

func (f *storageFixture) newTransformerFailureToggle() func(bool) {
	return func(failing bool) {
		if failing {
			f.transformer.replaceTransformer(failingTransformer{f.prefixTransformer})
		} else {
			f.transformer.replaceTransformer(f.prefixTransformer)
		}
	}
}
