package settings

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/internal/sleep"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	modeSetting, retentionSetting = "auto-compaction-mode", "auto-compaction-retention"
	// backgroundJobInterval is how often etcd compacts by revision and checkpoints leases. No setting changes it.
	backgroundJobInterval = 5 * time.Minute
)

func registerCompactionSpecs() {
	Describe("Automatic compaction", func() {
		It("repeats in periodic mode, always keeps the retention period, and takes a number as hours", ID("settings.compaction.periodic"), func(ctx SpecContext) {
			const retention = time.Second
			var controls []*server
			for _, values := range []settings.Values{nil, {retentionSetting: "1"}, {retentionSetting: "2562047"}, {modeSetting: "revision", retentionSetting: "1"}} {
				s := newServer(ctx, fromFlags, modeSetting, retentionSetting)
				s.start(ctx, values)
				s.writeRevisions(ctx, 5)
				controls = append(controls, s)
			}
			for _, src := range flagsAndFile {
				s := newServer(ctx, src, modeSetting, retentionSetting)
				if !src.hasFlagDefaults() {
					s.baseValues[modeSetting] = "periodic"
				}
				s.start(ctx, settings.Values{retentionSetting: retention.String()})
				s.expectPeriodicCompactions(ctx, retention, 3)
			}
			for _, s := range controls {
				Expect(s.isCompacted(ctx, 1)).To(BeFalse(), "whether %s has compacted within seconds of its start", s)
				Expect(s.Stop(ctx)).To(Succeed(), "stopping %s", s)
			}
		})

		It("runs only on the leader, and continues under a new one", ID("settings.compaction.follows-leader"), func(ctx SpecContext) {
			retentions := []time.Duration{2 * time.Second, 200 * time.Millisecond}
			servers := newServers(ctx, fromFlags, withRareElections(2, omitSettings(modeSetting, retentionSetting)))
			for index, s := range servers {
				s.configure(settings.Values{retentionSetting: retentions[index].String()})
			}
			c := servers[0].cluster
			Expect(c.StartAll(ctx)).To(Succeed())
			// The follower has the shorter retention in the first and the last round, so a compaction by it comes too early.
			for _, index := range []int{0, 1, 0} {
				By("moving the leadership to " + servers[index].String())
				Expect(c.MoveLeader(ctx, servers[index].Member)).To(Succeed())
				servers[index].expectPeriodicCompactions(ctx, retentions[index], 1)
			}
		})

		It("keeps exactly the leader's number of revisions in revision mode", ID("settings.compaction.revision"), ReleaseOnly, WithTimeout(3*backgroundJobInterval), func(ctx SpecContext) {
			const followerRetention, leaderRetention = 3, 10
			servers := newServers(ctx, fromFlags, withRareElections(2, settings.Values{modeSetting: "revision"}))
			formerLeader, leader := servers[0], servers[1]
			formerLeader.configure(settings.Values{retentionSetting: strconv.Itoa(followerRetention)})
			leader.configure(settings.Values{retentionSetting: strconv.Itoa(leaderRetention)})
			Expect(leader.cluster.StartAll(ctx)).To(Succeed())
			Expect(leader.cluster.MoveLeader(ctx, leader.Member)).To(Succeed())
			oldestKept := leader.writeRevisions(ctx, 3*leaderRetention) - leaderRetention

			leader.waitForBackgroundJob(ctx, "a compaction", func() bool { return leader.isCompacted(ctx, 1) })
			for _, s := range servers {
				Expect(s.isCompacted(ctx, oldestKept-1)).To(BeTrue(), "whether %s has compacted revision %d", s, oldestKept-1)
				Expect(s.isCompacted(ctx, oldestKept)).To(BeFalse(), "whether %s has compacted revision %d", s, oldestKept)
			}
		})
	})

	Describe("A compaction", func() {
		It("works in batches of --compaction-batch-limit, with --compaction-sleep-interval between them", ID("settings.compaction.batches"), func(ctx SpecContext) {
			const batchLimit, fullBatchCount, sleepInterval = 2, 5, 200 * time.Millisecond
			values := settings.Values{"compaction-batch-limit": strconv.Itoa(batchLimit), "compaction-sleep-interval": sleepInterval.String()}
			env.RequireSettings(values)
			for _, src := range listSourcesForRenamedSettings() {
				s := newServer(ctx, src, retentionSetting)
				s.start(ctx, values)
				revision := s.writeRevisions(ctx, batchLimit*fullBatchCount+1)
				startTime := time.Now()
				Must(s.Client().Compact(ctx, revision, clientv3.WithCompactPhysical()))
				Expect(time.Since(startTime)).To(BeNumerically(">=", fullBatchCount*sleepInterval), "the duration of %d full batches on %s", fullBatchCount, s)
				// Only newer releases count the last batch, which is not full.
				Expect(s.getMetric(ctx, "etcd_debugging_mvcc_db_compaction_pause_duration_milliseconds")).
					To(BeElementOf(float64(fullBatchCount), float64(fullBatchCount+1)), "the number of batches on %s", s)
				Expect(Must(s.Client().Get(ctx, "key")).Kvs).To(HaveExactElements(HaveField("ModRevision", revision)))
			}
		})
	})
}

