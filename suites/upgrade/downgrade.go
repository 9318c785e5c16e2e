package upgrade

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/runner/spec/clusterhistory"
)

func registerDowngradeSpecs() {
	Describe("", func() {
		registerBothDirections("the downgrade API accepts only the minor below, and validating changes nothing", "downgrade.validates-target", func(ctx context.Context, p upgradePath) {
			t := startDowngradeFixture(ctx, p, framework.Config{})
			minor := p.newer.Version.Minor
			errorsByTarget := map[string]error{
				fmt.Sprintf("3.%d", minor): rpctypes.ErrInvalidDowngradeTargetVersion, fmt.Sprintf("3.%d", minor+1): rpctypes.ErrInvalidDowngradeTargetVersion,
				fmt.Sprintf("3.%d", minor-2): rpctypes.ErrInvalidDowngradeTargetVersion, fmt.Sprintf("2.%d", minor-1): rpctypes.ErrInvalidDowngradeTargetVersion,
				"": rpctypes.ErrWrongDowngradeVersionFormat, "3": rpctypes.ErrWrongDowngradeVersionFormat, "previous": rpctypes.ErrWrongDowngradeVersionFormat,
			}
			for target, expected := range errorsByTarget {
				Expect(t.ValidateDowngrade(ctx, target)).To(FailWith(expected), "validating the target %q", target)
				Expect(t.EnableDowngrade(ctx, target)).To(FailWith(expected), "enabling the target %q", target)
			}
			Expect(t.ValidateDowngrade(ctx, p.older.Version.MajorMinor())).To(Succeed())
			Expect(t.ValidateDowngrade(ctx, p.older.Version.MajorMinor()+".1")).To(Succeed())
			t.awaitDowngradeTarget(ctx, "")

			By("cancelling a downgrade that was never enabled")
			Expect(t.CancelDowngrade(ctx)).To(Or(Succeed(), FailWith(rpctypes.ErrNoInflightDowngrade)))
			t.awaitDowngradeTarget(ctx, "")
			t.awaitVersion(ctx, p.newer)
			t.verifyFinalState(ctx)
		}, Smoke)

		registerBothDirections("a cluster downgrades through the API, changes its membership and upgrades again, losing nothing", "downgrade.round-trip", func(ctx context.Context, p upgradePath) {
			t := startDowngradeFixture(ctx, p, clusterhistory.WithLowSnapshotCount(framework.Config{Members: 3}))
			t.downgradeAfterChanges(ctx, p.older, t.Members())
			By("waiting for the leader to end the downgrade")
			t.awaitDowngradeTarget(ctx, "")
			t.upgradeAfterChanges(ctx, p, t.Members())
		})

		registerBothDirections("a downgrade that is cancelled after one member holds the version down until that member is back", "downgrade.cancel-midway", func(ctx context.Context, p upgradePath) {
			t := startDowngradeFixture(ctx, p, clusterhistory.WithLowSnapshotCount(framework.Config{Members: 3}))
			moved := []*framework.Member{t.Member(env.NewRand().IntN(3))}
			t.downgradeAfterChanges(ctx, p.older, moved)
			t.awaitDowngradeTarget(ctx, p.older.Version.MajorMinor())
			Expect(t.CancelDowngrade(ctx)).To(Succeed())
			t.awaitDowngradeTarget(ctx, "")
			t.changeLeader(ctx)
			t.upgradeAfterChanges(ctx, p, moved)
		})

		registerBothDirections("an enabled downgrade lasts across a restart and excludes a second, and cancelling it raises the versions again", "downgrade.cancel-at-once", func(ctx context.Context, p upgradePath) {
			t := startDowngradeFixture(ctx, p, framework.Config{})
			t.enableDowngrade(ctx, p.older)
			t.rollMembers(ctx, p.newer)
			t.awaitDowngradeTarget(ctx, p.older.Version.MajorMinor())
			t.awaitVersion(ctx, p.older)
			further := fmt.Sprintf("3.%d", p.older.Version.Minor-1)
			Expect(t.EnableDowngrade(ctx, further)).To(FailWith(rpctypes.ErrDowngradeInProcess))

			Expect(t.CancelDowngrade(ctx)).To(Succeed())
			t.awaitDowngradeTarget(ctx, "")
			t.awaitVersion(ctx, p.newer)
			t.verifyFinalState(ctx)
		})

		registerBothDirections("a finished upgrade with no raft snapshot is undone through the downgrade API", "downgrade.undoes-upgrade", func(ctx context.Context, p upgradePath) {
			p.skipWithoutDowngradeAPI()
			t := startFixture(ctx, p.older, withFrequentDowngradeChecks(WithoutSnapshots(framework.Config{})))
			t.upgradeCluster(ctx, p.newer)
			clusterhistory.AppendLogEntries(ctx, t.Cluster)
			t.enableDowngrade(ctx, p.older)
			t.startTraffic(ctx)
			t.rollMembers(ctx, p.older)
			t.awaitDowngradeTarget(ctx, "")
			t.verifyFinalState(ctx)
		})
	})
}

