package durability

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerVersionChangeSpecs() {
	Describe("No acknowledged write is lost to a power loss of all members at each step of", Injects(framework.FaultPowerLoss), Uses(env.RoleFrom), WithTimeout(5*time.Minute), func() {
		It("an upgrade to the subject", ID("durability.power-loss.upgrade"), func(ctx SpecContext) {
			config := newDiskConfig(3, nil)
			config.Binary = env.FromBinary()
			c := env.StartCluster(ctx, config)
			Expect(c.AwaitClusterVersion(ctx, config.Binary.Version.MajorMinor())).To(Succeed())
			replaceBinariesWithPowerLoss(ctx, c, env.BinaryUnderTest())
		})

		It("a downgrade from the subject", ID("durability.power-loss.downgrade"), ReleaseOnly, func(ctx SpecContext) {
			target := getDowngradeTarget()
			c := env.StartCluster(ctx, newDiskConfig(3, nil))
			Expect(c.AwaitStorageVersion(ctx, env.BinaryUnderTest().Version.MajorMinor())).To(Succeed())
			Expect(c.EnableDowngrade(ctx, target)).To(Succeed())
			powerCycleCluster(ctx, c)
			Expect(RetryIdempotentCall(ctx, c, c.Member(0).IsDowngradeEnabled)).To(BeTrue(), "whether the downgrade is enabled after a power loss")
			Expect(c.AwaitStorageVersion(ctx, target)).To(Succeed())
			replaceBinariesWithPowerLoss(ctx, c, env.FromBinary())
		})
	})
}

// getDowngradeTarget returns the minor version of env.RoleFrom, or skips the spec if the subject cannot downgrade to it.
func getDowngradeTarget() string {
	env.SkipUnlessSupported(fixtures.Downgrade)
	target := env.FromBinary().Version.MajorMinor()
	if target == env.BinaryUnderTest().Version.MajorMinor() {
		env.Skip(env.SkipVersion, fmt.Sprintf("etcd %s has the subject's minor version, so there is no downgrade", env.FromBinary().Version))
	}
	return target
}

// replaceBinariesWithPowerLoss restarts one member at a time on binary, under writes. All members lose power after
// each restart, and again after the cluster version has changed.
func replaceBinariesWithPowerLoss(ctx context.Context, c *framework.Cluster, binary binaries.Binary) {
	GinkgoHelper()
	log, random := &writeLog{cluster: c}, env.NewRand()
	log.startWriters(ctx)
	expectWritesSurvive := func() {
		log.waitForWrites(ctx, 3)
		powerCycleCluster(ctx, c, framework.TearWrites(random.Uint64()))
		log.expectDurable(ctx)
	}
	log.waitForWrites(ctx, 3)
	for _, m := range c.Members() {
		By(fmt.Sprintf("restarting %s on etcd %s", m, binary.Version))
		if m.Version().AtLeast(binary.Version.Major, binary.Version.Minor+1) {
			// etcd reports a lowered storage version before it commits it, and the older binary refuses the previous
			// one. The graceful stop in RestartOn, which the downgrade procedure prescribes, commits it.
			Expect(c.AwaitStorageVersion(ctx, binary.Version.MajorMinor())).To(Succeed())
		} else {
			Expect(m.PowerOff()).To(Succeed())
		}
		Expect(m.RestartOn(ctx, binary)).To(Succeed())
		expectWritesSurvive()
	}
	Expect(c.AwaitStorageVersion(ctx, binary.Version.MajorMinor())).To(Succeed())
	expectWritesSurvive()
	Expect(c.AwaitStorageVersion(ctx, binary.Version.MajorMinor())).To(Succeed())
}
