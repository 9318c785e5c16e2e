package recovery

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerCorruptionSpecs() {
	Describe("A silently altered value", func() {
		It("shows in the member's hash, from its revision on", ID("recovery.corruption.hash"), Smoke, func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Settings: addCorruptionBaseSettings(nil)})
			m := c.Member(0)
			earlier, revision := putKey(ctx, c, m, "other", "v"), putKey(ctx, c, m, "k", "sound")
			hash := func(revision int64) uint32 { return Must(requestHash(ctx, m, revision)).Hash }
			unaffected, original := hash(earlier), hash(revision)
			Expect(m.AlterValue("k", "wrong")).To(Succeed())
			Expect(m.Start(ctx)).To(Succeed())
			Expect(hash(earlier)).To(Equal(unaffected), "the hash at revision %d, before the value", earlier)
			Expect(hash(revision)).NotTo(Equal(original), "the hash at revision %d, of the value", revision)
		})

		It("keeps the member from starting under the initial check", ID("recovery.corruption.initial-check"), func(ctx SpecContext) {
			c, target := startWithCorruptionChecks(ctx, addInitialCheck(getFrequentSnapshotSettings()))
			TakeRaftSnapshot(ctx, c, target, NewWriteStep(target))
			killAndRestart(ctx, target)
			expectStoppedByInitialCheck(ctx, c, target)
		})

		It("keeps the member from starting under the initial check, before its first raft snapshot too", ID("recovery.corruption.initial-check-young"), func(ctx SpecContext) {
			c, target := startWithCorruptionChecks(ctx, addInitialCheck(WithoutSnapshots(framework.Config{}).Settings))
			expectStoppedByInitialCheck(ctx, c, target)
		})

		It("raises an alarm that stops writes under the periodic check", ID("recovery.corruption.periodic-check"), func(ctx SpecContext) {
			c, target := startWithCorruptionChecks(ctx, settings.Values{"corrupt-check-time": checkPeriod})
			Expect(target.AlterValue("k", "wrong")).To(Succeed())
			Expect(target.Start(ctx)).To(Succeed())
			expectCorruptionAlarm(ctx, c, target)
		})

		It("raises an alarm that stops writes under the check of compaction hashes", ID("recovery.corruption.compaction-check"), func(ctx SpecContext) {
			env.RequireSettings(getCompactionCheckSettings())
			c, target := startWithCorruptionChecks(ctx, getCompactionCheckSettings())
			Expect(target.AlterValue("k", "wrong")).To(Succeed())
			Expect(target.Start(ctx)).To(Succeed())
			compact(ctx, c, target, putKey(ctx, c, target, "later", "v"))
			expectCorruptionAlarm(ctx, c, target)
		})
	})

	Describe("The corruption checks", func() {
		It("raise no alarm on sound members under writes, compactions and a restart", ID("recovery.corruption.no-false-alarm"), func(ctx SpecContext) {
			env.RequireSettings(getCompactionCheckSettings())
			values := addInitialCheck(getCompactionCheckSettings())
			values["corrupt-check-time"] = checkPeriod
			c := env.StartCluster(ctx, framework.Config{Members: 3, Settings: values})
			traffic := StartTraffic(c, WithCompaction())
			Expect(traffic.Flows(ctx)).To(Succeed())
			killAndRestart(ctx, Must(c.Followers(ctx))[0])
			// Members are hashed on request only, so a rising count shows the checks at work.
			hashes := func() (count float64) {
				for _, m := range c.Members() {
					count += Must(m.Metrics(ctx)).Sum("etcd_mvcc_hash_rev_duration_seconds")
				}
				return count
			}
			Eventually(ctx, hashes).WithPolling(400*time.Millisecond).Should(BeNumerically(">=", hashes()+12), "the checks must run")
			Expect(ListAlarms(ctx, Must(c.Leader(ctx)))).To(BeEmpty())
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		It("can hash the revision of the last compaction, after a restart too", ID("recovery.corruption.hash-at-compaction"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m := c.Member(0)
			older, revision := putKey(ctx, c, m, "k", "1"), putKey(ctx, c, m, "k", "2")
			compact(ctx, c, m, revision, clientv3.WithCompactPhysical())
			killAndRestart(ctx, m)
			Expect(GetError(requestHash(ctx, m, revision))).To(Succeed(), "the hash at the compacted revision %d, which can still be read", revision)
			Expect(GetError(requestHash(ctx, m, older))).To(FailWith(rpctypes.ErrCompacted))
			Expect(GetError(requestHash(ctx, m, revision+1))).To(FailWith(rpctypes.ErrFutureRev))
		})
	})
}

const checkPeriod = "200ms"

func getCompactionCheckSettings() settings.Values {
	return settings.Values{"feature-gates": "CompactHashCheck=true", "compact-hash-check-time": checkPeriod}
}

func addInitialCheck(others settings.Values) settings.Values {
	values, _ := others.MergeOverrides(settings.Values{"feature-gates": "InitialCorruptCheck=true"})
	return values
}

// addCorruptionBaseSettings disables the checks other than the given ones, and commits each write, which AlterValue needs.
func addCorruptionBaseSettings(checks settings.Values) settings.Values {
	values, _ := settings.Values{"backend-batch-limit": "1", "feature-gates": "InitialCorruptCheck=false", "corrupt-check-time": "0s"}.MergeOverrides(checks)
	return values
}

// startWithCorruptionChecks returns a cluster, and a follower that has the key k on its disk.
func startWithCorruptionChecks(ctx context.Context, checks settings.Values) (*framework.Cluster, *framework.Member) {
	GinkgoHelper()
	c := env.StartCluster(ctx, framework.Config{Members: 3, Settings: addCorruptionBaseSettings(checks)})
	follower := Must(c.Followers(ctx))[0]
	putKey(ctx, c, follower, "k", "sound")
	return c, follower
}

func expectStoppedByInitialCheck(ctx context.Context, c *framework.Cluster, target *framework.Member) {
	GinkgoHelper()
	// A peer that is behind cannot hash the target's revision, and the check skips it.
	expectSameHashes(ctx, c)
	By("starting " + target.String() + " with an altered value")
	Expect(target.AlterValue("k", "wrong")).To(Succeed())
	exit, err := target.StartRefused(ctx)
	if err != nil && target.Running() && target.AwaitReady(ctx) == nil {
		err = NewViolation(initialCheckPassedCode, err)
	}
	Expect(Must(exit, err).Reason).To(ContainSubstring("data inconsistency"))
	putKey(ctx, c, Must(c.Leader(ctx)), "k", "the others serve")
}

func expectCorruptionAlarm(ctx context.Context, c *framework.Cluster, target *framework.Member) {
	GinkgoHelper()
	leader := Must(c.Leader(ctx))
	Eventually(ctx, ListAlarms).WithArguments(leader).WithPolling(100*time.Millisecond).ShouldNot(BeEmpty(), "the altered value on %s must raise an alarm", target)
	// An alarm on member 0 names no member. If the leader itself is altered, the periodic check names a follower.
	if Must(c.Leader(ctx)) != target {
		Expect(ListAlarms(ctx, leader)).To(HaveEach(BeElementOf(fmt.Sprintf("CORRUPT on %x", target.ID()), "CORRUPT on 0")))
	}
	for _, m := range c.Members() {
		Expect(GetError(m.Client().Put(ctx, "k", "v"))).To(FailWith(rpctypes.ErrCorrupt), "a put through %s", m)
	}
}