func withFrequentDowngradeChecks(config framework.Config) framework.Config {
	config.Settings, _ = settings.Values{"downgrade-check-time": "500ms"}.MergeOverrides(config.Settings)
	return config
}

func startDowngradeFixture(ctx context.Context, p upgradePath, config framework.Config) *upgradeFixture {
	GinkgoHelper()
	p.skipWithoutDowngradeAPI()
	t := startFixture(ctx, p.newer, withFrequentDowngradeChecks(config))
	t.awaitDowngradeTarget(ctx, "")
	return t
}

func (t *upgradeFixture) enableDowngrade(ctx context.Context, older binaries.Binary) {
	GinkgoHelper()
	majorMinor := older.Version.MajorMinor()
	By("enabling a downgrade to " + majorMinor)
	Expect(t.ValidateDowngrade(ctx, majorMinor)).To(Succeed())
	Expect(t.EnableDowngrade(ctx, majorMinor)).To(Succeed())
	t.awaitVersion(ctx, older)
	t.awaitDowngradeTarget(ctx, majorMinor)
}

// downgradeAfterChanges changes the membership on the newer minor, enables the downgrade, and rolls members to older.
func (t *upgradeFixture) downgradeAfterChanges(ctx context.Context, older binaries.Binary, members []*framework.Member) {
	GinkgoHelper()
	Expect(AddAndRemoveLearner(ctx, t.Cluster)).To(Succeed())
	t.startTraffic(ctx)
	t.enableDowngrade(ctx, older)
	// SIGKILL could lose the lowered storage version, which etcd reports before it commits it.
	t.rollMembers(ctx, older, framework.InOrder(members...))
	t.verifyFinalState(ctx)
}

// upgradeAfterChanges changes the membership on the older minor, rolls members to the newer one, and verifies the final
// state.
func (t *upgradeFixture) upgradeAfterChanges(ctx context.Context, p upgradePath, members []*framework.Member) {
	GinkgoHelper()
	Expect(AddAndRemoveLearner(ctx, t.Cluster)).To(Succeed())
	Expect(t.checkVersionsWithinOldestMinor(ctx)).To(Succeed())
	t.awaitVersion(ctx, p.older)
	t.baseline.includeEveryKey(ctx, t.Cluster)
	t.killAndRestartOn(ctx, p.newer, members...)
	t.awaitVersion(ctx, p.newer)
	t.awaitDowngradeTarget(ctx, "")
	t.verifyFinalState(ctx)
}

// awaitDowngradeTarget waits until every running member reports a downgrade to majorMinor, or none if that is empty.
func (t *upgradeFixture) awaitDowngradeTarget(ctx context.Context, majorMinor string) {
	GinkgoHelper()
	goal, target := "no downgrade to be enabled", ""
	if majorMinor != "" {
		goal, target = "a downgrade to "+majorMinor+" to be enabled", majorMinor+".0"
	}
	Expect(t.Await(ctx, goal, func(ctx context.Context) error {
		for _, m := range t.Running() {
			enabled, err := m.IsDowngradeEnabled(ctx)
			if err != nil {
				return err
			}
			if enabled != (majorMinor != "") {
				return fmt.Errorf("on %s, downgrade enabled is %t", m, enabled)
			}
			status, err := m.Status(ctx)
			if err != nil {
				return err
			}
			if info := status.DowngradeInfo; m.Version().Has(fixtures.Downgrade) && (info.GetEnabled() != enabled || info.GetTargetVersion() != target) {
				return fmt.Errorf("the status of %s has enabled %t and target %q", m, info.GetEnabled(), info.GetTargetVersion())
			}
		}
		return nil
	})).To(Succeed())
}
