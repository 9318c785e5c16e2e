package data

import (
	"context"
	"maps"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// getPausedCompactionSettings makes a compaction pause after its first record, for longer than any spec.
func getPausedCompactionSettings() settings.Values {
	return settings.Values{"compaction-batch-limit": "1", "compaction-sleep-interval": "1h"}
}

func registerInterruptedCompactionSpecs() {
	Describe("Unfinished compactions", func() {
		It("delay the response to a physical one, but not a graceful stop, and resume after it", ID("data.compaction.graceful-stop"), func(ctx SpecContext) {
			env.RequireSettings(getPausedCompactionSettings())
			c := startCluster(ctx, framework.Config{Settings: getPausedCompactionSettings()})
			m := c.Member(0)
			kv := m.Client()
			revision := scheduleTwoCompactions(ctx, c, kv)
			By("repeating the compaction as a physical one, which etcd refuses only when the history is deleted")
			Expect(framework.Unanswered(GetError(kv.Compact(withShortTimeout(ctx), revision, clientv3.WithCompactPhysical())))).
				To(BeTrue(), "a physical compaction at revision %d must wait for the unfinished one", revision)
			// The handler of that call ends only with the compaction, so a restart removes it.
			Expect(m.Kill()).To(Succeed())
			Expect(m.Start(ctx)).To(Succeed())
			revision = scheduleTwoCompactions(ctx, c, kv)
			StopGracefully(ctx, m)

			m.Settings["compaction-sleep-interval"] = "1ms"
			Expect(m.Start(ctx)).To(Succeed())
			Expect(GetError(kv.Compact(ctx, revision, clientv3.WithCompactPhysical()))).To(FailWith(rpctypes.ErrCompacted))
			expectCompactedAt(ctx, m, revision)
		})

		It("do not keep a member from loading a raft snapshot", ID("data.compaction.raft-snapshot"), ReleaseOnly, Injects(framework.FaultPartition), func(ctx SpecContext) {
			env.RequireSettings(getPausedCompactionSettings())
			c := env.NewCluster(ctx, WithMinimumLimits(WithFrequentSnapshots(framework.Config{Members: 3, Faults: true})))
			m := c.Member(2)
			maps.Copy(m.Settings, getPausedCompactionSettings())
			Expect(c.StartAll(ctx)).To(Succeed())
			revision := scheduleTwoCompactions(ctx, c, m.Client())
			catchUpBySnapshot(ctx, c, m, func(*clientv3.Client) {})
			expectCompactedAt(ctx, m, revision)
			revision = scheduleTwoCompactions(ctx, c, m.Client())
			expectCompactedAt(ctx, m, revision)
			StopGracefully(ctx, m)
		})
	})
}

// scheduleTwoCompactions returns the revision of the second compaction, at which "k" has the value "new".
func scheduleTwoCompactions(ctx context.Context, c *framework.Cluster, kv clientv3.KV) (revision int64) {
	GinkgoHelper()
	for range 2 {
		putKeyWithRetry(ctx, c, kv, "k", "old")
		revision = putKeyWithRetry(ctx, c, kv, "k", "new")
		compactWithRetry(ctx, c, kv, revision)
	}
	return revision
}

func expectCompactedAt(ctx context.Context, m *framework.Member, revision int64) {
	GinkgoHelper()
	Expect(formatPairs(mustRespond(m.Client().Get(ctx, "k", clientv3.WithRev(revision))).Kvs)).To(HaveExactElements("k=new"), "at revision %d on %s", revision, m)
	Expect(GetError(m.Client().Get(ctx, "k", clientv3.WithRev(revision-1), clientv3.WithSerializable()))).To(FailWith(rpctypes.ErrCompacted), "at revision %d on %s", revision-1, m)
}
