package recovery

import (
	"context"
	"fmt"
	"strconv"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/internal/poll"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// longTTL is a lease TTL, in seconds, that is longer than any spec.
const longTTL = 600

// getDeferredCommitSettings keeps writes out of the database file until something forces them in, so that a crash finds it
// behind the log.
func getDeferredCommitSettings() settings.Values {
	return settings.Values{"backend-batch-interval": "10m", "backend-batch-limit": "10000", "snapshot-count": "10000"}
}

// putKey returns the revision of the write. On a stalled machine it may write more than once.
func putKey(ctx context.Context, c *framework.Cluster, m *framework.Member, key, value string, options ...clientv3.OpOption) int64 {
	GinkgoHelper()
	return RetryIdempotentCall(ctx, c, func(ctx context.Context) (*clientv3.PutResponse, error) {
		return m.Client().Put(ctx, key, value, options...)
	}).Header.Revision
}

// populateStore makes each kind of write under prefix, some of which would show if they were applied twice.
func populateStore(ctx context.Context, c *framework.Cluster, m *framework.Member, prefix string) {
	GinkgoHelper()
	client := m.Client()
	grant := func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) { return client.Grant(ctx, longTTL) }
	kept, revoked := RetryIdempotentCall(ctx, c, grant).ID, RetryIdempotentCall(ctx, c, grant).ID
	putKey(ctx, c, m, prefix+"leased", "v", clientv3.WithLease(kept))
	putKey(ctx, c, m, prefix+"revoked", "v", clientv3.WithLease(revoked))
	revoke := func(ctx context.Context) error { return GetError(client.Revoke(ctx, revoked)) }
	Expect(RetryNonIdempotentCall(ctx, c, revoke, rpctypes.ErrLeaseNotFound)).To(Succeed())
	putKey(ctx, c, m, prefix+"deleted", "v")
	commitOps(ctx, c, m, clientv3.OpDelete(prefix+"deleted"), clientv3.OpPut(prefix+"transacted", "v"))
	for i := range 5 {
		putKey(ctx, c, m, prefix+"rewritten", strconv.Itoa(i))
	}
}

// readContents returns all that a member stores.
func readContents(ctx context.Context, c *framework.Cluster, m *framework.Member) Contents {
	GinkgoHelper()
	return RetryIdempotentCall(ctx, c, func(ctx context.Context) (Contents, error) { return ReadContents(ctx, m, ContentsQuery{}) })
}

// readWholeState has no timeout for a single attempt, which makes many calls.
func readWholeState(ctx context.Context, c *framework.Cluster, m *framework.Member) (contents Contents) {
	GinkgoHelper()
	Expect(poll.Until(ctx, poll.Options{Timeout: c.Config().Patience()}, func(ctx context.Context) (err error) {
		if contents, err = ReadContents(ctx, m, ContentsQuery{WholeState: true}); framework.Unanswered(err) {
			return err
		}
		return poll.NewPermanentError(err)
	})).To(Succeed())
	return contents
}

// hashDatabase commits the member's pending writes, and returns the hash of all buckets of its database.
func hashDatabase(ctx context.Context, c *framework.Cluster, m *framework.Member) uint32 {
	GinkgoHelper()
	return RetryIdempotentCall(ctx, c, func(ctx context.Context) (*pb.HashResponse, error) {
		return pb.NewMaintenanceClient(m.Conn()).Hash(ctx, &pb.HashRequest{})
	}).Hash
}

// commitOps runs a transaction with no condition. On a stalled machine it may run more than once.
func commitOps(ctx context.Context, c *framework.Cluster, m *framework.Member, ops ...clientv3.Op) *clientv3.TxnResponse {
	GinkgoHelper()
	return RetryIdempotentCall(ctx, c, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return m.Client().Txn(ctx).Then(ops...).Commit()
	})
}

func expectContents(ctx context.Context, c *framework.Cluster, expected Contents, members ...*framework.Member) {
	GinkgoHelper()
	for _, m := range members {
		if err := CompareContents(expected, readContents(ctx, c, m)); err != nil {
			Fail(fmt.Sprintf("%s %v", m, err))
		}
	}
}

// killAndRestart kills a member and starts it again.
func killAndRestart(ctx context.Context, m *framework.Member) {
	GinkgoHelper()
	By("killing and restarting " + m.String())
	Expect(m.Kill()).To(Succeed())
	Expect(m.Start(ctx)).To(Succeed())
}

// expectInService checks that m has the expected contents and accepts the next write, at the next revision.
func expectInService(ctx context.Context, c *framework.Cluster, expected Contents, m *framework.Member) {
	GinkgoHelper()
	expectContents(ctx, c, expected, m)
	// The condition keeps a second attempt from writing again.
	unwritten := clientv3.Compare(clientv3.ModRevision("next"), "<", expected.Revision+1)
	written := RetryIdempotentCall(ctx, c, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return m.Client().Txn(ctx).If(unwritten).Then(clientv3.OpPut("next", "v")).Commit()
	})
	Expect(written.Header.Revision).To(Equal(expected.Revision+1), "the revision of the next write through %s", m)
}

// getFrequentSnapshotSettings returns the settings that TakeRaftSnapshot needs.
func getFrequentSnapshotSettings() settings.Values { return settings.Values{"snapshot-count": "5"} }

func requestHash(ctx context.Context, m *framework.Member, revision int64) (*pb.HashKVResponse, error) {
	return pb.NewMaintenanceClient(m.Conn()).HashKV(ctx, &pb.HashKVRequest{Revision: revision})
}

// expectSameHashes compares the members' whole history since their last compaction.
func expectSameHashes(ctx context.Context, c *framework.Cluster) {
	GinkgoHelper()
	var first *pb.HashKVResponse
	for _, m := range c.Members() {
		revision := readContents(ctx, c, m).Revision
		hash := Must(requestHash(ctx, m, revision))
		if first == nil {
			first = hash
		}
		if hash.Hash != first.Hash || hash.CompactRevision != first.CompactRevision {
			Fail(fmt.Sprintf("at revision %d %s has hash %d since compaction %d, but %s has %d since %d",
				revision, m, hash.Hash, hash.CompactRevision, c.Member(0), first.Hash, first.CompactRevision))
		}
	}
}

// compact compacts the store through m. An attempt without a response may have been applied.
func compact(ctx context.Context, c *framework.Cluster, m *framework.Member, revision int64, options ...clientv3.CompactOption) {
	GinkgoHelper()
	call := func(ctx context.Context) error { return GetError(m.Client().Compact(ctx, revision, options...)) }
	Expect(RetryNonIdempotentCall(ctx, c, call, rpctypes.ErrCompacted)).To(Succeed())
}

// deleteKeys returns the store's revision after the deletion.
func deleteKeys(ctx context.Context, c *framework.Cluster, m *framework.Member, key string, options ...clientv3.OpOption) int64 {
	GinkgoHelper()
	return RetryIdempotentCall(ctx, c, func(ctx context.Context) (*clientv3.DeleteResponse, error) {
		return m.Client().Delete(ctx, key, options...)
	}).Header.Revision
}

// runEtcdutl runs the offline tool, and returns its output.
func runEtcdutl(ctx context.Context, c *framework.Cluster, args ...string) (string, error) {
	return c.RunTool(ctx, env.GetBinary(env.RoleEtcdutl), framework.Invocation{Args: args})
}
