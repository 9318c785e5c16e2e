package chaos

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/history"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const putsPerTransaction = 100

func registerCrashSpecs() {
	Describe("A crash", func() {
		It("under 100 writers at full speed loses nothing", ID("chaos.crash.under-load"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, newClusterConfig(3))
			traffic := StartTraffic(c, WithWriters(100), WithRate(history.Unthrottled))
			Expect(traffic.Flows(ctx)).To(Succeed())
			Expect(c.KillAll()).To(Succeed())
			Expect(recoverCluster(ctx, c, traffic)).To(Succeed())
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		// A member must not persist an entry's index as applied before it has stored the entry's effect. Slow
		// comparisons widen the window between the two, so that nearly every backend commit happens inside it.
		It("in the midst of applying entries leaves the members in agreement", ID("chaos.crash.while-applying"), func(ctx SpecContext) {
			config := newClusterConfig(3)
			config.Settings["backend-batch-interval"] = "5ms"
			config.Settings["max-txn-ops"] = fmt.Sprint(putsPerTransaction)
			c := env.StartCluster(ctx, config)
			slowTransaction := prepareSlowTransaction(ctx, c)
			for round := range 4 {
				// m2 is never killed, because all three members could lose the same writes and still agree.
				target := c.Member(round % 2)
				By(fmt.Sprintf("killing %s while it applies slow transactions", target))
				killWhileApplying(ctx, c, target, slowTransaction)
				Expect(target.Start(ctx)).To(Succeed())
			}
			expectMembersAgree(ctx, c)
		})

		// A single member commits without a peer, so it must itself delay the response until the WAL write is done.
		// A large branch that is not taken makes an entry slow to write to the WAL and fast to apply.
		It("of a lone member, straight after an acknowledgement, keeps that write", ID("chaos.crash.after-acknowledgement"), func(ctx SpecContext) {
			config := newClusterConfig(1)
			// Short timers speed up the restarts, and are safe because a single member cannot lose an election.
			config.Settings["heartbeat-interval"], config.Settings["election-timeout"] = "20", "100"
			config.Settings["max-request-bytes"] = fmt.Sprint(5 << 20)
			c := env.StartCluster(ctx, config)
			m := c.Member(0)
			largeTransaction := &pb.TxnRequest{Success: newProbePutOps(nil), Failure: newProbePutOps(make([]byte, 4<<20))}
			for crashIndex := range 10 {
				written := RetryIdempotentCall(ctx, c, func(ctx context.Context) (*pb.TxnResponse, error) {
					return pb.NewKVClient(m.Conn()).Txn(ctx, largeTransaction)
				})
				Expect(m.Kill()).To(Succeed())
				Expect(m.Start(ctx)).To(Succeed())
				read := RetryIdempotentCall(ctx, c, func(ctx context.Context) (*pb.RangeResponse, error) { return getProbeKey(ctx, m) })
				Expect(read.Kvs).To(ConsistOf(HaveField("ModRevision", BeNumerically(">=", written.Header.Revision))),
					"after crash %d, %s has lost the write that it acknowledged at revision %d", crashIndex+1, m, written.Header.Revision)
				// Without the wipe, each restart would replay all earlier large entries.
				Expect(m.Wipe()).To(Succeed())
				Expect(m.Start(ctx)).To(Succeed())
			}
		})
	})
}

func newProbePutOps(value []byte) []*pb.RequestOp {
	return []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: probeKey, Value: value}}}}
}

// killWhileApplying sends txn to m continuously from two goroutines, and kills m after three responses.
func killWhileApplying(ctx context.Context, c *framework.Cluster, m *framework.Member, txn *pb.TxnRequest) {
	GinkgoHelper()
	var callers sync.WaitGroup
	defer callers.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var responseCount atomic.Int32
	for range 2 {
		callers.Go(func() {
			// Await delays the retries of failed calls, and returns when ctx ends.
			for ctx.Err() == nil && c.Await(ctx, "an answer", func(ctx context.Context) error {
				return GetError(pb.NewKVClient(m.Conn()).Txn(ctx, txn))
			}) == nil {
				responseCount.Add(1)
			}
		})
	}
	Eventually(ctx, responseCount.Load).WithPolling(5*time.Millisecond).Should(BeNumerically(">=", 3), "the transactions that %s answered", m)
	Expect(m.Kill()).To(Succeed())
}

// prepareSlowTransaction writes 1000 keys, and returns a transaction that compares all of them 16 times before its put.
func prepareSlowTransaction(ctx context.Context, c *framework.Cluster) *pb.TxnRequest {
	GinkgoHelper()
	const prefix = "compared/"
	for batch := range 10 {
		var puts []clientv3.Op
		for i := range putsPerTransaction {
			puts = append(puts, clientv3.OpPut(fmt.Sprint(prefix, batch, "/", i), ""))
		}
		RetryIdempotentCall(ctx, c, func(ctx context.Context) (*clientv3.TxnResponse, error) {
			return c.Client().Txn(ctx).Then(puts...).Commit()
		})
	}
	allExist := &pb.Compare{Key: []byte(prefix), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(prefix)),
		Target: pb.Compare_VERSION, Result: pb.Compare_GREATER, TargetUnion: &pb.Compare_Version{}}
	return &pb.TxnRequest{
		Compare: slices.Repeat([]*pb.Compare{allExist}, 16),
		Success: newProbePutOps(nil),
	}
}
