package upgrade

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/runner/spec/clusterhistory"
)

func registerHistorySpecs() {
	Describe("", func() {
		for _, location := range clusterhistory.ListLocations() {
			registerBothDirections("a cluster with promotions "+location.Text+" keeps its voters", "past.promotions-"+location.Name, func(ctx context.Context, p upgradePath) {
				t := startFixture(ctx, p.older, location.Configure(framework.Config{}))
				Expect(t.GrowTo(ctx, 3)).To(Succeed())
				location.Persist(ctx, t.Cluster)
				// A graceful stop commits the database, so the newer binary does not replay the promotions from the WAL.
				t.rollMembers(ctx, p.newer, framework.InOrder(t.Member(0)))
				t.killAndRestartOn(ctx, p.newer, t.Members()[1:]...)
				t.awaitVersion(ctx, p.newer)
				Expect(CheckStoredMembers(ctx, t.Cluster)).To(Succeed())
				t.verifyFinalState(ctx)
			})

			registerBothDirections("a cluster with removals "+location.Text+" does not take those members back", "past.removals-"+location.Name, func(ctx context.Context, p upgradePath) {
				t := startFixture(ctx, p.older, location.Configure(framework.Config{Members: 3}))
				removed := Must(t.Followers(ctx))[0]
				Expect(removed.Kill()).To(Succeed())
				Expect(t.Remove(ctx, removed)).To(Succeed())
				location.Persist(ctx, t.Cluster)
				t.upgradeCluster(ctx, p.newer)
				Expect(CheckStoredMembers(ctx, t.Cluster)).To(Succeed())

				By("starting the removed member on the newer binary")
				removed.Binary = p.newer
				Expect(CheckRemovedMemberExits(ctx, removed)).To(Succeed())
				t.verifyFinalState(ctx)
			})

			registerBothDirections("a cluster with users and roles "+location.Text+" makes the same decisions", "past.auth-"+location.Name, func(ctx context.Context, p upgradePath) {
				if p.older.Version.Has(fixtures.AuthEntryFormat) != p.newer.Version.Has(fixtures.AuthEntryFormat) {
					env.Skip(env.SkipVersion, "etcd supports no rolling upgrade from 3.4 with auth on")
				}
				t := startFixture(ctx, p.older, location.Configure(framework.Config{Members: 3, Settings: settings.Values{"bcrypt-cost": "4", "auth-token": "simple"}}))
				clusterhistory.EnableAuth(ctx, t.Cluster)
				location.Persist(ctx, t.Cluster)
				for _, m := range t.Members() {
					t.killAndRestartOn(ctx, p.newer, m)
					clusterhistory.ExpectAuthDecisions(ctx, t.Cluster, m)
				}
				t.awaitVersion(ctx, p.newer)
				t.verifyFinalState(ctx)
			}, NeedsMutualTLS)
		}

		registerBothDirections("an alarm stays raised until it is disarmed", "past.alarm", func(ctx context.Context, p upgradePath) {
			t := startFixture(ctx, p.older, framework.Config{})
			m := t.Member(0)
			setAlarm := func(action pb.AlarmRequest_AlarmAction) {
				RetryIdempotentCall(ctx, t.Cluster, func(ctx context.Context) (*pb.AlarmResponse, error) {
					return pb.NewMaintenanceClient(m.Conn()).Alarm(ctx, &pb.AlarmRequest{Action: action, MemberID: m.ID(), Alarm: pb.AlarmType_NOSPACE})
				})
			}
			setAlarm(pb.AlarmRequest_ACTIVATE)
			t.rollMembers(ctx, p.newer)
			t.awaitVersion(ctx, p.newer)
			putKey := func(ctx context.Context) error { return GetError(m.Client().Put(ctx, "key", "value")) }
			Expect(RetryOnTransientError(ctx, t.Cluster, putKey)).To(FailWith(rpctypes.ErrNoSpace))
			setAlarm(pb.AlarmRequest_DEACTIVATE)
			t.verifyFinalState(ctx)
		})
	})
}
