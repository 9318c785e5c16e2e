package bootstrap

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerClusterVersionSpecs() {
	Describe("The first cluster version", func() {
		// With several members, the leader's request for a peer's version could time out on a busy machine.
		It("is the minor of the only member", ID("bootstrap.cluster-version.single-member"), func(ctx SpecContext) {
			m := env.StartCluster(ctx, framework.Config{}).Member(0)
			Expect(awaitDecidedVersion(ctx, m).MajorMinor()).To(Equal(m.Version().MajorMinor()), "the first cluster version of %s", m)
		})

		// The member that has not started may have an older binary, which a higher cluster version would exclude.
		It("is below the members' minor while an initial member has not started, and rises once it has", ID("bootstrap.cluster-version.unstarted-member"), func(ctx SpecContext) {
			c := env.NewCluster(ctx, framework.Config{Members: 3, NaturalElection: true})
			Expect(c.Member(0).Launch(ctx)).To(Succeed())
			Expect(c.Member(1).Start(ctx)).To(Succeed())
			unstarted := c.Member(2)
			for _, m := range c.Running() {
				Expect(awaitDecidedVersion(ctx, m).Minor).To(BeNumerically("<", m.Version().Minor), "the minor of the cluster version on %s before %s has started", m, unstarted)
			}
			Expect(unstarted.Start(ctx)).To(Succeed())
			Expect(c.AwaitClusterVersion(ctx, unstarted.Version().MajorMinor())).To(Succeed())
		})
	})
}

// awaitDecidedVersion returns the first cluster version that m reports.
func awaitDecidedVersion(ctx context.Context, m *framework.Member) binaries.Version {
	GinkgoHelper()
	var versions framework.Versions
	Eventually(ctx, func(ctx context.Context) (_ string, err error) {
		versions, err = m.Versions(ctx)
		return versions.Cluster, err
	}).ShouldNot(Equal("not_decided"), "the cluster version of %s", m)
	return Must(binaries.ParseVersion(versions.Cluster))
}
