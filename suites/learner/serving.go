package learner

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerServingSpecs() {
	Describe("A learner", func() {
		It("serves its status and serializable reads, past revisions included", ID("learner.serve.status-and-stale-reads"), Smoke, func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			first := Must(c.Client().Put(ctx, "key", "before")).Header.Revision
			learner := Must(c.AddLearner(ctx))
			expectRole(ctx, learner, "learner")
			expectRole(ctx, c.Member(0), "voter")
			Expect(Must(learner.Status(ctx)).Leader).To(Equal(c.Member(0).ID()), "the leader that the learner reports")

			Expect(PutWithRetry(ctx, c, c.Member(0), "key", "after")).To(Succeed())
			waitForValue(ctx, learner, "key", "after")
			past := Must(pb.NewKVClient(learner.Conn()).Range(ctx, &pb.RangeRequest{Key: []byte("key"), Revision: first, Serializable: true}))
			Expect(past.Kvs).To(HaveExactElements(HaveField("Value", []byte("before"))), "the key at revision %d", first)
		})

		It("serves a snapshot of its database", ID("learner.serve.snapshot"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.LearnerSnapshots)
			c := env.StartCluster(ctx, framework.Config{})
			Expect(ReadStoredMembership(ctx, Must(c.AddLearner(ctx)))).To(HaveMembers(1, 1))
		})

		It("refuses writes, linearizable reads, watches, leases and membership calls", ID("learner.serve.refuses-the-rest"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			learner := Must(c.AddLearner(ctx))
			revision := Must(c.Client().Put(ctx, "key", "value")).Header.Revision

			for call, err := range makeVoterOnlyCalls(ctx, learner, Must(c.Prepare()).PeerURL()) {
				Expect(err).To(FailWith(rpctypes.ErrGRPCNotSupportedForLearner), "%s on the learner", call)
			}
			Expect(Must(c.Client().Get(ctx, "key")).Header.Revision).To(Equal(revision), "the revision after refused calls")
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
		})
	})
}

// expectRole checks the role in a member's own status: "learner" or "voter".
func expectRole(ctx context.Context, m *framework.Member, role string) {
	GinkgoHelper()
	reported := "voter"
	if Must(m.Status(ctx)).IsLearner {
		reported = "learner"
	}
	Expect(reported).To(Equal(role), "the role in the status of %s", m)
}

// makeVoterOnlyCalls makes each call that only a voter may serve, and returns the errors by name.
func makeVoterOnlyCalls(ctx context.Context, m *framework.Member, sparePeerURL string) map[string]error {
	// A stream that is wrongly accepted sends nothing, so the wait for its error needs a timeout.
	ctx, cancel := context.WithTimeout(ctx, framework.Config{}.Patience())
	defer cancel()
	conn, key := m.Conn(), []byte("key")
	kv, leases, cluster := pb.NewKVClient(conn), pb.NewLeaseClient(conn), pb.NewClusterClient(conn)
	put := &pb.PutRequest{Key: key}
	return map[string]error{
		"a put":               GetError(kv.Put(ctx, put)),
		"a delete":            GetError(kv.DeleteRange(ctx, &pb.DeleteRangeRequest{Key: key})),
		"a transaction":       GetError(kv.Txn(ctx, &pb.TxnRequest{Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: put}}}})),
		"a linearizable read": GetError(kv.Range(ctx, &pb.RangeRequest{Key: key})),
		"a compaction":        GetError(kv.Compact(ctx, &pb.CompactionRequest{Revision: 1})),
		"a lease grant":       GetError(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: 60})),
		"a lease revocation":  GetError(leases.LeaseRevoke(ctx, &pb.LeaseRevokeRequest{ID: 1})),
		"adding a member":     newAddVoterRequest(sparePeerURL)(ctx, cluster),
		"promoting itself":    newPromoteRequest(m.ID())(ctx, cluster),
		"removing itself":     newRemoveRequest(m.ID())(ctx, cluster),
		"a lease renewal":     receiveFirstResponse(leases.LeaseKeepAlive(ctx)),
		"a watch":             receiveFirstResponse(pb.NewWatchClient(conn).Watch(ctx)),
	}
}

func receiveFirstResponse[Request, Response any](stream grpc.BidiStreamingClient[Request, Response], err error) error {
	if err != nil {
		return err
	}
	return GetError(stream.Recv())
}
