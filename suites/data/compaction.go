package data

import (
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerCompactionSpecs() {
	Describe("A compaction", func() {
		It("drops the history before its revision, and nothing from there on", ID("data.compaction.bounds"), Disposable, func(ctx SpecContext) {
			_, kv := connectStore(ctx)
			created := putKey(ctx, kv, "untouched", "1")
			putKey(ctx, kv, "gone", "1")
			putKey(ctx, kv, "k", "1")
			Must(kv.Delete(ctx, "gone"))
			revision := putKey(ctx, kv, "k", "2")
			putKey(ctx, kv, "k", "3")
			Must(kv.Compact(ctx, revision, clientv3.WithCompactPhysical()))

			Expect(GetError(kv.Get(ctx, "k", clientv3.WithRev(revision-1)))).To(FailWith(rpctypes.ErrCompacted))
			Expect(GetError(commitTxn(ctx, kv, clientv3.OpGet("k", clientv3.WithRev(revision-1))))).To(FailWith(rpctypes.ErrCompacted))
			Expect(listAllPairs(ctx, kv, clientv3.WithRev(revision))).To(HaveExactElements("k=2", "untouched=1"), "at the compacted revision %d", revision)
			Expect(listAllPairs(ctx, kv)).To(HaveExactElements("k=3", "untouched=1"))
			Expect(getExistingKey(ctx, kv, "k").Version).To(BeEquivalentTo(3), "the version of a key put three times")
			Expect(getExistingKey(ctx, kv, "untouched").ModRevision).To(Equal(created), "the revision of a key older than the compaction")
		})

		It("is refused at a revision that is compacted or still to come", ID("data.compaction.refusals"), Disposable, func(ctx SpecContext) {
			_, kv := connectStore(ctx)
			older, revision := putKey(ctx, kv, "k", "1"), putKey(ctx, kv, "k", "2")
			Expect(GetError(kv.Compact(ctx, revision+1<<40))).To(FailWith(rpctypes.ErrFutureRev))
			Expect(listAllPairs(ctx, kv, clientv3.WithRev(older))).To(HaveExactElements("k=1"), "after a refused compaction")
			Must(kv.Compact(ctx, revision))
			Expect(GetError(kv.Compact(ctx, revision))).To(FailWith(rpctypes.ErrCompacted))
			Expect(GetError(kv.Compact(ctx, older, clientv3.WithCompactPhysical()))).To(FailWith(rpctypes.ErrCompacted))
			Expect(GetError(kv.Get(ctx, "k", clientv3.WithRev(older)))).To(FailWith(rpctypes.ErrCompacted))
		})

		It("takes effect on every member", ID("data.compaction.every-member"), func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{Members: 3})
			kv := Must(c.Followers(ctx))[0].Client()
			older, revision := putKeyWithRetry(ctx, c, kv, "k", "1"), putKeyWithRetry(ctx, c, kv, "k", "2")
			compactWithRetry(ctx, c, kv, revision)
			for _, m := range c.Members() {
				Expect(GetError(m.Client().Get(ctx, "k", clientv3.WithRev(older)))).To(FailWith(rpctypes.ErrCompacted), "on %s", m)
				Expect(listAllPairs(ctx, m.Client(), clientv3.WithRev(revision))).To(HaveExactElements("k=2"), "on %s", m)
			}
		})

		It("runs by itself on history older than the retention period", ID("data.compaction.periodic"), func(ctx SpecContext) {
			const retention = time.Second
			kv := startCluster(ctx, framework.Config{Settings: settings.Values{"auto-compaction-mode": "periodic", "auto-compaction-retention": retention.String()}}).Client()
			older := putKey(ctx, kv, "k", "1")
			// The clock starts before the write and stops after the read, so a slow machine can only lengthen the time.
			supersededTime := time.Now()
			putKey(ctx, kv, "k", "2")
			Eventually(ctx, func() error { return GetError(kv.Get(ctx, "k", clientv3.WithRev(older))) }).Should(FailWith(rpctypes.ErrCompacted))
			retained := time.Since(supersededTime)
			Expect(retained).To(BeNumerically(">=", retention), "revision %d was compacted within %s of being outdated, under a retention of %s", older, retained, retention)
			Expect(listAllPairs(ctx, kv)).To(HaveExactElements("k=2"))
		})
	})
}
