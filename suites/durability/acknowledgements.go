package durability

import (
	"context"
	"fmt"
	"slices"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// stallWindow is how long a write must stay unacknowledged after its sync has stalled.
const stallWindow = 400 * time.Millisecond

func registerAcknowledgementSpecs() {
	It("A member counts a sync of its WAL for each write that it acknowledges", ID("durability.sync.wal-fsync-count"), Smoke, func(ctx SpecContext) {
		const metric, writeCount = "etcd_disk_wal_fsync_duration_seconds", 20
		c := env.StartCluster(ctx, framework.Config{})
		m := c.Member(0)
		initialCount := RetryIdempotentCall(ctx, c, m.Metrics).Sum(metric)
		(&writeLog{cluster: c}).putKeys(ctx, m, writeCount)
		// No write overlaps another, so no two can share a sync.
		if count := RetryIdempotentCall(ctx, c, m.Metrics).Sum(metric) - initialCount; count < writeCount {
			FailWithCode("too-few-syncs", "%s acknowledged %d consecutive writes, but %s counts %.0f syncs", m, writeCount, metric, count)
		}
	})

	Describe("A write is neither acknowledged nor readable while WAL syncs stall on", Injects(framework.FaultSlowDisk), func() {
		// Index 0 is the leader, and 1 and 2 are the followers.
		for _, test := range []struct {
			id, text       string
			memberCount    int
			stalledIndexes []int
			writerIndex    int
		}{
			{"single-member", "the only member", 1, []int{0}, 0},
			{"followers", "both followers", 3, []int{1, 2}, 0},
			{"leader-and-follower", "the leader and a follower", 3, []int{1, 0}, 2},
			{"follower-of-two", "the follower of two members", 2, []int{1}, 0},
			{"leader-of-two", "the leader of two members", 2, []int{0}, 1},
		} {
			It(test.text, ID("durability.sync.stalled-"+test.id), func(ctx SpecContext) {
				c, log := startIdleCluster(ctx, test.memberCount)
				leader, followers := WaitForLeaderAndFollowers(ctx, c)
				members := slices.Insert(followers, 0, leader)
				initialRevision := readContents(ctx, c, leader, ContentsQuery{}).Revision
				var stalls []*framework.DiskFault
				for _, index := range test.stalledIndexes {
					stalls = append(stalls, Must(members[index].InjectDiskLatency(walSyncs, stallLatency)))
				}
				expectWriteBlocked(ctx, log, members[test.writerIndex], stalls, initialRevision)
				for _, stall := range stalls {
					Expect(stall.Remove()).To(Succeed())
				}
				log.putKeys(ctx, members[test.writerIndex], 1)
				log.expectDurable(ctx)
			})
		}
	})

	Describe("A cluster continues to acknowledge writes when the disk stalls on", Injects(framework.FaultSlowDisk), func() {
		for index, role := range []string{"leader", "follower"} {
			It("the "+role+", and the others lead", ID("durability.stalled-disk."+role), func(ctx SpecContext) {
				c, log := startIdleCluster(ctx, 3)
				leader, followers := WaitForLeaderAndFollowers(ctx, c)
				stalled, healthy := slices.Insert(followers, 0, leader)[index], c.Members()
				healthy = slices.DeleteFunc(healthy, func(m *framework.Member) bool { return m == stalled })
				stall := Must(stalled.InjectDiskLatency(framework.DiskSelector{}, stallLatency))
				log.putKeys(ctx, healthy[0], 5)
				Expect(stall.AwaitEffect(ctx)).To(Succeed())
				Expect(c.Await(ctx, "a leader with a working disk", func(ctx context.Context) error {
					status, err := healthy[0].Status(ctx)
					if err == nil && status.Leader != healthy[0].ID() && status.Leader != healthy[1].ID() {
						return fmt.Errorf("%s follows %x", healthy[0], status.Leader)
					}
					return err
				})).To(Succeed())
				Expect(stall.Remove()).To(Succeed())
				log.putKeys(ctx, stalled, 1)
				log.expectDurable(ctx)
			})
		}
	})
}

// startIdleCluster starts a cluster in which every member has applied the whole log, and which appends nothing more
// by itself. It has etcd's default raft timers, so that elections are rare.
func startIdleCluster(ctx context.Context, memberCount int) (*framework.Cluster, *writeLog) {
	GinkgoHelper()
	c := env.StartCluster(ctx, framework.Config{Members: memberCount, DiskFaults: true})
	Expect(c.AwaitClusterVersion(ctx, env.BinaryUnderTest().Version.MajorMinor())).To(Succeed())
	log := &writeLog{cluster: c}
	log.putKeys(ctx, c.Member(0), 1)
	log.expectDurable(ctx)
	return c, log
}

// expectWriteBlocked sends a put through writer, and checks that it is not acknowledged and that every member stays at
// initialRevision, until stallWindow after the put has reached all stalls.
func expectWriteBlocked(ctx context.Context, log *writeLog, writer *framework.Member, stalls []*framework.DiskFault, initialRevision int64) {
	GinkgoHelper()
	c, initialCount := log.cluster, len(log.listAcknowledged())
	checkBlocked := func(ctx context.Context) error {
		if len(log.listAcknowledged()) > initialCount {
			return NewViolation("acknowledged-before-sync", fmt.Errorf("%s acknowledged a write before a majority had synced it", writer))
		}
		for _, m := range c.Members() {
			response, err := m.Client().Get(ctx, "key", clientv3.WithSerializable())
			if err == nil && response.Header.Revision > initialRevision {
				return NewViolation("applied-before-sync", fmt.Errorf("%s applied a write before a majority had synced it", m))
			}
		}
		return nil
	}
	stopWriter := log.startWritersOn(ctx, 1, func() []*framework.Member { return []*framework.Member{writer} })
	defer stopWriter()
	var stallTime time.Time
	Expect(c.Await(ctx, "the write to stay blocked", func(ctx context.Context) error {
		if err := checkBlocked(ctx); err != nil {
			return framework.NewPermanentError(err)
		}
		if slices.ContainsFunc(stalls, func(stall *framework.DiskFault) bool { return stall.HitCount() == 0 }) {
			return fmt.Errorf("%w: it has not reached every stalled member", framework.ErrCannotJudge)
		}
		if stallTime.IsZero() {
			stallTime = time.Now()
		}
		if time.Since(stallTime) < stallWindow {
			return fmt.Errorf("%w: it has been blocked for less than %s", framework.ErrCannotJudge, stallWindow)
		}
		return framework.NewPermanentError(checkBlocked(ctx))
	})).To(Succeed())
}
