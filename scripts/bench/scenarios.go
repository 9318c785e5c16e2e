package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/etcdconform/etcdconform/scripts/internal/gaterun"
)

// scenarios pairs each of the peer's tests with the specs that check at least as much. With subtests they are 16.
var scenarios = []struct {
	test  string
	specs []string
	// fixedWait is the sum of etcd's own waits in the longest spec, of the kinds that docs/performance.md lists.
	fixedWait time.Duration
}{
	{"TestReleaseUpgrade", []string{"upgrade.into.rolling.leader-last"}, 6 * time.Second},
	{"TestReleaseUpgradeWithRestart", []string{"upgrade.into.all-at-once"}, 2 * time.Second},
	{"TestDowngradeUpgradeClusterOf3", []string{"upgrade.into.downgrade.round-trip"}, 13 * time.Second},
	{"TestDowngradeCancellationAfterDowngrading1InClusterOf3", []string{"upgrade.into.downgrade.cancel-midway"}, 6 * time.Second},
	{"TestRuntimeReconfigGrowClusterSize", []string{"learner.resize.one-to-three-*", "learner.resize.three-to-five-*"}, 12 * time.Second},
	{"TestRuntimeReconfigDecreaseClusterSize", []string{"learner.resize.three-to-one", "learner.resize.five-to-three"}, 5 * time.Second},
	{"TestRuntimeReconfigRollingUpgrade", []string{"learner.replace.rolling-by-learners", "learner.replace.rolling-by-voters"}, 10 * time.Second},
	{"TestMemberReplace", []string{"learner.replace.same-address"}, 5 * time.Second},
	{"TestMixVersionsSnapshotByAddingMember", []string{"learner.catch-up.voter-by-snapshot", "upgrade.into.mixed.newer-joins"}, 7 * time.Second},
	{"TestDeleteEventDrop_Issue18089", []string{"watch.compaction.keeps-delete"}, 0},
}

func (b *benchmark) benchmarkScenarios(ctx context.Context) error {
	printHeading("peer")
	var peerTotal time.Duration
	var all []string
	for _, scenario := range scenarios {
		peerTime, err := newTimedFunc(func() error {
			_, err := b.peer.runTest(ctx, "e2e.test", scenario.test)
			return err
		})()
		if err != nil {
			return err
		}
		harnessTime, err := b.runSpecs(ctx, scenario.specs)
		if err != nil {
			return err
		}
		printRow(scenario.test, peerTime, harnessTime)
		if scenario.fixedWait > 0 {
			printRow("  bound by etcd's fixed waits", peerTime, scenario.fixedWait)
		}
		peerTotal += peerTime
		all = append(all, scenario.specs...)
	}
	harnessTime, err := b.runSpecs(ctx, all)
	if err != nil {
		return err
	}
	printRow("all of these (the peer's fixed ports allow one at a time)", peerTotal, harnessTime)

	suites, err := gaterun.RunExpectingPass(ctx, b.program, "--etcd", subject, "--suite=learner,upgrade")
	if err != nil {
		return err
	}
	printRow(fmt.Sprintf("the same against --suite learner,upgrade (%d specs)", len(suites.Specs)), peerTotal, suites.WallTime)
	return nil
}

func (b *benchmark) runSpecs(ctx context.Context, globs []string) (time.Duration, error) {
	args := []string{"--etcd", subject, "--profile=release"}
	for _, glob := range globs {
		args = append(args, "--spec", glob)
	}
	report, err := gaterun.RunExpectingPass(ctx, b.program, args...)
	if err == nil && slices.ContainsFunc(report.Specs, func(spec gaterun.Spec) bool { return spec.State != "passed" }) {
		err = fmt.Errorf("not all of %q ran", globs)
	}
	return report.WallTime, err
}
