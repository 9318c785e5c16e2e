package durability

import (
	"context"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// stallLatency exceeds the timeout of any spec.
const stallLatency = time.Hour

var (
	walSyncs      = framework.DiskSelector{Operations: framework.DiskSync, Files: framework.FileWAL}
	databaseSyncs = framework.DiskSelector{Operations: framework.DiskSync, Files: framework.FileDatabase}
)

// newDiskConfig returns a cluster with simulated disks and short raft timers, since most restarts need an election.
// overrides replace its settings.
func newDiskConfig(memberCount int, overrides settings.Values) framework.Config {
	values := settings.Values{"heartbeat-interval": "50", "election-timeout": "500", "backend-batch-interval": "100ms"}
	if memberCount == 1 {
		values["heartbeat-interval"], values["election-timeout"] = "10", "50"
	}
	values, _ = values.MergeOverrides(overrides)
	return framework.Config{Members: memberCount, DiskFaults: true, Settings: values}
}

func registerPowerLossSpecs() {
	Describe("After repeated power loss", Injects(framework.FaultPowerLoss), func() {
		It("a single member has every acknowledged write at its revision", ID("durability.power-loss.single-member"), Smoke, func(ctx SpecContext) {
			runPowerLossRounds(ctx, env.StartCluster(ctx, newDiskConfig(1, nil)))
		})

		It("a member with a separate WAL directory has every acknowledged write", ID("durability.power-loss.wal-directory"), func(ctx SpecContext) {
			c := env.NewCluster(ctx, newDiskConfig(1, nil))
			c.Member(0).Settings["wal-dir"] = filepath.Join(c.Dir(), "wal")
			Expect(c.StartAll(ctx)).To(Succeed())
			runPowerLossRounds(ctx, c)
		})

		It("a member that had been stopped, or killed and restarted, has every write that it served", ID("durability.power-loss.after-restart"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, newDiskConfig(1, nil))
			m, log := c.Member(0), &writeLog{cluster: c}
			log.putKeys(ctx, m, 5)
			StopGracefully(ctx, m)
			powerCycleCluster(ctx, c)
			log.expectDurable(ctx)

			By("killing the member between a write and its sync")
			stall := Must(m.InjectDiskLatency(walSyncs, stallLatency))
			stopWriters := log.startWriters(ctx)
			Expect(stall.AwaitEffect(ctx)).To(Succeed())
			Expect(m.Kill()).To(Succeed())
			stopWriters()
			Expect(stall.Remove()).To(Succeed())
			Expect(m.Start(ctx)).To(Succeed())
			expectContentsSurvivePowerLoss(ctx, c)
			log.expectDurable(ctx)
		})

		for _, scope := range []struct {
			id, text    string
			targetCount int
			// defaultLoss is the variant that is in the default profile.
			defaultLoss string
		}{{"one-member", "one member", 1, "torn"}, {"majority", "a majority", 2, "lost"}, {"all-members", "all members", 3, "torn"}} {
			for _, loss := range []string{"lost", "torn"} {
				var labels Labels
				if loss != scope.defaultLoss {
					labels = ReleaseOnly
				}
				It(fmt.Sprintf("of %s, with %s writes, recorded traffic keeps every guarantee", scope.text, loss), ID("durability.power-loss."+scope.id+"."+loss), labels, func(ctx SpecContext) {
					runRecordedRounds(ctx, newDiskConfig(3, nil), 3, func(*rand.Rand) (int, bool) { return scope.targetCount, loss == "torn" })
				})
			}
		}

		It("of any members among five that take frequent raft snapshots, recorded traffic keeps every guarantee", ID("durability.power-loss.soak"), ReleaseOnly, WithTimeout(10*time.Minute), func(ctx SpecContext) {
			runRecordedRounds(ctx, WithFrequentSnapshots(newDiskConfig(5, nil)), 25, func(random *rand.Rand) (int, bool) { return 1 + random.IntN(5), random.IntN(2) == 0 })
		})
	})
}

