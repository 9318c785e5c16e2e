package recovery

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerCrashSpecs() {
	Describe("After a crash", func() {
		It("a member has every acknowledged write, exactly once", ID("recovery.crash.keeps-writes"), Smoke, func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Settings: getDeferredCommitSettings()})
			m := c.Member(0)
			for _, prefix := range []string{"first/", "second/"} {
				populateStore(ctx, c, m, prefix)
				before := readContents(ctx, c, m)
				killAndRestart(ctx, m)
				expectInService(ctx, c, before, m)
			}
		})

		It("a member starts from a raft snapshot, even one that follows requests which changed nothing", ID("recovery.crash.idle-entries"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Settings: getFrequentSnapshotSettings()})
			m := c.Member(0)
			populateStore(ctx, c, m, "")
			before := readContents(ctx, c, m)
			for _, sendNoopRequest := range []func(context.Context) error{
				func(ctx context.Context) error { return GetError(m.Client().AlarmList(ctx)) },
				func(ctx context.Context) error {
					err := GetError(m.Client().Put(ctx, "k", "v", clientv3.WithLease(7)))
					if framework.Unanswered(err) {
						return err
					}
					Expect(err).To(FailWith(rpctypes.ErrLeaseNotFound))
					return nil
				},
			} {
				TakeRaftSnapshot(ctx, c, m, sendNoopRequest)
				killAndRestart(ctx, m)
				expectContents(ctx, c, before, m)
			}
		})

		It("a member that had just caught up by snapshot agrees with the others", ID("recovery.crash.received-snapshot"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, WithFrequentSnapshots(framework.Config{Members: 3}))
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			lagging := followers[0]
			populateStore(ctx, c, lagging, "early/")
			Expect(lagging.Kill()).To(Succeed())
			populateStore(ctx, c, leader, "late/")
			Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())
			lagging.Settings["backend-batch-interval"] = "10m"
			Expect(lagging.Start(ctx)).To(Succeed())
			Expect(AwaitSnapshot(ctx, c, lagging)).To(Succeed())

			killAndRestart(ctx, lagging)
			expectInService(ctx, c, readContents(ctx, c, leader), lagging)
			expectSameHashes(ctx, c)

			By("defragmenting the sender, which must have closed the transaction of the snapshot")
			timeoutCtx, cancel := context.WithTimeout(ctx, c.Config().Patience())
			defer cancel()
			Must(leader.Client().Defragment(timeoutCtx, leader.ClientURL()))
		})
	})

	Describe("A log whose last record is torn", func() {
		for _, tear := range []struct {
			id, how string
			kind    framework.TornWrite
		}{
			{"blank-sectors", "with sectors unwritten", framework.ZeroedSectors},
			{"short-file", "by the end of the file", framework.TruncatedFile},
		} {
			It(tear.how+" is repaired, and loses nothing", ID("recovery.torn-log."+tear.id), func(ctx SpecContext) {
				c := env.StartCluster(ctx, framework.Config{Settings: getDeferredCommitSettings()})
				m := c.Member(0)
				populateStore(ctx, c, m, "")
				before := readContents(ctx, c, m)
				Expect(m.TearLog(tear.kind)).To(Succeed())
				Expect(m.Start(ctx)).To(Succeed())
				expectInService(ctx, c, before, m)

				after := readContents(ctx, c, m)
				killAndRestart(ctx, m)
				expectContents(ctx, c, after, m)
			})
		}
	})
}
