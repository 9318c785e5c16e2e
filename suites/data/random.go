package data

import (
	"context"
	"errors"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/kvmodel"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/data/internal/modeltest"
)

func registerRandomSpecs() {
	Describe("Random ranges, puts, deletes and nested transactions", func() {
		It("get the answers of a reference model", ID("data.model.requests"), ClientSide, func(ctx SpecContext) {
			store, _ := connectStore(ctx)
			newModelTestRun(ctx, store).checkRequests(ctx, pb.NewKVClient(store.Dial(WithSkipOnRequestLimit(store))), 400)
		})

		It("get the answers of a reference model between compactions", ID("data.model.compactions"), Disposable, func(ctx SpecContext) {
			store, _ := connectStore(ctx)
			t, kv := newModelTestRun(ctx, store), pb.NewKVClient(store.Dial(WithSkipOnRequestLimit(store)))
			for round := range 8 {
				t.checkRequests(ctx, kv, 40)
				if revision := t.Checker.Revision - t.Rand.Int64N(8); revision > t.Checker.CompactRevision {
					Must(kv.Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: round%2 == 0}))
					t.Checker.CompactRevision = revision
				}
			}
		})

		It("get the answers of a reference model between restarts, defragmentations and compactions", ID("data.model.restarts"), func(ctx SpecContext) {
			store, _ := connectStore(ctx)
			m := store.Cluster.Member(0)
			t, kv := newModelTestRun(ctx, store), pb.NewKVClient(m.Conn())
			// The replay of a failed transaction meets the defect that data.txn.failure-changes-nothing reports.
			t.HistoricalReadsInTxns = !isAffectedBy(failedTxnDefect)
			// Under these settings a read finds recent writes in the database, in etcd's buffers, or in both.
			for round, batchLimit := range []string{"10000", "1", "7", "10000"} {
				t.checkRequests(ctx, kv, 60)
				if revision := t.Checker.Revision - t.Rand.Int64N(8); revision > t.Checker.CompactRevision {
					Must(kv.Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: round%2 == 0}))
					t.Checker.CompactRevision = revision
				}
				t.checkRequests(ctx, kv, 20)
				By("killing the member, and starting it with --backend-batch-limit=" + batchLimit)
				m.Settings["backend-batch-limit"], m.Settings["backend-batch-interval"] = batchLimit, "10m"
				Expect(m.Kill()).To(Succeed())
				Expect(m.Start(ctx)).To(Succeed())
				t.checkRequests(ctx, kv, 100)
				Must(m.Client().Defragment(ctx, m.ClientURL()))
			}
		})

		It("get the answers of a reference model from whichever member is asked", ID("data.model.members"), func(ctx SpecContext) {
			store := env.Connect(ctx, WithMinimumLimits(framework.Config{Members: 3}))
			t := newModelTestRun(ctx, store)
			for i := range 120 {
				m := store.Cluster.Member(i % 3)
				By("asking " + m.String())
				t.checkRequests(ctx, pb.NewKVClient(m.Conn()), 1)
			}
		})
	})
}

// modelTestRun is a seeded sequence of requests whose responses are compared with the model.
type modelTestRun struct{ modeltest.Generator }

func newModelTestRun(ctx context.Context, store *env.Store) modelTestRun {
	GinkgoHelper()
	// data.range.keys-only reports the known defect. The members of a running store may have any version.
	checker := &modeltest.Checker{Shared: store.Cluster == nil}
	checker.AllowKeysOnlyWithoutLease = checker.Shared || isAffectedBy(keysOnlyLeaseDefect)
	for range 2 {
		checker.Leases = append(checker.Leases, int64(grantLease(ctx, store.Client, longTTL)))
	}
	revoked := grantLease(ctx, store.Client, longTTL)
	Must(store.Client.Revoke(ctx, revoked))
	checker.Revision = Must(store.Client.Get(ctx, store.Prefix)).Header.Revision
	return modelTestRun{modeltest.Generator{
		Rand: env.NewRand(), Checker: checker, Prefix: store.Prefix, RevokedLease: int64(revoked),
		HistoricalReadsInTxns: store.Cluster != nil && len(store.Cluster.Members()) == 1,
	}}
}

func isAffectedBy(defect defects.Known) bool {
	version := env.BinaryUnderTest().Version
	version.Suffix = ""
	return defect.Affects(version.String())
}

func (t modelTestRun) checkRequests(ctx context.Context, kv pb.KVClient, requests int) {
	GinkgoHelper()
	for range requests {
		request := t.GenerateRequest()
		response, err := kvmodel.SendRequest(ctx, kv, request)
		if status.Code(err) == codes.Unimplemented || errors.Is(err, framework.ErrUnsupported) {
			Expect(err).To(Succeed())
		}
		abortOnTransientError(err)
		Expect(t.Checker.CheckResponse(request, response, err)).To(Succeed())
	}
}
