package recovery

import (
	"context"
	"fmt"
	"maps"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// shortCheckPeriod makes it likely that a check runs between two steps of a spec.
const shortCheckPeriod = "20ms"

func registerCorruptionAlarmSpecs() {
	Describe("The check of compaction hashes", func() {
		for _, test := range []struct {
			id, description           string
			memberCount, alteredIndex int
			hasMajority               bool
		}{
			{"names-follower", "names a follower that differs from the majority", 3, 2, true},
			{"names-leader", "names a leader that differs from the majority", 3, 0, true},
			{"no-majority", "names member 0 if no majority agrees", 2, 1, false},
		} {
			It(test.description, ID("recovery.corruption."+test.id), func(ctx SpecContext) {
				env.RequireSettings(getCompactionCheckSettings())
				c := startWithOneChecker(ctx, test.memberCount, getFrequentCompactionCheckSettings())
				checker, target := c.Member(0), c.Member(test.alteredIndex)
				putKey(ctx, c, target, "k", "sound")
				Expect(target.AlterValue("k", "wrong")).To(Succeed())
				Expect(target.Start(ctx)).To(Succeed())

				By("compacting under a leader that does not check")
				Expect(c.MoveLeader(ctx, c.Member(1))).To(Succeed())
				term := RetryIdempotentCall(ctx, c, c.Member(1).Status).RaftTerm
				compact(ctx, c, target, putKey(ctx, c, target, "later", "v"), clientv3.WithCompactPhysical())
				for _, m := range c.Members() {
					waitForCompaction(ctx, c, m)
				}
				// A check during the compaction skips the members that have not finished it, and then finds no majority.
				hadElection := RetryIdempotentCall(ctx, c, checker.Status).RaftTerm != term
				alarms := waitForAlarms(ctx, c, checker)
				if test.hasMajority {
					expectAlarmsAbout(alarms, target, hadElection)
				} else {
					Expect(alarms).To(ConsistOf(formatCorruptionAlarm(0)), "the alarms about two members that differ")
				}
			})
		}

		It("continues after a compaction that passed, and covers a member that was down during the next one", ID("recovery.corruption.late-member"), func(ctx SpecContext) {
			env.RequireSettings(getCompactionCheckSettings())
			c := startWithOneChecker(ctx, 3, getFrequentCompactionCheckSettings())
			checker, target := c.Member(0), c.Member(2)
			Expect(c.MoveLeader(ctx, checker)).To(Succeed())
			compact(ctx, c, target, putKey(ctx, c, target, "k", "sound"), clientv3.WithCompactPhysical())
			populateStore(ctx, c, target, "")
			Expect(target.AlterValue("k", "wrong")).To(Succeed())
			compact(ctx, c, checker, putKey(ctx, c, checker, "later", "v"), clientv3.WithCompactPhysical())
			Expect(ListAlarms(ctx, checker)).To(BeEmpty(), "the alarms while %s is down", target)
			Expect(target.Start(ctx)).To(Succeed())
			expectAlarmsAbout(waitForAlarms(ctx, c, checker), target, true)
		})
	})

	Describe("The periodic check names a follower", func() {
		for _, test := range []struct {
			id, description string
			// corrupt changes the database of a member whose revision is that of the key k.
			corrupt func(path string, revision int64)
		}{
			{"revision-ahead", "whose revision is ahead of the leader's", func(path string, revision int64) {
				kv := &mvccpb.KeyValue{Key: []byte("extra"), CreateRevision: revision + 1, ModRevision: revision + 1, Version: 1}
				putDatabaseValue(path, keyBucket, encodeRevision(revision+1), Must(proto.Marshal(kv)))
			}},
			{"compaction-ahead", "whose compaction is ahead of the leader's", func(path string, revision int64) {
				putDatabaseValue(path, metaBucket, finishedCompactionKey, encodeRevision(revision))
			}},
		} {
			It(test.description, ID("recovery.corruption."+test.id), func(ctx SpecContext) {
				c := startWithOneChecker(ctx, 2, settings.Values{"corrupt-check-time": checkPeriod})
				checker, target := c.Member(0), c.Member(1)
				revision := putKey(ctx, c, target, "k", "v")
				Expect(target.Kill()).To(Succeed())
				test.corrupt(getDatabasePath(target), revision)
				Expect(target.Start(ctx)).To(Succeed())
				expectAlarmsAbout(waitForAlarms(ctx, c, checker), target, false)
			})
		}
	})
}

func getFrequentCompactionCheckSettings() settings.Values {
	values := getCompactionCheckSettings()
	values["compact-hash-check-time"] = shortCheckPeriod
	return values
}

func formatCorruptionAlarm(memberID uint64) string { return fmt.Sprintf("CORRUPT on %x", memberID) }

// expectAlarmsAbout checks that alarms name only target. With allowsUnnamed, they may name member 0 instead.
func expectAlarmsAbout(alarms []string, target *framework.Member, allowsUnnamed bool) {
	GinkgoHelper()
	allowed := []string{formatCorruptionAlarm(target.ID())}
	if allowsUnnamed || !target.Version().Has(fixtures.NamedCorruptMember) {
		allowed = append(allowed, formatCorruptionAlarm(0))
	}
	Expect(alarms).To(HaveEach(BeElementOf(allowed)), "the alarms about the corruption of %s", target)
}

// startWithOneChecker enables checks only on the first member, which runs them while it is the leader.
func startWithOneChecker(ctx context.Context, memberCount int, checks settings.Values) *framework.Cluster {
	GinkgoHelper()
	values := addCorruptionBaseSettings(settings.Values{"compact-hash-check-time": framework.Omit, "auto-compaction-retention": "0"})
	c := env.NewCluster(ctx, WithoutSnapshots(framework.Config{Members: memberCount, Settings: values}))
	maps.Copy(c.Member(0).Settings, addCorruptionBaseSettings(checks))
	Expect(c.StartAll(ctx)).To(Succeed())
	return c
}

// waitForAlarms keeps checker the leader until there is an alarm, and returns the alarms.
func waitForAlarms(ctx context.Context, c *framework.Cluster, checker *framework.Member) (alarms []string) {
	GinkgoHelper()
	Eventually(ctx, func() (_ []string, err error) {
		if err = c.MoveLeader(ctx, checker); err == nil {
			alarms, err = ListAlarms(ctx, checker)
		}
		return alarms, err
	}).WithPolling(100*time.Millisecond).ShouldNot(BeEmpty(), "the check by %s must raise an alarm", checker)
	return alarms
}
