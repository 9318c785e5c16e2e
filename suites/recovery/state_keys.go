package recovery

import (
	"context"
	"errors"
	"fmt"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	. "github.com/etcdconform/etcdconform/runner/spec"
)

// putKeys puts the round's keys with these names in one revision, which it returns.
func (f *stateFixture) putKeys(ctx context.Context, lease clientv3.LeaseID, names ...string) int64 {
	GinkgoHelper()
	var ops []clientv3.Op
	for _, name := range names {
		ops = append(ops, clientv3.OpPut(f.formatName(name), name, clientv3.WithLease(lease)))
	}
	return commitOps(ctx, f.Cluster, f.writer, ops...).Header.Revision
}

func (f *stateFixture) prepareKeys(ctx context.Context) {
	f.putKeys(ctx, clientv3.NoLease, "key/kept", "key/changed", "key/deleted-early", "key/deleted-late", "key/recreated")
}

// changeKeys puts and deletes keys before, at and after a compaction.
func (f *stateFixture) changeKeys(ctx context.Context) {
	f.putKeys(ctx, clientv3.NoLease, "key/changed", "key/new")
	deleteKeys(ctx, f.Cluster, f.writer, f.formatName("key/deleted-early"))
	f.compactRevision = commitOps(ctx, f.Cluster, f.writer,
		clientv3.OpPut(f.formatName("key/changed"), "at the compaction"), clientv3.OpDelete(f.formatName("key/recreated"))).Header.Revision
	f.putKeys(ctx, clientv3.NoLease, "key/changed", "key/recreated")
	compact(ctx, f.Cluster, f.writer, f.compactRevision)
	deleteKeys(ctx, f.Cluster, f.writer, f.formatName("key/deleted-late"))
	f.putKeys(ctx, clientv3.NoLease, "key/new")
}

// verifyKeys checks the member's index of the keys, from which it serves past revisions and numbers new versions.
func (f *stateFixture) verifyKeys(ctx context.Context) {
	prefix := f.formatName("key/")
	readKeys := func(revision int64) (kvs []*mvccpb.KeyValue, err error) {
		err = RetryOnTransientError(ctx, f.Cluster, func(ctx context.Context) error {
			response, err := pb.NewKVClient(f.target.Conn()).Range(ctx, &pb.RangeRequest{
				Key: []byte(prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix)), Revision: revision,
			})
			kvs = response.GetKvs()
			return err
		})
		return kvs, err
	}
	Expect(GetError(readKeys(f.compactRevision-1))).To(FailWith(rpctypes.ErrCompacted), "a read before the compaction at %d", f.compactRevision)
	var values []string
	for _, kv := range Must(readKeys(f.compactRevision)) {
		values = append(values, string(kv.Value))
	}
	Expect(values).To(HaveExactElements("at the compaction", "key/deleted-late", "key/kept", "key/new"), "the values at the compaction")

	for _, name := range []string{"kept", "changed", "recreated", "new", "deleted-early", "deleted-late"} {
		key := prefix + name
		response := commitOps(ctx, f.Cluster, f.target, clientv3.OpPut(key, "again", clientv3.WithPrevKV()), clientv3.OpGet(key))
		previous, actual := response.Responses[0].GetResponsePut().GetPrevKv(), response.Responses[1].GetResponseRange().GetKvs()
		createRevision := response.Header.Revision
		if previous != nil {
			createRevision = previous.CreateRevision
		}
		Expect(actual).To(HaveExactElements(And(HaveField("Version", previous.GetVersion()+1), HaveField("CreateRevision", createRevision))),
			"the key %q after a put that replaced {%v}", key, previous)
	}
}

// The leases of a round.
const (
	keptLease = iota + 1
	revokedLease
	newLease
	expiringLease
)

func (f *stateFixture) getLeaseID(lease int) clientv3.LeaseID {
	return clientv3.LeaseID(f.round<<8 + lease)
}

// getTTL gives each lease its own TTL, so that a mix-up of leases shows.
func getTTL(lease int) int64 { return longTTL * int64(lease) }

func (f *stateFixture) grantLease(ctx context.Context, lease int, ttl int64) clientv3.LeaseID {
	GinkgoHelper()
	applyOnce(ctx, f.Cluster, func(ctx context.Context) (*pb.LeaseGrantResponse, error) {
		return pb.NewLeaseClient(f.writer.Conn()).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: int64(f.getLeaseID(lease)), TTL: ttl})
	}, rpctypes.ErrLeaseExist)
	return f.getLeaseID(lease)
}

func (f *stateFixture) revokeLease(ctx context.Context, client *clientv3.Client, lease int) {
	GinkgoHelper()
	applyOnce(ctx, f.Cluster, func(ctx context.Context) (*clientv3.LeaseRevokeResponse, error) {
		return client.Revoke(ctx, f.getLeaseID(lease))
	}, rpctypes.ErrLeaseNotFound)
}

func (f *stateFixture) prepareLeases(ctx context.Context) {
	f.putKeys(ctx, f.grantLease(ctx, keptLease, getTTL(keptLease)), "leased/kept", "leased/moved", "leased/detached", "leased/deleted")
	f.putKeys(ctx, f.grantLease(ctx, revokedLease, getTTL(revokedLease)), "leased/revoked")
}

