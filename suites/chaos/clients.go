package chaos

import (
	"context"
	"errors"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// clientFaults declares the faults of the specs on a client's link.
var clientFaults = Injects(framework.FaultBlockClients, framework.FaultDelayClients, framework.FaultDropResponses)

// indefiniteLatency holds a client's bytes until Heal.
const indefiniteLatency = time.Hour

func startWithClientFaults(ctx context.Context, memberCount int) *framework.Cluster {
	GinkgoHelper()
	config := newClusterConfig(memberCount)
	config.ClientFaults = true
	return env.StartCluster(ctx, WithMinimumLimits(config))
}

func registerClientSpecs() {
	Describe("When a client's link fails,", clientFaults, func() {
		It("its watch resumes on any member with no gap and no duplicate", ID("chaos.clients.watch-resumes"), expectWatchResumes)
		It("a transaction that it retries through another member is applied once", ID("chaos.clients.transaction-once"), expectTransactionAppliedOnce)
		It("its leases last for their TTL, and then expire with their keys", ID("chaos.clients.lease-expires"), expectLeaseExpires)
		It("a renewal whose response is lost still renews its lease", ID("chaos.clients.lost-renewal"), expectLostRenewalCounts)
	})
}

// watchedKeys writes keys past the client proxies, and checks the events that a watch through them delivers.
type watchedKeys struct {
	cluster *framework.Cluster
	events  clientv3.WatchChan
	// receivedRevision is the revision of the last event. Every revision of the cluster is a put of one watched key.
	receivedRevision, writtenRevision int64
	// valuesByRevision holds the acknowledged writes.
	valuesByRevision map[int64]string
}

func (w *watchedKeys) putKeys(ctx context.Context, count int) {
	GinkgoHelper()
	for i := range count {
		value := fmt.Sprint("after revision ", w.writtenRevision)
		w.writtenRevision = RetryIdempotentCall(ctx, w.cluster, func(ctx context.Context) (*clientv3.PutResponse, error) {
			return w.cluster.Member(0).DirectClient().Put(ctx, fmt.Sprint("watched/", i), value)
		}).Header.Revision
		w.valuesByRevision[w.writtenRevision] = value
	}
}

func (w *watchedKeys) expectAllEvents(ctx context.Context) {
	GinkgoHelper()
	for w.receivedRevision < w.writtenRevision {
		var response clientv3.WatchResponse
		Eventually(ctx, w.events).WithTimeout(w.cluster.Config().Patience()).Should(Receive(&response), "no event came after revision %d", w.receivedRevision)
		Expect(response.Err()).To(Succeed())
		for _, event := range response.Events {
			w.receivedRevision++
			Expect(event.Kv.ModRevision).To(Equal(w.receivedRevision), "the watch skipped or repeated a revision")
			if value, isAcknowledged := w.valuesByRevision[w.receivedRevision]; isAcknowledged {
				Expect(string(event.Kv.Value)).To(Equal(value), "the value in the event of revision %d", w.receivedRevision)
			}
		}
	}
}

func expectWatchResumes(ctx SpecContext) {
	c := startWithClientFaults(ctx, 3)
	w := &watchedKeys{cluster: c, receivedRevision: 1, valuesByRevision: map[int64]string{}}
	w.events = c.Client().Watch(ctx, "watched/", clientv3.WithPrefix(), clientv3.WithRev(2))
	w.putKeys(ctx, 3)
	w.expectAllEvents(ctx)
	for _, fault := range []*framework.Fault{framework.FaultDropResponses, framework.FaultBlockClients, framework.FaultDelayClients} {
		for _, next := range c.Members() {
			By(fmt.Sprintf("writing during the fault %q on all members, and then letting the client reach only %s", fault.Name(), next))
			Expect(fault.Inject(ctx, c, framework.FaultTarget{Members: c.Members(), Latency: indefiniteLatency})).To(Succeed())
			w.putKeys(ctx, 5)
			select {
			case response := <-w.events:
				if len(response.Events) > 0 && response.Events[0].Kv.ModRevision > w.receivedRevision {
					env.AbortAsInconclusive(fmt.Sprintf("an event arrived during the fault %q", fault.Name()))
				}
				Expect(response.Err()).To(Succeed())
				Expect(response.Events).To(BeEmpty(), "the watch repeated a revision")
			default:
			}
			Expect(framework.FaultBlockClients.Inject(ctx, c, framework.FaultTarget{Members: c.Members()})).To(Succeed())
			Expect(c.HealMember(ctx, next)).To(Succeed())
			w.putKeys(ctx, 2)
			w.expectAllEvents(ctx)
			Expect(c.Heal(ctx)).To(Succeed())
		}
	}
}

const counterKey = "counter"

// sendIncrement puts value to counterKey through conn if that key has the given version.
func sendIncrement(ctx context.Context, conn *grpc.ClientConn, version int64, value string) (*pb.TxnResponse, error) {
	return pb.NewKVClient(conn).Txn(ctx, &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: []byte(counterKey), Target: pb.Compare_VERSION, TargetUnion: &pb.Compare_Version{Version: version}}},
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: []byte(counterKey), Value: []byte(value)}}}},
	}, grpc.WaitForReady(true))
}