// withRareElections returns a configuration in which a busy machine does not change the leader, and which uses little
// CPU time while it is idle.
func withRareElections(memberCount int, values settings.Values) framework.Config {
	return framework.Config{Members: memberCount, Settings: mergeValues(values, settings.Values{"heartbeat-interval": "1000", "election-timeout": "5000"})}
}

// writeRevisions writes one key count times, and returns the last revision.
func (s *server) writeRevisions(ctx context.Context, count int) (revision int64) {
	GinkgoHelper()
	for index := range count {
		revision = s.put(ctx, "key", strconv.Itoa(index))
	}
	return revision
}

// isCompacted reports whether a linearizable read at revision fails with ErrCompacted.
func (s *server) isCompacted(ctx context.Context, revision int64) bool {
	GinkgoHelper()
	err := RetryOnTransientError(ctx, s.cluster, func(ctx context.Context) error {
		return GetError(s.Client().Get(ctx, "key", clientv3.WithRev(revision)))
	})
	Expect(err).To(Or(Succeed(), FailWith(rpctypes.ErrCompacted)), "reading revision %d from %s", revision, s)
	return errors.Is(err, rpctypes.ErrCompacted)
}

// expectPeriodicCompactions writes until compactionCount compactions have dropped revisions of these writes. It checks
// that each dropped revision had been superseded for at least retention.
func (s *server) expectPeriodicCompactions(ctx context.Context, retention time.Duration, compactionCount int) {
	GinkgoHelper()
	// Each time is taken before the write and compared with one after the read, so a slow machine only increases the age.
	type version struct {
		revision       int64
		supersededTime time.Time
	}
	var keptVersions []version
	revision := s.writeRevisions(ctx, 1)
	for range compactionCount {
		droppedCount := 0
		for deadline := time.Now().Add(2*retention + s.cluster.Config().Patience()); droppedCount == 0; {
			Expect(time.Now()).To(BeTemporally("<", deadline), "%s has not compacted any of the last %d revisions", s, len(keptVersions))
			keptVersions = append(keptVersions, version{revision, time.Now()})
			revision = RetryIdempotentCall(ctx, s.cluster, func(ctx context.Context) (*clientv3.PutResponse, error) { return s.Client().Put(ctx, "key", "") }).Header.Revision
			Expect(sleep.For(ctx, retention/10)).To(Succeed())
			for ; len(keptVersions) > 0 && s.isCompacted(ctx, keptVersions[0].revision); keptVersions = keptVersions[1:] {
				droppedCount++
				Expect(time.Since(keptVersions[0].supersededTime)).To(BeNumerically(">=", retention), "the time from superseding revision %d to its compaction by %s", keptVersions[0].revision, s)
			}
		}
	}
}

// waitForBackgroundJob waits until isDone reports that a job with backgroundJobInterval has run.
func (s *server) waitForBackgroundJob(ctx context.Context, job string, isDone func() bool) {
	GinkgoHelper()
	timeout := backgroundJobInterval + s.cluster.Config().Patience()
	Eventually(ctx, isDone).WithTimeout(timeout).WithPolling(2*time.Second).Should(BeTrue(), fmt.Sprintf("whether %s has made %s within %s", s, job, timeout))
}