func (f *stateFixture) changeLeases(ctx context.Context) {
	f.putKeys(ctx, f.grantLease(ctx, newLease, getTTL(newLease)), "leased/moved", "leased/new")
	f.revokeLease(ctx, f.writer.Client(), revokedLease)
	deleteKeys(ctx, f.Cluster, f.writer, f.formatName("leased/deleted"))
	f.putKeys(ctx, clientv3.NoLease, "leased/detached")
}

func (f *stateFixture) verifyLeases(ctx context.Context) {
	client := f.target.Client()
	for _, lease := range []int{keptLease, newLease} {
		status := RetryIdempotentCall(ctx, f.Cluster, func(ctx context.Context) (*clientv3.LeaseTimeToLiveResponse, error) {
			return client.TimeToLive(ctx, f.getLeaseID(lease))
		})
		Expect(status.TTL).To(BeNumerically("~", getTTL(lease), longTTL/2), "the seconds left of a lease that was granted for %d", getTTL(lease))
		Expect(RetryIdempotentCall(ctx, f.Cluster, func(ctx context.Context) (*clientv3.LeaseKeepAliveResponse, error) {
			return client.KeepAliveOnce(ctx, f.getLeaseID(lease))
		}).TTL).To(Equal(getTTL(lease)), "the seconds that a renewal gives")
	}
	Expect(RetryOnTransientError(ctx, f.Cluster, func(ctx context.Context) error {
		return GetError(client.Put(ctx, "refused", "v", clientv3.WithLease(f.getLeaseID(revokedLease))))
	})).To(FailWith(rpctypes.ErrLeaseNotFound), "a put with a revoked lease")

	// A put compares its lease with the one that the member has recorded for the key, so a stale record shows here.
	for _, name := range []string{"leased/revoked", "leased/deleted", "leased/moved"} {
		putKey(ctx, f.Cluster, f.target, f.formatName(name), "without a lease")
	}
	putKey(ctx, f.Cluster, f.target, f.formatName("leased/detached"), "attached again", clientv3.WithLease(f.getLeaseID(keptLease)))
	watchCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	deletions := f.watchDeletions(watchCtx, f.formatName("leased/"), 0)
	f.revokeLease(ctx, client, keptLease)
	expectDeletion(ctx, deletions, f.formatName("leased/detached"), f.formatName("leased/kept"))
	f.revokeLease(ctx, client, newLease)
	expectDeletion(ctx, deletions, f.formatName("leased/new"))
}

// checkLeaseExpiry checks that a lease that was granted before the transition expires after it, and takes its key.
func (f *stateFixture) checkLeaseExpiry(ctx context.Context) {
	GinkgoHelper()
	f.selectMembers(ctx)
	f.beginTransition(ctx)
	key, revision := f.formatName("expiring"), int64(0)
	// On a busy machine a short lease can expire before its key is written.
	err := rpctypes.ErrLeaseNotFound
	for ttl := int64(3); errors.Is(err, rpctypes.ErrLeaseNotFound) && ttl < 20; ttl *= 2 {
		lease := f.grantLease(ctx, expiringLease, ttl)
		err = RetryOnTransientError(ctx, f.Cluster, func(ctx context.Context) error {
			response, err := f.writer.Client().Put(ctx, key, "v", clientv3.WithLease(lease))
			if err == nil {
				revision = response.Header.Revision
			}
			return err
		})
	}
	Expect(err).To(Succeed())
	f.completeTransition(ctx)
	watchCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	expectDeletion(ctx, f.watchDeletions(watchCtx, key, revision), key)
	expected := readWholeState(ctx, f.Cluster, f.target)
	Expect(expected.Leases).To(BeEmpty(), "the leases of %s after the last one expired", f.target)
	f.expectOtherVotersAgree(ctx, expected)
}

// watchDeletions returns once the target has created the watch. A startRevision of 0 selects only later deletions.
func (f *stateFixture) watchDeletions(ctx context.Context, prefix string, startRevision int64) clientv3.WatchChan {
	GinkgoHelper()
	responses := f.target.Client().Watch(ctx, prefix,
		clientv3.WithPrefix(), clientv3.WithRev(startRevision), clientv3.WithFilterPut(), clientv3.WithCreatedNotify())
	Eventually(ctx, responses).Should(Receive(HaveField("Created", true)), "the creation of a watch on %s", f.target)
	return responses
}

// expectDeletion asserts that the next response of the watch deletes exactly expectedKeys, which must be sorted.
func expectDeletion(ctx context.Context, responses clientv3.WatchChan, expectedKeys ...string) {
	GinkgoHelper()
	var response clientv3.WatchResponse
	Eventually(ctx, responses).Should(Receive(&response), "the keys %q must be deleted with their lease", expectedKeys)
	var keys []string
	for _, event := range response.Events {
		keys = append(keys, string(event.Kv.Key))
	}
	if slices.Sort(keys); !slices.Equal(keys, expectedKeys) {
		Fail(fmt.Sprintf("the end of a lease must delete exactly the keys %q, but deleted %q (watch error: %v)", expectedKeys, keys, response.Err()))
	}
}
