package data

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerQuorumSpecs() {
	Describe("Every member", func() {
		It("shows a write as soon as another has acknowledged it, under its own name", ID("data.members.same-answers"), func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{Members: 3})
			for round := range 12 {
				writer := c.Member(round % 3)
				written := RetryIdempotentCall(ctx, c, func(ctx context.Context) (*clientv3.PutResponse, error) {
					return writer.Client().Put(ctx, "k", strconv.Itoa(round))
				}).Header
				for _, m := range c.Members() {
					read := Must(m.Client().Get(ctx, "k"))
					Expect(formatPairs(read.Kvs)).To(HaveExactElements(fmt.Sprint("k=", round)), "on %s, after %s acknowledged revision %d", m, writer, written.Revision)
					Expect(read.Header.Revision).To(Equal(written.Revision), "the revision of %s", m)
					Expect(read.Header.ClusterId).To(Equal(written.ClusterId), "the cluster id of %s", m)
					Expect(read.Header.MemberId).To(Equal(m.ID()), "the member id of %s", m)
				}
			}
		})
	})

	Describe("A member without a quorum", func() {
		It("serves serializable reads, but no linearizable read and no write", ID("data.quorum.lost"), func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{Members: 3})
			survivor := Must(c.Leader(ctx))
			putKeyWithRetry(ctx, c, survivor.Client(), "k", "v")
			for _, m := range c.Members() {
				if m != survivor {
					Expect(m.Kill()).To(Succeed())
				}
			}
			expectNoLinearizableRead(ctx, survivor)
			Expect(GetError(survivor.Client().Put(withShortTimeout(ctx), "k", "w"))).NotTo(Succeed(), "%s must not acknowledge a write alone", survivor)
			Expect(listAllPairs(ctx, survivor.Client(), clientv3.WithSerializable())).To(HaveExactElements("k=v"))
			Eventually(ctx, func() error {
				return GetError(pb.NewKVClient(survivor.Conn()).Range(clientv3.WithRequireLeader(ctx), &pb.RangeRequest{Key: []byte("k"), Serializable: true}))
			}).Should(FailWith(rpctypes.ErrNoLeader), "a request that requires a leader")
		})

		It("ends each call that needs one with a retryable error, and serves the others", ID("data.quorum.timeouts"), ReleaseOnly, func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{Members: 2})
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			m := followers[0]
			lease := int64(mustRespond(m.Client().Grant(ctx, longTTL)).ID)
			revision := putKeyWithRetry(ctx, c, m.Client(), "k", "v")
			Expect(leader.Kill()).To(Succeed())
			awaitNoLeader(ctx, m)

			kv, leases, key := pb.NewKVClient(m.Conn()), pb.NewLeaseClient(m.Conn()), []byte("k")
			linearizable, serializable := &pb.RangeRequest{Key: key}, &pb.RangeRequest{Key: key, Serializable: true}
			newReadTxn := func(success, failure *pb.RangeRequest) *pb.TxnRequest {
				return &pb.TxnRequest{Success: []*pb.RequestOp{newRawRange(success)}, Failure: []*pb.RequestOp{newRawRange(failure)}}
			}
			// A read can wait for the timeout of an earlier read, and then for its own.
			callCtx, cancel := context.WithTimeout(ctx, 2*c.Config().Patience())
			defer cancel()
			Expect(GetError(kv.Txn(callCtx, newReadTxn(serializable, serializable)))).To(Succeed(), "a transaction of serializable reads")
			calls := map[string]func() error{
				"Range":                                func() error { return GetError(kv.Range(callCtx, linearizable)) },
				"Txn with a linearizable success read": func() error { return GetError(kv.Txn(callCtx, newReadTxn(linearizable, serializable))) },
				"Txn with a linearizable failure read": func() error { return GetError(kv.Txn(callCtx, newReadTxn(serializable, linearizable))) },
				"Txn with a put":                       func() error { return GetError(kv.Txn(callCtx, newRawTxn(newRawPut(&pb.PutRequest{Key: key})))) },
				"Put":                                  func() error { return GetError(kv.Put(callCtx, &pb.PutRequest{Key: key})) },
				"DeleteRange":                          func() error { return GetError(kv.DeleteRange(callCtx, &pb.DeleteRangeRequest{Key: key})) },
				"Compact": func() error {
					return GetError(kv.Compact(callCtx, &pb.CompactionRequest{Revision: revision, Physical: true}))
				},
				"LeaseGrant":      func() error { return GetError(leases.LeaseGrant(callCtx, &pb.LeaseGrantRequest{TTL: longTTL})) },
				"LeaseRevoke":     func() error { return GetError(leases.LeaseRevoke(callCtx, &pb.LeaseRevokeRequest{ID: lease})) },
				"LeaseTimeToLive": func() error { return GetError(leases.LeaseTimeToLive(callCtx, &pb.LeaseTimeToLiveRequest{ID: lease})) },
				"LeaseKeepAlive":  func() error { return GetError(sendKeepAlive(callCtx, leases, lease)) },
			}
			if m.Version().Has(fixtures.RangeStream) {
				Expect(formatPairs(mergeChunks(Must(readRangeStream(callCtx, kv, serializable))).Kvs)).To(HaveExactElements("k=v"), "a serializable streamed range")
				calls["RangeStream"] = func() error { return GetError(readRangeStream(callCtx, kv, linearizable)) }
			}
			var group sync.WaitGroup
			for name, call := range calls {
				group.Go(func() {
					if err := call(); !framework.Unanswered(err) {
						env.CancelSpec(fmt.Errorf("%s on %s must fail with a retryable error without a quorum, but its result is %v", name, m, status.Convert(err)))
					} else if callCtx.Err() != nil && ctx.Err() == nil {
						env.CancelSpec(fmt.Errorf("%s on %s did not time out within %s without a quorum", name, m, 2*c.Config().Patience()))
					}
				})
			}
			group.Wait()
		})

		It("gives no stale linearizable read while the others move on, and catches up afterwards", ID("data.quorum.isolated-leader"), func(ctx SpecContext) {
			c, formerLeader := isolateLeader(ctx, expectNoLinearizableRead)
			expectNoLinearizableRead(ctx, formerLeader)
			Expect(listAllPairs(ctx, formerLeader.Client(), clientv3.WithSerializable())).To(HaveExactElements("k=old"))
			Expect(c.Heal(ctx)).To(Succeed())
			Expect(formerLeader.AwaitReady(ctx)).To(Succeed())
			Expect(listAllPairs(ctx, formerLeader.Client())).To(HaveExactElements("k=new"))
		})

		It("does not judge a transaction's comparisons on stale keys", ID("data.quorum.comparisons"), func(ctx SpecContext) {
			_, formerLeader := isolateLeader(ctx, func(context.Context, *framework.Member) {})
			stale := func() clientv3.Txn {
				return formerLeader.Client().Txn(withShortTimeout(ctx)).If(clientv3.Compare(clientv3.Value("k"), "=", "old"))
			}
			Expect(GetError(stale().Else(clientv3.OpGet("k")).Commit())).NotTo(Succeed(), "%s must not answer a comparison with a read", formerLeader)
			if response, err := stale().Commit(); err == nil {
				FailWithCode(compareOnlyTxnCode, "a transaction of comparisons alone was answered without a quorum: %s said %t to k being \"old\" at revision %d, "+
					"after \"new\" had been acknowledged", formerLeader, response.Succeeded, response.Header.Revision)
			}
		})
	})

	It("A linearizable read succeeds although its first requests to the leader are lost", ID("data.quorum.read-retries"), Injects(framework.FaultPartition), func(ctx SpecContext) {
		// The partition is shorter than this election timeout. An election or a slow machine can still interrupt one attempt.
		const attemptCount = 2
		c := startCluster(ctx, framework.Config{Members: 2, Faults: true, Settings: settings.Values{"election-timeout": "4000", "heartbeat-interval": "100"}})
		var err error
		for range attemptCount {
			_, followers := WaitForLeaderAndFollowers(ctx, c)
			m, result := followers[0], make(chan error, 1)
			kv, request := pb.NewKVClient(m.Conn()), &pb.RangeRequest{Key: []byte("k")}
			Expect(c.Isolate(ctx, m)).To(Succeed())
			go func() { result <- GetError(kv.Range(ctx, request)) }()
			select {
			case err = <-result:
				Expect(err).NotTo(Succeed(), "%s must not answer a linearizable range without a quorum", m)
				result <- err
			case <-withShortTimeout(ctx).Done():
			}
			Expect(c.Heal(ctx)).To(Succeed())
			if err = <-result; !framework.Unanswered(err) {
				break
			}
		}
		Expect(err).To(Succeed(), "a read that was sent during a short partition, in the last of %d attempts", attemptCount)
	})

	Describe("A leader that was frozen and replaced", func() {
		It("gives no stale answer to the reads that waited for it", ID("data.quorum.paused-leader"), Injects(framework.FaultPause), func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{Members: 3})
			paused := Must(c.Leader(ctx))
			kv, request := pb.NewKVClient(paused.Conn()), &pb.RangeRequest{Key: []byte("k")}
			putKeyWithRetry(ctx, c, paused.Client(), "k", "old")
			Expect(paused.Pause(ctx)).To(Succeed())
			revision := putKeyWithRetry(ctx, c, Must(c.Leader(ctx)).Client(), "k", "new")

			// SendMsg queues the request without waiting for a response, so these wait in the paused member's socket.
			var waiting []grpc.ClientStream
			for range 8 {
				stream := Must(paused.Conn().NewStream(ctx, &grpc.StreamDesc{}, pb.KV_Range_FullMethodName))
				Expect(stream.SendMsg(request)).To(Succeed())
				waiting = append(waiting, stream)
			}
			Expect(paused.Resume()).To(Succeed())
			for _, stream := range waiting {
				if read := (&pb.RangeResponse{}); stream.RecvMsg(read) == nil {
					Expect(formatPairs(read.Kvs)).To(HaveExactElements("k=new"), "a read sent to %s after revision %d was acknowledged", paused, revision)
				}
			}
			Expect(paused.AwaitReady(ctx)).To(Succeed())
			Expect(formatPairs(Must(kv.Range(ctx, request)).Kvs)).To(HaveExactElements("k=new"))
		})
	})
}

