package chaos

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// rollingUpgrade upgrades three members. It rolls one back while another still runs the older binary: the cluster
// version has not risen then, so no downgrade is needed.
var rollingUpgrade = []action{upgrade, upgrade, rollBack, upgrade, upgrade}

func registerScheduleSpecs() {
	Describe("Recorded traffic keeps every guarantee through a seeded schedule of", func() {
		registerSchedule("link faults", schedule{
			cluster: newLinkFaultConfig(3),
			plan:    planConfig{faults: linkFaults, faultStepCount: len(linkFaults)},
		}, ID("chaos.schedule.links"))

		registerSchedule("crashes and pauses", schedule{
			cluster: newClusterConfig(3),
			plan:    planConfig{faults: processFaults, faultStepCount: 4},
		}, ID("chaos.schedule.processes"))

		registerSchedule("power losses and slow disks", schedule{
			cluster: newClusterConfig(3),
			plan:    planConfig{faults: diskFaults, faultStepCount: len(diskFaults)},
		}, ID("chaos.schedule.disks"))

		registerSchedule("overlapping faults among five members", schedule{
			cluster: newLinkFaultConfig(5),
			plan:    planConfig{faults: linkFaults, faultStepCount: 3, overlapFaults: processFaults},
		}, ID("chaos.schedule.overlapping"))

		// recoverBySnapshot comes first, because a leader does not compact its log for 30 s after it sends a snapshot.
		registerSchedule("faults among members that take frequent raft snapshots", schedule{
			cluster: newLinkFaultConfig(3),
			plan:    planConfig{changes: []action{recoverBySnapshot}, faults: []action{isolate, kill, killAll, pause}, faultStepCount: 4, frequentSnapshots: true},
		}, ID("chaos.schedule.short-log"))

		registerSchedule("faults while a member is replaced", schedule{
			cluster: newLinkFaultConfig(3),
			plan:    planConfig{changes: []action{addLearner, promote, removeKilled}, faults: nonDiskFaults, faultStepCount: 3},
		}, ID("chaos.schedule.membership"))

		registerSchedule("faults during an upgrade to the subject", schedule{
			cluster: newLinkFaultConfig(3), getInitialBinary: env.FromBinary,
			plan: planConfig{changes: rollingUpgrade, faults: nonDiskFaults, faultStepCount: 3},
		}, ID("chaos.schedule.upgrade-in"), Uses(env.RoleFrom))

		registerSchedule("faults during an upgrade from the subject", schedule{
			cluster: newLinkFaultConfig(3), getUpgradeBinary: env.ToBinary,
			plan: planConfig{changes: rollingUpgrade, faults: nonDiskFaults, faultStepCount: 3},
		}, ID("chaos.schedule.upgrade-out"), Uses(env.RoleTo))

		soakTimeout := WithTimeout(20 * time.Minute)
		growAndShrink := []action{addLearner, promote, addLearner, promote, removeRunning, removeKilled}
		registerSchedule("minutes of faults and membership changes", schedule{
			cluster: newLinkFaultConfig(3),
			plan:    planConfig{changes: slices.Repeat(growAndShrink, 2), faults: nonDiskFaults, faultStepCount: 72, overlapFaults: processFaults, frequentSnapshots: true},
		}, ID("chaos.soak.membership"), ReleaseOnly, soakTimeout)

		repeatedUpgrade := slices.Concat(slices.Repeat([]action{upgrade, upgrade, rollBack, rollBack}, 2), rollingUpgrade)
		registerSchedule("minutes of faults during an upgrade to the subject", schedule{
			cluster: newLinkFaultConfig(3), getInitialBinary: env.FromBinary,
			plan: planConfig{changes: repeatedUpgrade, faults: nonDiskFaults, faultStepCount: 72, overlapFaults: processFaults},
		}, ID("chaos.soak.upgrade"), ReleaseOnly, Uses(env.RoleFrom), soakTimeout)

		registerSchedule("minutes of power losses and slow disks among other faults", schedule{
			cluster: newLinkFaultConfig(3),
			plan:    planConfig{changes: []action{recoverBySnapshot}, faults: slices.Concat(diskFaults, diskFaults, nonDiskFaults), faultStepCount: 48, overlapFaults: powerFaults, frequentSnapshots: true},
		}, ID("chaos.soak.disks"), ReleaseOnly, soakTimeout)
	})
}

// schedule holds the parameters of a spec that executes a generated plan.
type schedule struct {
	cluster framework.Config
	plan    planConfig
	// getInitialBinary and getUpgradeBinary are called when the spec runs. The default of each is the subject.
	getInitialBinary, getUpgradeBinary func() binaries.Binary
}

// registerSchedule registers a spec that declares the faults of its plan.
func registerSchedule(text string, s schedule, labels ...Labels) {
	It(text, Offset(1), slices.Concat(labels...), Injects(s.plan.listRequiredFaults()...), func(ctx SpecContext) { runSchedule(ctx, s) })
}

// runSchedule generates a plan and settings from the run's seed, executes the plan under every kind of traffic, and
// verifies the history.
func runSchedule(ctx context.Context, s schedule) {
	random := env.NewRand()
	steps, drawnSettings := s.plan.generatePlan(random), generateSettings(random, s.plan.frequentSnapshots)
	planDescription := fmt.Sprintf("Plan of seed %d: %s. Settings: %s", env.Seed(), steps, formatSettings(drawnSettings))
	env.AddNote(planDescription)

	config, upgradeBinary := s.cluster, env.BinaryUnderTest()
	config.Settings, _ = config.Settings.MergeOverrides(drawnSettings)
	config.DiskFaults = slices.Contains(s.plan.listRequiredFaults(), framework.FaultPowerLoss)
	if s.plan.frequentSnapshots {
		config = WithFrequentSnapshots(config)
	}
	if s.getInitialBinary != nil {
		config.Binary = s.getInitialBinary()
	}
	if s.getUpgradeBinary != nil {
		upgradeBinary = s.getUpgradeBinary()
	}
	c := env.StartCluster(ctx, config)
	executor := &planExecutor{Cluster: c, upgradeBinary: upgradeBinary, traffic: StartTraffic(c, WithRate(trafficRate), WithCompaction(), WithExpiry(), WithProgress())}
	// Every failure message includes the current step, so it shows the plan even if a member's exit ends the spec.
	By("starting the traffic\n" + planDescription)
	Expect(executor.traffic.Flows(ctx)).To(Succeed())
	for i, step := range steps {
		By(fmt.Sprintf("%d. %s\n%s", i+1, step, planDescription))
		Expect(executor.executeStep(ctx, step)).To(Succeed())
	}
	By("judging the history\n" + planDescription)
	Expect(executor.traffic.Verify(ctx)).To(Succeed())
}

// formatSettings returns values as name=value pairs, sorted by name.
func formatSettings(values settings.Values) string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, name+"="+values[name])
	}
	return strings.Join(pairs, " ")
}
