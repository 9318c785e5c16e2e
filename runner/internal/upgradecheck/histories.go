package upgradecheck

import (
	"context"
	"fmt"

	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/runner/spec/clusterhistory"
)

const historySuite = "history"

// history is something that a cluster went through before the upgrade.
type history struct {
	// name is for the spec's id, and text completes "a cluster with".
	name, text string
	config     framework.Config
	// beforeBaseline, afterBaseline and afterUpgrade may be nil. afterUpgrade must not write keys, but checkFinal may.
	beforeBaseline, afterBaseline, afterUpgrade, checkFinal func(context.Context, *fixture)
}

func (p *Plan) listHistoryChecks() (checks []check) {
	for _, h := range p.listHistories() {
		checks = append(checks, check{
			id: historySuite + "." + h.name, run: h.runUpgrade,
			guarantee: fmt.Sprintf("A cluster with %s upgrades from %s to %s unchanged", h.text, p.from().Version, p.to().Version),
		})
	}
	return checks
}

func (h history) runUpgrade(ctx context.Context, f *fixture) {
	callHook := func(hook func(context.Context, *fixture)) {
		if hook != nil {
			hook(ctx, f)
		}
	}
	f.startGeneratedCluster(ctx, h.config)
	f.runStep("give the cluster "+h.text, func() {
		callHook(h.beforeBaseline)
		f.recordBaseline(ctx)
		callHook(h.afterBaseline)
	})
	for stage := 1; stage < len(f.plan.Stages); stage++ {
		f.upgradeTo(ctx, stage)
	}
	callHook(h.afterUpgrade)
	f.verifyFinalState(ctx, func() { callHook(h.checkFinal) })
}

func (p *Plan) listHistories() (histories []history) {
	for _, location := range clusterhistory.ListLocations() {
		histories = append(histories, history{
			name: "promotions-" + location.Name, text: "promotions " + location.Text, config: location.Configure(framework.Config{}),
			beforeBaseline: func(ctx context.Context, f *fixture) {
				Expect(f.GrowTo(ctx, 3)).To(Succeed())
				location.Persist(ctx, f.Cluster)
			},
		}, history{
			name: "removals-" + location.Name, text: "a removal " + location.Text, config: location.Configure(framework.Config{Members: 3}),
			beforeBaseline: func(ctx context.Context, f *fixture) {
				removed := Must(f.Followers(ctx))[0]
				Expect(removed.Kill()).To(Succeed())
				Expect(f.Remove(ctx, removed)).To(Succeed())
				location.Persist(ctx, f.Cluster)
			},
		})
		if p.from().Version.Has(fixtures.RollingUpgradeWithAuth) {
			histories = append(histories, history{
				name: "auth-" + location.Name, text: "changes to users and roles " + location.Text, config: withFastPasswords(location.Configure(framework.Config{})),
				beforeBaseline: func(ctx context.Context, f *fixture) {
					clusterhistory.EnableAuth(ctx, f.Cluster)
					location.Persist(ctx, f.Cluster)
				},
				checkFinal: func(ctx context.Context, f *fixture) { clusterhistory.ExpectAuthDecisions(ctx, f.Cluster, f.Member(0)) },
			})
		}
	}
	histories = append(histories, history{
		name: "alarm", text: "a raised alarm", afterBaseline: raiseAlarm, afterUpgrade: expectAlarm,
	}, history{
		name: "crash", text: "writes that only the log of a killed member holds",
		config:        WithoutSnapshots(framework.Config{Settings: settings.Values{"backend-batch-interval": "1h"}}),
		afterBaseline: crashIntoNextStage,
	})
	// These records do no harm within one minor.
	if clusterhistory.AcceptsLegacyData(p.from().Version) && !p.getHop(1).isPatch() {
		config := clusterhistory.WithLowSnapshotCount(framework.Config{})
		histories = append(histories, history{
			name: "departed-member", text: "a member record that a restore by 3.4 left behind", config: config,
			beforeBaseline: func(ctx context.Context, f *fixture) {
				clusterhistory.EditDatabase(ctx, f.Cluster, f.Member(0), clusterhistory.NewRemovedMemberEdit(Must(f.Prepare())))
			},
		}, history{
			name: "no-conf-state", text: "data that, as from 3.4, records no raft configuration", config: config,
			beforeBaseline: func(ctx context.Context, f *fixture) {
				clusterhistory.EditDatabase(ctx, f.Cluster, f.Member(0), clusterhistory.DeleteConfState)
			},
		})
	}
	return histories
}

func raiseAlarm(ctx context.Context, f *fixture) {
	m := f.Member(0)
	callMember(ctx, f, pb.NewMaintenanceClient(m.Conn()).Alarm, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: m.ID(), Alarm: pb.AlarmType_NOSPACE})
}

func expectAlarm(ctx context.Context, f *fixture) {
	putKey := func(ctx context.Context) error { return GetError(f.Client().Put(ctx, f.prefix+"rejected", "")) }
	Expect(RetryOnTransientError(ctx, f.Cluster, putKey)).To(FailWith(rpctypes.ErrNoSpace), "a write under the alarm")
	f.disarmAlarms(ctx)
}

// crashIntoNextStage kills the member under traffic, and lets the next release replay its log.
func crashIntoNextStage(ctx context.Context, f *fixture) {
	f.startTraffic(ctx)
	Expect(f.Member(0).Kill()).To(Succeed())
	f.recordCredentials(f.Member(0))
	Expect(f.Member(0).RestartOn(ctx, f.plan.Stages[1].Binary)).To(Succeed())
}
