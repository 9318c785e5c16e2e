package learner

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// scalingRate keeps the log under 100 entries until the last member has joined. Past that a joiner is sent a
// snapshot, and often serves only when its first attempt to publish its attributes has timed out, after 7 s.
const scalingRate = 5

// joinMethod adds one voter to a cluster.
type joinMethod func(context.Context, *framework.Cluster) error

func joinAsLearner(ctx context.Context, c *framework.Cluster) error {
	return c.GrowTo(ctx, len(c.Voters())+1)
}

func joinDirectly(ctx context.Context, c *framework.Cluster) error {
	return JoinAsVoter(ctx, c, Must(c.Prepare()))
}

// checkResizing starts a cluster with the first of sizes, and brings it to each of the others under traffic. It
// shrinks the cluster by removing its oldest member.
func checkResizing(ctx SpecContext, join joinMethod, sizes ...int) {
	c := env.StartCluster(ctx, framework.Config{Members: sizes[0]})
	traffic := StartTraffic(c, WithRate(scalingRate))
	Expect(traffic.Flows(ctx)).To(Succeed())
	for _, size := range sizes[1:] {
		for len(c.Members()) != size {
			if voters := len(c.Members()); voters < size {
				By(fmt.Sprintf("growing to %d voters", voters+1))
				Expect(join(ctx, c)).To(Succeed())
			} else {
				By("removing the oldest member, " + c.Member(0).Name)
				Expect(c.Remove(ctx, c.Member(0))).To(Succeed())
			}
			expectResized(ctx, c, traffic)
		}
	}
	Expect(traffic.Verify(ctx)).To(Succeed())
}

// expectResized pauses for traffic only at the odd sizes, where an operator would stop.
func expectResized(ctx context.Context, c *framework.Cluster, traffic *Traffic) {
	GinkgoHelper()
	Expect(CheckListedMembers(ctx, c)).To(Succeed())
	if len(c.Members())%2 == 1 {
		Expect(traffic.Flows(ctx)).To(Succeed())
	}
}

func registerScalingSpecs() {
	Describe("A cluster under writes", func() {
		DescribeTable("", checkResizing,
			Entry("grows from 1 to 3 to 5 by learners and shrinks to 3 to 1, losing nothing", ID("learner.scale.up-and-down"), joinMethod(joinAsLearner), 1, 5, 1),
			Entry("grows from 1 to 3 to 5 by adding voters directly, losing nothing", ID("learner.scale.by-voters"), joinMethod(joinDirectly), 1, 5),
		)

		// These begin with the size at which the cluster was bootstrapped, as etcd's own tests do.
		DescribeTable("loses nothing as it", checkResizing, ReleaseOnly,
			Entry("grows from 1 to 3 by learners", ID("learner.resize.one-to-three-by-learners"), joinMethod(joinAsLearner), 1, 3),
			Entry("grows from 3 to 5 by learners", ID("learner.resize.three-to-five-by-learners"), joinMethod(joinAsLearner), 3, 5),
			Entry("grows from 1 to 3 by voters", ID("learner.resize.one-to-three-by-voters"), joinMethod(joinDirectly), 1, 3),
			Entry("grows from 3 to 5 by voters", ID("learner.resize.three-to-five-by-voters"), joinMethod(joinDirectly), 3, 5),
			Entry("shrinks from 3 to 1", ID("learner.resize.three-to-one"), nil, 3, 1),
			Entry("shrinks from 5 to 3", ID("learner.resize.five-to-three"), nil, 5, 3),
		)

		DescribeTable("loses nothing as its members are replaced in turn",
			func(ctx SpecContext, join joinMethod) {
				c := env.StartCluster(ctx, framework.Config{Members: 3})
				traffic := StartTraffic(c, WithRate(scalingRate))
				Expect(traffic.Flows(ctx)).To(Succeed())
				for _, old := range c.Members()[:2] {
					By("replacing " + old.Name)
					Expect(c.Remove(ctx, old)).To(Succeed())
					Expect(join(ctx, c)).To(Succeed())
					expectClusterHealthy(ctx, c, traffic)
				}
				Expect(traffic.Verify(ctx)).To(Succeed())
			},
			Entry("by promoted learners", ID("learner.replace.rolling-by-learners"), joinMethod(joinAsLearner)),
			Entry("by new voters", ID("learner.replace.rolling-by-voters"), joinMethod(joinDirectly)),
		)

		It("replaces a leader that died with its disk, losing nothing", ID("learner.replace.dead-member"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 3})
			traffic := startLightTraffic(ctx, c)
			dead := Must(c.Leader(ctx))
			Expect(dead.Wipe()).To(Succeed())
			Must(c.Replace(ctx, dead))
			expectClusterHealthy(ctx, c, traffic)
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		It("takes a removed member's name and address back as a new member", ID("learner.replace.same-address"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 3})
			traffic := startLightTraffic(ctx, c)
			m := c.Member(env.NewRand().IntN(3))
			oldID := m.ID()
			removeAndWaitForExit(ctx, c, m)

			By("adding " + m.Name + " again, with an empty data directory")
			Expect(m.Wipe()).To(Succeed())
			Expect(JoinAsVoter(ctx, c, m)).To(Succeed())
			Expect(m.ID()).NotTo(Equal(oldID), "the new member was given the id of the removed one")
			expectClusterHealthy(ctx, c, traffic)
			Expect(traffic.Verify(ctx)).To(Succeed())
		})
	})
}