// isolateLeader leaves the former leader with k=old and the others with k=new. It calls afterIsolation before that
// member has necessarily stepped down.
func isolateLeader(ctx context.Context, afterIsolation func(context.Context, *framework.Member)) (*framework.Cluster, *framework.Member) {
	GinkgoHelper()
	c := startCluster(ctx, framework.Config{Members: 3, Faults: true})
	formerLeader := Must(c.Leader(ctx))
	putKeyWithRetry(ctx, c, formerLeader.Client(), "k", "old")
	Expect(c.Isolate(ctx, formerLeader)).To(Succeed())
	afterIsolation(ctx, formerLeader)
	putKeyWithRetry(ctx, c, Must(c.Leader(ctx)).Client(), "k", "new")
	return c, formerLeader
}

func expectNoLinearizableRead(ctx context.Context, m *framework.Member) {
	GinkgoHelper()
	Expect(GetError(m.Client().Get(withShortTimeout(ctx), "k"))).NotTo(Succeed(), "%s must not answer a linearizable range without a quorum", m)
	Expect(GetError(commitTxn(withShortTimeout(ctx), m.Client(), clientv3.OpGet("k")))).NotTo(Succeed(), "%s must not answer a read-only transaction without a quorum", m)
}

func awaitNoLeader(ctx context.Context, m *framework.Member) {
	GinkgoHelper()
	Eventually(ctx, m.Status).WithPolling(100*time.Millisecond).Should(HaveField("Leader", BeZero()), "%s must report that it has no leader", m)
}