// readCounter returns counterKey as m has it, or nil.
func readCounter(ctx context.Context, m *framework.Member) (*mvccpb.KeyValue, error) {
	response, err := m.DirectClient().Get(ctx, counterKey)
	if err != nil || len(response.Kvs) == 0 {
		return nil, err
	}
	return response.Kvs[0], nil
}

func expectTransactionAppliedOnce(ctx SpecContext) {
	c := startWithClientFaults(ctx, 3)
	var version int64
	retryThrough := func(m *framework.Member) *pb.TxnResponse {
		GinkgoHelper()
		return RetryIdempotentCall(ctx, c, func(ctx context.Context) (*pb.TxnResponse, error) {
			return sendIncrement(ctx, m.Conn(), version, "retry")
		})
	}
	expectOneIncrement := func(value string) {
		GinkgoHelper()
		version++
		for _, m := range c.Members() {
			counter := RetryIdempotentCall(ctx, c, func(ctx context.Context) (*mvccpb.KeyValue, error) { return readCounter(ctx, m) })
			Expect(counter.GetVersion()).To(Equal(version), "the number of applied transactions on %s", m)
			Expect(string(counter.GetValue())).To(Equal(value), "the attempt that %s has applied", m)
		}
	}
	for index, first := range c.Members() {
		second := c.Member((index + 1) % 3)

		By(fmt.Sprintf("losing the response of %s, and retrying through %s", first, second))
		Expect(c.DropResponses(ctx, first)).To(Succeed())
		Expect(c.Await(ctx, "the transaction to be applied", func(ctx context.Context) error {
			if err := sendWithoutResponse(ctx, func(ctx context.Context) error {
				return GetError(sendIncrement(ctx, first.Conn(), version, "original"))
			}); err != nil {
				return err
			}
			counter, err := readCounter(ctx, first)
			if err == nil && counter.GetVersion() == version {
				return errors.New("the counter is unchanged")
			}
			return err
		})).To(Succeed())
		Expect(retryThrough(second).Succeeded).To(BeFalse(), "the retry of an applied transaction passed its comparison")
		Expect(c.Heal(ctx)).To(Succeed())
		expectOneIncrement("original")

		By(fmt.Sprintf("delaying the request to %s until after its retry through %s", first, second))
		conn := Must(first.Dial())
		RetryIdempotentCall(ctx, c, func(ctx context.Context) (*pb.RangeResponse, error) {
			return pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte(counterKey)})
		})
		Expect(c.DelayClients(ctx, first, indefiniteLatency)).To(Succeed())
		var lateResponse *pb.TxnResponse
		lateResult := make(chan error, 1)
		go func() {
			var err error
			lateResponse, err = sendIncrement(ctx, conn, version, "original")
			lateResult <- err
		}()
		retryThrough(second)
		if len(lateResult) > 0 {
			env.AbortAsInconclusive(fmt.Sprintf("the delayed transaction ended before Heal: %v", <-lateResult))
		}
		Expect(c.Heal(ctx)).To(Succeed())
		if err := <-lateResult; !framework.Unanswered(err) {
			Expect(err).To(Succeed())
			Expect(lateResponse.Succeeded).To(BeFalse(), "a transaction that arrived after its retry passed its comparison")
		}
		expectOneIncrement("retry")
	}
}

// sendWithoutResponse makes a call whose response is dropped, with a timeout that is a fraction of the one of ctx. It
// returns a permanent error if a response arrives.
func sendWithoutResponse(ctx context.Context, call func(context.Context) error) error {
	deadline, _ := ctx.Deadline()
	ctx, cancel := context.WithTimeout(ctx, time.Until(deadline)/10)
	defer cancel()
	if err := call(ctx); !framework.Unanswered(err) {
		return framework.NewPermanentError(errors.Join(fmt.Errorf("%w: a response arrived although responses are dropped", framework.ErrCannotJudge), err))
	}
	return nil
}
