package upgradecheck

import (
	"context"
	"fmt"
	"slices"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// hop is the upgrade to the stage with index from the one before it.
type hop struct {
	plan         *Plan
	index        int
	older, newer binaries.Binary
}

func (p *Plan) getHop(index int) hop {
	return hop{p, index, p.Stages[index-1].Binary, p.Stages[index].Binary}
}

func (h hop) isPatch() bool { return h.older.Version.MajorMinor() == h.newer.Version.MajorMinor() }

func (h hop) rollingID() string { return "rolling.to-" + h.newer.Version.MajorMinor() }

func (p *Plan) listRouteChecks() (checks []check) {
	for index := 1; index < len(p.Stages); index++ {
		h := p.getHop(index)
		checks = append(checks, h.newRollingCheck(), h.newBinariesCheck(), h.newDowngradeCheck(), h.newRestoreCheck())
	}
	if p.Snapshot != nil && p.checkSnapshotMembers() != nil {
		for i := range checks {
			if checks[i].result == nil {
				checks[i].result = new(outcome.NewNotRun("the snapshot's member records are damaged, which a restore would hide"))
			}
		}
	}
	return checks
}

// prepareRoute starts a cluster, and upgrades it to the stage with this index.
func (f *fixture) prepareRoute(ctx context.Context, stage int) {
	f.prerequisite = f.plan.getHop(1).rollingID()
	if f.plan.Members != nil {
		f.prerequisite = membersCheckID
	}
	f.startCluster(ctx)
	for index := 1; index <= stage; index++ {
		f.prerequisite = f.plan.getHop(index).rollingID()
		f.upgradeTo(ctx, index)
	}
	f.prerequisite = ""
}

func (h hop) newRollingCheck() check {
	pointOfNoReturn := fmt.Sprintf("The start of the last member on %s. The cluster version then rises to %s, and etcd %s refuses the data.",
		h.newer.Version, h.newer.Version.MajorMinor(), h.older.Version)
	if h.isPatch() {
		pointOfNoReturn = "None: the cluster version does not change."
	}
	return check{
		id: h.rollingID(), isPrerequisite: true,
		guarantee: fmt.Sprintf("A rolling upgrade from %s to %s under traffic keeps every key, revision, lease, user, role and member", h.older.Version, h.newer.Version),
		route:     &report.Route{Name: "rolling upgrade", From: h.older.Version.String(), To: h.newer.Version.String(), PointOfNoReturn: pointOfNoReturn},
		run: func(ctx context.Context, f *fixture) {
			f.prepareRoute(ctx, h.index-1)
			f.startTraffic(ctx)
			f.upgradeTo(ctx, h.index)
			f.verifyFinalState(ctx)
		},
	}
}

func (h hop) newRollbackCheck(id, method, pointOfNoReturn string, run func(context.Context, *fixture)) check {
	return check{
		id: "rollback." + id + ".to-" + h.older.Version.MajorMinor(), run: run,
		guarantee: fmt.Sprintf("A rollback by %s from %s to %s keeps every key, revision, lease, user and role", method, h.newer.Version, h.older.Version),
		route:     &report.Route{Name: "rollback by " + method, From: h.newer.Version.String(), To: h.older.Version.String(), PointOfNoReturn: pointOfNoReturn},
	}
}

func (c check) markUnavailable(format string, args ...any) check {
	c.result, c.route.PointOfNoReturn = new(outcome.NewSkip(outcome.SkipVersion, fmt.Sprintf(format, args...))), ""
	return c
}

func (h hop) newBinariesCheck() check {
	pointOfNoReturn := fmt.Sprintf("The start of the last member on %s. Until then, put %s back on each upgraded member.", h.newer.Version, h.older.Version)
	if h.isPatch() {
		pointOfNoReturn = "None: the older binary can be put back at any time."
	}
	c := h.newRollbackCheck("binaries", "binaries", pointOfNoReturn, func(ctx context.Context, f *fixture) {
		f.prepareRoute(ctx, h.index-1)
		f.startTraffic(ctx)
		f.prerequisite = h.rollingID()
		upgraded := f.listLeaderLast(Must(f.Leader(ctx)))
		if !h.isPatch() {
			upgraded = upgraded[:len(upgraded)-1]
		}
		f.restartMembers(ctx, h.newer, upgraded)
		// The older binary must then read entries that a newer leader wrote.
		if index := slices.IndexFunc(upgraded, func(m *framework.Member) bool { return slices.Contains(f.Voters(), m) }); index >= 0 {
			Expect(f.MoveLeader(ctx, upgraded[index])).To(Succeed())
			Expect(f.traffic.Flows(ctx)).To(Succeed())
		}
		f.prerequisite = ""
		slices.Reverse(upgraded)
		f.restartMembers(ctx, h.older, upgraded)
		f.verifyFinalState(ctx)
	})
	if h.plan.countMembers() == 1 && !h.isPatch() {
		return c.markUnavailable("a single member raises the cluster version as soon as it starts on etcd %s", h.newer.Version)
	}
	return c
}

func (h hop) newDowngradeCheck() check {
	minor := h.older.Version.MajorMinor()
	pointOfNoReturn := fmt.Sprintf("None while the cluster version is %s and the cluster is healthy. It keeps the writes made since the upgrade.", h.newer.Version.MajorMinor())
	c := h.newRollbackCheck("downgrade-api", "downgrade API", pointOfNoReturn, func(ctx context.Context, f *fixture) {
		f.prepareRoute(ctx, h.index)
		f.startTraffic(ctx)
		f.runStep("validate and enable the downgrade to "+minor, func() {
			Expect(f.ValidateDowngrade(ctx, minor)).To(Succeed())
			Expect(f.EnableDowngrade(ctx, minor)).To(Succeed())
		})
		f.awaitVersion(ctx, h.older)
		f.rollCluster(ctx, h.older)
		f.runStep("wait for the leader to end the downgrade", func() {
			Expect(f.Await(ctx, "the downgrade to end", func(ctx context.Context) error {
				isEnabled, err := f.Voters()[0].IsDowngradeEnabled(ctx)
				if isEnabled {
					return fmt.Errorf("it is still enabled on %s", f.Voters()[0])
				}
				return err
			})).To(Succeed())
		})
		f.verifyFinalState(ctx)
	})
	switch {
	case h.isPatch():
		return c.markUnavailable("it is only for a change of minor")
	case !h.newer.Version.Has(fixtures.Downgrade):
		return c.markUnavailable("etcd %s lacks %s", h.newer.Version, fixtures.Downgrade.Name)
	}
	return c
}

// newRestoreCheck does not upgrade between the snapshot and the restore, because a restore keeps nothing of the members.
func (h hop) newRestoreCheck() check {
	tool := h.plan.Stages[h.index-1].Etcdutl
	const pointOfNoReturn = "The first write that you cannot lose. A restore discards every write after the snapshot, and gives the members new IDs."
	c := h.newRollbackCheck("restore", "snapshot restore", pointOfNoReturn, func(ctx context.Context, f *fixture) {
		f.prepareRoute(ctx, h.index-1)
		var snapshot string
		f.runStep(fmt.Sprintf("save a snapshot on etcd %s, before the upgrade", h.older.Version), func() {
			snapshot = f.saveSnapshot(ctx)
		})
		f.runStep(fmt.Sprintf("restore it on every member, and start etcd %s", h.older.Version), func() {
			Expect(f.KillAll()).To(Succeed())
			for _, m := range f.Members() {
				f.recordCredentials(m)
				Expect(m.Wipe()).To(Succeed())
			}
			Expect(f.Restore(ctx, framework.Restore{Snapshot: snapshot, Tool: tool.Binary})).To(Succeed())
			Expect(CheckListedMembers(ctx, f.Cluster)).To(Succeed())
			f.baseline.members = f.listMembers(ctx, f.Member(0))
		})
		f.verifyFinalState(ctx)
	})
	if tool.Binary.IsZero() {
		c.result = new(outcome.NewError("no etcdutl binary: " + tool.FetchError))
	}
	return c
}

// saveSnapshot reads through the leader first, because a snapshot holds only what its member has applied.
func (f *fixture) saveSnapshot(ctx context.Context) string {
	leader := Must(f.Leader(ctx))
	Expect(leader.AwaitReady(ctx)).To(Succeed())
	return Must(leader.SaveSnapshot(ctx))
}
