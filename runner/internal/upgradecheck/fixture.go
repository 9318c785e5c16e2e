package upgradecheck

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// fixture is the cluster of one spec, with what it must preserve.
type fixture struct {
	// Cluster is nil until createCluster.
	*framework.Cluster
	plan *Plan
	stepLog
	// prefix begins every key that the check writes after the baseline.
	prefix string
	// rangeBounds holds keys of the user's data, and must not reach a message.
	rangeBounds []string
	baseline    baseline
	// traffic is nil until startTraffic.
	traffic *Traffic
}

func newFixture(plan *Plan, id string) *fixture {
	return &fixture{plan: plan, stepLog: stepLog{path: plan.getStepLogPath(id)}, prefix: "/etcdconform-check-upgrade/" + rand.Text() + "/"}
}

func (f *fixture) startTraffic(ctx context.Context) {
	f.traffic = StartTraffic(f.Cluster, UnderPrefix(f.prefix), WithRate(20), WithCancelOnGoAway())
	Expect(f.traffic.Flows(ctx)).To(Succeed())
}

func (f *fixture) listLeaderLast(leader *framework.Member) []*framework.Member {
	return append(slices.DeleteFunc(f.Members(), func(m *framework.Member) bool { return m == leader }), leader)
}

// restartMembers restarts each member with binary in one step, which ends when the cluster serves the traffic again.
func (f *fixture) restartMembers(ctx context.Context, binary binaries.Binary, members []*framework.Member) {
	for _, m := range members {
		f.runStep(fmt.Sprintf("restart %s on etcd %s", m.Name, binary.Version), func() {
			Expect(m.Stop(ctx)).To(Succeed())
			f.recordCredentials(m)
			Expect(m.RestartOn(ctx, binary)).To(Succeed())
			Must(f.Leader(ctx))
			Expect(f.checkListedMembers(ctx)).To(Succeed())
			if f.traffic != nil {
				Expect(f.traffic.Flows(ctx)).To(Succeed())
			}
		})
	}
}

func (f *fixture) rollCluster(ctx context.Context, binary binaries.Binary) {
	f.restartMembers(ctx, binary, f.listLeaderLast(Must(f.Leader(ctx))))
}

func (f *fixture) awaitVersion(ctx context.Context, binary binaries.Binary) {
	minor := binary.Version.MajorMinor()
	f.runStep("wait for cluster version "+minor, func() { Expect(f.AwaitStorageVersion(ctx, minor)).To(Succeed()) })
}

// upgradeTo performs the rolling upgrade to the stage with this index from the one before it.
func (f *fixture) upgradeTo(ctx context.Context, stage int) {
	f.stage = stage
	f.rollCluster(ctx, f.plan.Stages[stage].Binary)
	f.awaitVersion(ctx, f.plan.Stages[stage].Binary)
}

// verifyFinalState checks the traffic's history and compares the data with the baseline. It calls each of
// additionalChecks while the members still run, and then kills them.
func (f *fixture) verifyFinalState(ctx context.Context, additionalChecks ...func()) {
	f.runStep("compare keys, revisions, leases, users, roles and members", func() {
		if f.traffic == nil {
			f.startTraffic(ctx)
		}
		Expect(f.traffic.Verify(ctx)).To(Succeed())
		env.RecordFinding(f.checkBaseline(ctx))
		for _, check := range additionalChecks {
			check()
		}
		f.expectCredentials()
	})
}
