package bootstrap

import (
	"context"
	"maps"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerRestartSpecs() {
	Describe("A cluster", func() {
		newRestartSpec := func(stopMembers func(context.Context, *framework.Cluster)) func(SpecContext) {
			return func(ctx SpecContext) {
				c := env.StartCluster(ctx, framework.Config{Members: 3})
				identityBefore := expectConsistentCluster(ctx, c)
				written := writeRandomValues(ctx, c, c.Member(0), "a", "b", "c")
				status := Must(c.Member(0).Status(ctx))

				stopMembers(ctx, c)
				Expect(c.StartAll(ctx)).To(Succeed())
				expectData(ctx, c, written, c.Members()...)
				for _, m := range c.Members() {
					after := Must(m.Status(ctx))
					Expect(after.Header.Revision).To(BeNumerically(">=", status.Header.Revision), "the revision of %s fell", m)
					Expect(after.RaftTerm).To(BeNumerically(">", status.RaftTerm), "%s should be in a new raft term", m)
				}
				Expect(expectConsistentCluster(ctx, c)).To(Equal(identityBefore), "the restart changed the cluster's identity")
			}
		}

		It("keeps its data and identity when every member is stopped and started", ID("bootstrap.restart.graceful"), ReleaseOnly,
			newRestartSpec(func(ctx context.Context, c *framework.Cluster) {
				// The leader stops first, because its leadership transfer would time out without running followers.
				leader := Must(c.Leader(ctx))
				for _, m := range append([]*framework.Member{leader}, c.Members()...) {
					StopGracefully(ctx, m)
				}
			}))

		It("keeps its data and identity when every member is killed at once", ID("bootstrap.restart.power-cut"),
			newRestartSpec(func(_ context.Context, c *framework.Cluster) { Expect(c.KillAll()).To(Succeed()) }))

		It("ignores the founding settings once it has data", ID("bootstrap.restart.ignores-founding-settings"), ReleaseOnly,
			newRestartSpec(func(_ context.Context, c *framework.Cluster) {
				Expect(c.KillAll()).To(Succeed())
				c.Member(0).Settings["initial-cluster-token"] = "another-token"
				c.Member(1).Settings["initial-cluster"] = formatInitialCluster(c.Member(1))
				c.Member(2).Settings["initial-cluster-state"] = "existing"
			}))

		newQuorumLossSpec := func(memberCount int) func(SpecContext) {
			return func(ctx SpecContext) {
				c := env.StartCluster(ctx, framework.Config{Members: memberCount})

				By("killing leaders until a bare majority is left")
				written := map[string]string{}
				for range memberCount / 2 {
					Expect(Must(c.Leader(ctx)).Kill()).To(Succeed())
					leader := Must(c.Leader(ctx))
					maps.Copy(written, writeRandomValues(ctx, c, leader, "led-by/"+leader.Name))
				}
				expectData(ctx, c, written, c.Running()...)

				By("killing a follower too")
				leader := Must(c.Leader(ctx))
				stale := c.Member(slices.IndexFunc(c.Members(), func(m *framework.Member) bool { return !m.Running() }))
				Expect(Must(c.Followers(ctx))[0].Kill()).To(Succeed())
				expectNoWrite(ctx, c, leader)
				for _, m := range c.Running() {
					awaitNoLeader(ctx, c, m)
					Expect(GetError(pb.NewKVClient(m.Conn()).Put(clientv3.WithRequireLeader(ctx), &pb.PutRequest{Key: []byte("refused")}))).
						To(FailWith(rpctypes.ErrNoLeader), "a write through %s that requires a leader", m)
					for key := range written {
						awaitLocalKey(ctx, c, m, key)
					}
				}

				By("bringing back a member that missed writes")
				Expect(stale.Start(ctx)).To(Succeed())
				maps.Copy(written, writeRandomValues(ctx, c, stale, "after"))
				expectData(ctx, c, written, c.Running()...)
				refused := RetryIdempotentCall(ctx, c, func(ctx context.Context) (*clientv3.GetResponse, error) { return stale.Client().Get(ctx, "refused") })
				Expect(refused.Count).To(BeZero(), "a write that was refused for want of a leader was applied")

				By("bringing back the rest")
				Expect(c.StartAll(ctx)).To(Succeed())
				expectData(ctx, c, written, c.Members()...)
				expectConsistentCluster(ctx, c)
			}
		}

		It("of three outlives one member, stops writing at two, and resumes when one returns", ID("bootstrap.quorum.three"), newQuorumLossSpec(3))

		It("of five outlives two members, stops writing at three, and resumes when one returns", ID("bootstrap.quorum.five"), ReleaseOnly, newQuorumLossSpec(5))
	})
}
