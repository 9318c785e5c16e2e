package data

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerHeaderSpecs() {
	Describe("A response header", func() {
		It("gives the cluster, the member, the term and the revision, for every call", ID("data.headers.every-call"), func(ctx SpecContext) {
			for _, m := range startCluster(ctx, framework.Config{Members: 2}).Members() {
				By("calling " + m.String())
				checkHeadersOfCalls(ctx, m)
			}
		})

		It("in a transaction gives the new revision from the first write on", ID("data.headers.transaction"), func(ctx SpecContext) {
			kv := startCluster(ctx, framework.Config{}).Client()
			read, emptyDelete := clientv3.OpGet("k"), clientv3.OpDelete("absent")
			for name, write := range map[string]clientv3.Op{"a put": clientv3.OpPut("k", "v"), "a delete": clientv3.OpDelete("k")} {
				before := putKey(ctx, kv, "k", "v")
				var revisions []int64
				for _, response := range Must(commitTxn(ctx, kv, read, emptyDelete, write, read, emptyDelete)).Responses {
					revisions = append(revisions, max(response.GetResponseRange().GetHeader().GetRevision(),
						response.GetResponsePut().GetHeader().GetRevision(), response.GetResponseDeleteRange().GetHeader().GetRevision()))
				}
				Expect(revisions).To(HaveExactElements(before, before, before+1, before+1, before+1),
					"the revisions of a read and a delete of an absent key, before and after %s", name)
			}
		})
	})
}

type responseWithHeader interface{ GetHeader() *pb.ResponseHeader }

// checkHeadersOfCalls makes each key-value, lease, lock and election call on m. No other client may write meanwhile.
func checkHeadersOfCalls(ctx context.Context, m *framework.Member) {
	GinkgoHelper()
	const leaseID, absentLeaseID = 1, 2
	key, conn := []byte("k"), m.Conn()
	kv, leases, locks, elections := pb.NewKVClient(conn), pb.NewLeaseClient(conn), v3lockpb.NewLockClient(conn), v3electionpb.NewElectionClient(conn)
	revision, status := mustRespond(kv.Range(ctx, &pb.RangeRequest{Key: key})).Header.GetRevision(), Must(m.Status(ctx))
	// expectHeader expects that the call has added revisionCount revisions.
	expectHeader := func(call string, revisionCount int64, response responseWithHeader) {
		GinkgoHelper()
		revision += revisionCount
		header := response.GetHeader()
		Expect(header.GetClusterId()).To(Equal(status.Header.ClusterId), "the cluster id in the response to %s", call)
		Expect(header.GetMemberId()).To(Equal(m.ID()), "the member id in the response to %s", call)
		Expect(header.GetRevision()).To(Equal(revision), "the revision in the response to %s", call)
		Expect(header.GetRaftTerm()).To(And(BeNumerically(">=", status.RaftTerm), BeNumerically("<=", Must(m.Status(ctx)).RaftTerm)), "the term in the response to %s", call)
	}

	put, read := &pb.PutRequest{Key: key}, &pb.RangeRequest{Key: key}
	expectHeader("Put", 1, mustRespond(kv.Put(ctx, put)))
	expectHeader("a Txn that writes", 1, mustRespond(kv.Txn(ctx, newRawTxn(newRawPut(put)))))
	expectHeader("a Txn that reads", 0, mustRespond(kv.Txn(ctx, newRawTxn(newRawRange(read)))))
	for _, request := range []*pb.RangeRequest{read, {Key: key, Serializable: true}, {Key: key, Revision: revision - 1}, {Key: key, CountOnly: true}} {
		expectHeader("Range {"+request.String()+"}", 0, mustRespond(kv.Range(ctx, request)))
		if m.Version().Has(fixtures.RangeStream) {
			expectHeader("RangeStream {"+request.String()+"}", 0, mergeChunks(mustRespond(readRangeStream(ctx, kv, request))))
		}
	}
	expectHeader("DeleteRange", 1, mustRespond(kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: key})))
	expectHeader("a DeleteRange of no key", 0, mustRespond(kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: key})))
	expectHeader("Compact", 0, mustRespond(kv.Compact(ctx, &pb.CompactionRequest{Revision: revision - 1})))
	expectHeader("Hash", 0, mustRespond(pb.NewMaintenanceClient(conn).Hash(ctx, &pb.HashRequest{})))
	expectHeader("HashKV", 0, mustRespond(pb.NewMaintenanceClient(conn).HashKV(ctx, &pb.HashKVRequest{})))

	expectHeader("LeaseGrant", 0, mustRespond(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: leaseID, TTL: longTTL})))
	expectHeader("LeaseLeases", 0, mustRespond(leases.LeaseLeases(ctx, &pb.LeaseLeasesRequest{})))
	for _, id := range []int64{leaseID, absentLeaseID} {
		expectHeader("LeaseTimeToLive", 0, mustRespond(leases.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: id})))
		expectHeader("LeaseKeepAlive", 0, mustRespond(sendKeepAlive(ctx, leases, id)))
	}

	lock := mustRespond(locks.Lock(ctx, &v3lockpb.LockRequest{Name: key, Lease: leaseID}))
	expectHeader("Lock", 1, lock)
	expectHeader("Unlock", 1, mustRespond(locks.Unlock(ctx, &v3lockpb.UnlockRequest{Key: lock.Key})))
	campaign := mustRespond(elections.Campaign(ctx, &v3electionpb.CampaignRequest{Name: key, Lease: leaseID}))
	expectHeader("Campaign", 1, campaign)
	expectHeader("Proclaim", 1, mustRespond(elections.Proclaim(ctx, &v3electionpb.ProclaimRequest{Leader: campaign.Leader})))
	expectHeader("Leader", 0, mustRespond(elections.Leader(ctx, &v3electionpb.LeaderRequest{Name: key})))
	observerCtx, cancel := context.WithCancel(ctx)
	defer cancel()
	expectHeader("Observe", 0, mustRespond(Must(elections.Observe(observerCtx, &v3electionpb.LeaderRequest{Name: key})).Recv()))
	expectHeader("Resign", 1, mustRespond(elections.Resign(ctx, &v3electionpb.ResignRequest{Leader: campaign.Leader})))

	expectHeader("a Put with a lease", 1, mustRespond(kv.Put(ctx, &pb.PutRequest{Key: key, Lease: leaseID})))
	expectHeader("LeaseRevoke", 1, mustRespond(leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: leaseID})))
}