// runPowerLossRounds powers a cluster off under concurrent writes: at an arbitrary moment, and during syncs.
func runPowerLossRounds(ctx context.Context, c *framework.Cluster) {
	GinkgoHelper()
	log, random := &writeLog{cluster: c}, env.NewRand()
	log.startWriters(ctx)
	log.waitForWrites(ctx, 20)
	powerCycleCluster(ctx, c)
	log.expectDurable(ctx)
	for _, files := range []framework.FileClass{framework.FileWAL, framework.FileDatabase} {
		log.waitForWrites(ctx, 20)
		powerOffDuringSync(ctx, c, c.Members(), files, framework.TearWrites(random.Uint64()))
		Expect(c.StartAll(ctx)).To(Succeed())
		log.expectDurable(ctx)
	}
}

// runRecordedRounds powers off as many members as drawRound returns, in each round, and verifies the history.
// The first round and every second one after it include the leader.
func runRecordedRounds(ctx context.Context, config framework.Config, roundCount int, drawRound func(*rand.Rand) (targetCount int, isTorn bool)) {
	GinkgoHelper()
	c, random := env.StartCluster(ctx, config), env.NewRand()
	traffic := StartTraffic(c, WithCompaction())
	for round := range roundCount {
		Expect(traffic.Flows(ctx)).To(Succeed())
		leader, followers := WaitForLeaderAndFollowers(ctx, c)
		members := slices.Insert(followers, round%2*len(followers), leader)
		targetCount, isTorn := drawRound(random)
		var options []framework.PowerLossOption
		if isTorn {
			options = append(options, framework.TearWrites(random.Uint64()))
		}
		targets := members[:targetCount]
		switch round % 3 {
		case 0: // This comes first, because the others are inconclusive if the server never syncs.
			By(fmt.Sprintf("powering off %v", targets))
			Expect(c.PowerOffMembers(targets, options...)).To(Succeed())
		case 1:
			powerOffDuringSync(ctx, c, targets, framework.FileDatabase, options...)
		case 2:
			powerOffDuringSync(ctx, c, targets, framework.FileWAL, options...)
		}
		if targetCount > len(members)/2 {
			By("restarting the targets without the other members, whose logs could hide a loss")
			Expect(c.KillAll()).To(Succeed())
			Expect(framework.FaultPowerLoss.Recover(ctx, c, framework.FaultTarget{Members: targets})).To(Succeed())
		}
		Expect(c.StartAll(ctx)).To(Succeed())
	}
	Expect(traffic.Flows(ctx)).To(Succeed())
	Expect(traffic.Verify(ctx)).To(Succeed())
}

// powerOffDuringSync powers off targets while the first of them has a write to these files whose sync is incomplete.
func powerOffDuringSync(ctx context.Context, c *framework.Cluster, targets []*framework.Member, files framework.FileClass, options ...framework.PowerLossOption) {
	GinkgoHelper()
	By(fmt.Sprintf("powering off %v during a sync of the %s", targets, files))
	stall := Must(targets[0].InjectDiskLatency(framework.DiskSelector{Operations: framework.DiskSync, Files: files}, stallLatency))
	Expect(stall.AwaitEffect(ctx)).To(Succeed())
	Expect(c.PowerOffMembers(targets, options...)).To(Succeed())
	Expect(stall.Remove()).To(Succeed())
}

// powerCycleCluster powers off all members and starts them again.
func powerCycleCluster(ctx context.Context, c *framework.Cluster, options ...framework.PowerLossOption) {
	GinkgoHelper()
	Expect(c.PowerOffAll(options...)).To(Succeed())
	Expect(c.StartAll(ctx)).To(Succeed())
}

// expectContentsSurvivePowerLoss checks that a power loss of an idle cluster changes no key, lease or revision.
func expectContentsSurvivePowerLoss(ctx context.Context, c *framework.Cluster) {
	GinkgoHelper()
	expected := readContents(ctx, c, c.Member(0), ContentsQuery{})
	powerCycleCluster(ctx, c)
	for _, m := range c.Voters() {
		if err := CompareContents(expected, readContents(ctx, c, m, ContentsQuery{})); err != nil {
			FailWithCode("contents-changed", "after a power loss, %s %w", m, err)
		}
	}
}
