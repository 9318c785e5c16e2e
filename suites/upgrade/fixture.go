package upgrade

import (
	"context"
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// upgradeFixture is a cluster that is being upgraded or downgraded, with the data and traffic that must survive.
type upgradeFixture struct {
	*framework.Cluster
	baseline *baselineData
	// traffic is nil until startTraffic.
	traffic *Traffic
}

// startFixture starts a cluster on binary and writes the baseline data.
func startFixture(ctx context.Context, binary binaries.Binary, config framework.Config) *upgradeFixture {
	GinkgoHelper()
	config.Binary = binary
	// etcd sets the storage version with the cluster version only if it has committed its database by then, which a
	// triggered election leaves no time for. Its second attempt follows after 4 s.
	config.NaturalElection = binary.Version.Has(fixtures.StorageVersion)
	t := &upgradeFixture{Cluster: env.StartCluster(ctx, WithMinimumLimits(config))}
	t.baseline = writeBaselineData(ctx, t.Cluster)
	t.awaitVersion(ctx, binary)
	return t
}

func (t *upgradeFixture) startTraffic(ctx context.Context) {
	GinkgoHelper()
	t.traffic = StartTraffic(t.Cluster, WithRate(20), WithCancelOnGoAway())
	Expect(t.traffic.Flows(ctx)).To(Succeed())
}

// expectIntact checks the baseline data on every voter, and then calls expectServing.
func (t *upgradeFixture) expectIntact(ctx context.Context) {
	GinkgoHelper()
	for _, m := range t.Voters() {
		t.baseline.expectServedBy(ctx, t.Cluster, m)
	}
	t.expectServing(ctx)
}

// expectServing checks that the membership is unchanged, and that the traffic, if any, is being acknowledged.
func (t *upgradeFixture) expectServing(ctx context.Context) {
	GinkgoHelper()
	Expect(CheckListedMembers(ctx, t.Cluster)).To(Succeed())
	if t.traffic != nil {
		Expect(t.traffic.Flows(ctx)).To(Succeed())
	}
}

// verifyFinalState calls expectIntact, stops the traffic and checks its history. If there is no traffic it first starts
// some, because that check also compares the members' hashes.
func (t *upgradeFixture) verifyFinalState(ctx context.Context) {
	GinkgoHelper()
	t.expectIntact(ctx)
	if t.traffic == nil {
		t.traffic = StartTraffic(t.Cluster)
		Expect(t.traffic.Flows(ctx)).To(Succeed())
	}
	Expect(t.traffic.Verify(ctx)).To(Succeed())
	t.traffic = nil
}

// rollMembers is Cluster.Roll with checks after each member.
func (t *upgradeFixture) rollMembers(ctx context.Context, binary binaries.Binary, options ...framework.RollOption) {
	GinkgoHelper()
	By("rolling to etcd " + binary.Version.String())
	Expect(t.Roll(ctx, binary, append(options, framework.AfterStep(func(ctx context.Context, m *framework.Member) error {
		Expect(Must(m.Versions(ctx)).Server).To(HavePrefix(binary.Version.MajorMinor()+"."), "the server version that %s reports", m)
		if slices.Contains(t.Voters(), m) {
			t.baseline.expectServedBy(ctx, t.Cluster, m)
		}
		t.expectServing(ctx)
		return t.checkVersionsWithinOldestMinor(ctx)
	}))...)).To(Succeed())
}

// killAndRestartOn rolls only members to binary, with SIGKILL instead of a graceful stop.
func (t *upgradeFixture) killAndRestartOn(ctx context.Context, binary binaries.Binary, members ...*framework.Member) {
	GinkgoHelper()
	t.rollMembers(ctx, binary, framework.InOrder(members...), framework.Quickly())
}

// upgradeCluster rolls every member to binary, and waits until the cluster has its version.
func (t *upgradeFixture) upgradeCluster(ctx context.Context, binary binaries.Binary) {
	GinkgoHelper()
	t.rollMembers(ctx, binary, framework.Quickly())
	t.awaitVersion(ctx, binary)
}

// awaitVersion waits for the cluster and storage versions of a binary's minor.
func (t *upgradeFixture) awaitVersion(ctx context.Context, binary binaries.Binary) {
	GinkgoHelper()
	majorMinor := binary.Version.MajorMinor()
	if !strings.HasPrefix(Must(t.Member(0).Versions(ctx)).Cluster, majorMinor+".") {
		t.changeLeader(ctx)
	}
	Expect(t.AwaitStorageVersion(ctx, majorMinor)).To(Succeed())
}

// changeLeader makes etcd recompute the cluster version now. Otherwise the leader does so every 4 s.
func (t *upgradeFixture) changeLeader(ctx context.Context) {
	GinkgoHelper()
	if followers := Must(t.Followers(ctx)); len(followers) > 0 {
		Expect(t.MoveLeader(ctx, followers[0])).To(Succeed())
	}
}

// checkVersionsWithinOldestMinor checks that no member reports a cluster or storage version above the oldest member's
// minor. Stopped members count too, because they may restart on the binary that they last ran.
func (t *upgradeFixture) checkVersionsWithinOldestMinor(ctx context.Context) error {
	oldest := slices.MinFunc(t.Members(), func(a, b *framework.Member) int { return a.Version().Minor - b.Version().Minor })
	for _, m := range t.Running() {
		versions, err := m.Versions(ctx)
		if err != nil {
			return err
		}
		for kind, text := range map[string]string{"cluster": versions.Cluster, "storage": versions.Storage} {
			if slices.Contains([]string{"", "unknown", "not_decided"}, text) {
				continue
			}
			if version, err := binaries.ParseVersion(text); err != nil || version.Minor > oldest.Version().Minor {
				return fmt.Errorf("%s reports %s version %s while %s is a member", m, kind, text, oldest)
			}
		}
	}
	return nil
}
