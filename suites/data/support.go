package data

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/namespace"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// longTTL, in seconds, is longer than any spec.
const longTTL = 600

// connectStore returns the store, and a client that adds the spec's prefix to every key.
func connectStore(ctx context.Context) (*env.Store, clientv3.KV) {
	GinkgoHelper()
	store := env.Connect(ctx, WithMinimumLimits(framework.Config{}))
	store.Client = store.NewClient(clientv3.Config{DialOptions: []grpc.DialOption{WithSkipOnRequestLimit(store)}})
	return store, namespace.NewKV(store.Client, store.Prefix)
}

func startCluster(ctx context.Context, config framework.Config) *framework.Cluster {
	GinkgoHelper()
	return env.StartCluster(ctx, WithMinimumLimits(config))
}

// putKeyWithRetry is putKey for a cluster of several members. The put may take effect more than once.
func putKeyWithRetry(ctx context.Context, c *framework.Cluster, kv clientv3.KV, key, value string, options ...clientv3.OpOption) int64 {
	GinkgoHelper()
	return RetryIdempotentCall(ctx, c, func(ctx context.Context) (*clientv3.PutResponse, error) { return kv.Put(ctx, key, value, options...) }).Header.Revision
}

func compactWithRetry(ctx context.Context, c *framework.Cluster, kv clientv3.KV, revision int64) {
	GinkgoHelper()
	Expect(RetryNonIdempotentCall(ctx, c, func(ctx context.Context) error { return GetError(kv.Compact(ctx, revision)) }, rpctypes.ErrCompacted)).To(Succeed())
}

// putNumberedKeys puts the keys of newPutOps one by one, so that max-txn-ops does not apply. It returns the last revision.
func putNumberedKeys(ctx context.Context, kv clientv3.KV, prefix string, count int) (revision int64) {
	GinkgoHelper()
	for _, op := range newPutOps(prefix, count) {
		revision = Must(kv.Do(ctx, op)).Put().Header.Revision
	}
	return revision
}

// putKey returns the revision of the write.
func putKey(ctx context.Context, kv clientv3.KV, key, value string, options ...clientv3.OpOption) int64 {
	GinkgoHelper()
	return Must(kv.Put(ctx, key, value, options...)).Header.Revision
}

// getExistingKey reads a key, and asserts that it exists.
func getExistingKey(ctx context.Context, kv clientv3.KV, key string) *mvccpb.KeyValue {
	GinkgoHelper()
	kvs := Must(kv.Get(ctx, key)).Kvs
	Expect(kvs).To(HaveLen(1), "the key %q must exist", key)
	return kvs[0]
}

// listAllPairs reads all keys and formats them with formatPairs.
func listAllPairs(ctx context.Context, kv clientv3.KV, options ...clientv3.OpOption) []string {
	GinkgoHelper()
	return formatPairs(Must(kv.Get(ctx, "", append(options, clientv3.WithPrefix())...)).Kvs)
}

// formatPairs renders keys as "key=value".
func formatPairs(kvs []*mvccpb.KeyValue) []string {
	list := []string{}
	for _, kv := range kvs {
		list = append(list, fmt.Sprintf("%s=%s", kv.Key, kv.Value))
	}
	return list
}

// commitTxn runs a transaction with no condition.
func commitTxn(ctx context.Context, kv clientv3.KV, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	return kv.Txn(ctx).Then(ops...).Commit()
}

// newNestedTxn wraps operations in a transaction with no condition.
func newNestedTxn(ops ...clientv3.Op) clientv3.Op { return clientv3.OpTxn(nil, ops, nil) }

// newPutOps returns count puts, whose keys sort by their index.
func newPutOps(prefix string, count int) []clientv3.Op {
	ops := make([]clientv3.Op, count)
	for i := range ops {
		ops[i] = clientv3.OpPut(fmt.Sprintf("%s%03d", prefix, i), "v")
	}
	return ops
}

func grantLease(ctx context.Context, leases clientv3.Lease, ttl int64) clientv3.LeaseID {
	GinkgoHelper()
	return Must(leases.Grant(ctx, ttl)).ID
}

// withShortTimeout bounds a call that must not succeed, and that would otherwise wait for etcd's request timeout.
func withShortTimeout(ctx context.Context) context.Context {
	ctx, cancel := context.WithTimeout(ctx, 1500*time.Millisecond)
	DeferCleanup(func() { cancel() })
	return ctx
}

// abortOnTransientError ends the spec as inconclusive if an election or a timeout interrupted a call that cannot be repeated.
func abortOnTransientError(err error) {
	if framework.Unanswered(err) {
		env.AbortAsInconclusive("the outcome of a call is unknown: " + err.Error())
	}
}

// mustRespond is Must for a call that cannot be repeated, on a cluster of several members.
func mustRespond[Response any](response Response, err error) Response {
	GinkgoHelper()
	abortOnTransientError(err)
	return Must(response, err)
}

// catchUpBySnapshot isolates m, calls write with a client of the leader, and makes m receive those writes in a raft
// snapshot. The cluster needs WithFrequentSnapshots and Config.Faults.
func catchUpBySnapshot(ctx context.Context, c *framework.Cluster, m *framework.Member, write func(*clientv3.Client)) {
	GinkgoHelper()
	By("making " + m.String() + " catch up by snapshot")
	Expect(c.Isolate(ctx, m)).To(Succeed())
	write(Must(c.Leader(ctx)).Client())
	Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())
	Expect(c.Heal(ctx)).To(Succeed())
	Expect(AwaitSnapshot(ctx, c, m)).To(Succeed())
}
