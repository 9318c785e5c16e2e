package settings

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerRaftSpecs() {
	Describe("A member", func() {
		It("derives the shortest lease from --election-timeout and --heartbeat-interval, at both ends of their range", ID("settings.raft.timers"), func(ctx SpecContext) {
			for _, src := range flagsAndFile {
				// The shortest lease is 1.5 election timeouts, rounded down to heartbeats and then up to seconds.
				for expectedTTL, values := range map[int64]settings.Values{
					2:  nil,
					7:  {"heartbeat-interval": "1000", "election-timeout": "5000"},
					75: {"heartbeat-interval": "500", "election-timeout": "50000"},
				} {
					s := newServer(ctx, src, "heartbeat-interval", "election-timeout")
					s.start(ctx, values)
					Expect(s.Client().Grant(ctx, 1)).To(HaveField("TTL", expectedTTL), "a lease of 1 s from %s", s)
				}
			}
		})

		DescribeTable("that loses its leader waits for --election-timeout, and then campaigns",
			func(ctx SpecContext, src source, values settings.Values, expectedState string) {
				if values == nil {
					env.SkipUnlessSupported(fixtures.PreVoteByDefault)
				}
				servers := newServers(ctx, src, withRareElections(2, omitSettings("pre-vote")))
				leader, follower := servers[0], servers[1]
				leader.configure(values)
				follower.start(ctx, values)
				c := leader.cluster
				Expect(c.MoveLeader(ctx, leader.Member)).To(Succeed())
				// The follower hears from the leader after this time, because it applies the write.
				contactTime := time.Now()
				Expect(PutWithRetry(ctx, c, follower.Member, "key", "")).To(Succeed())
				Expect(leader.Kill()).To(Succeed())
				Eventually(ctx, func() string { return follower.fetchRaftStatus(ctx).RaftState }).WithPolling(200*time.Millisecond).ShouldNot(Equal("StateFollower"), "the raft state of %s", follower)
				// The first tick can come at once, and a busy machine can deliver a late one.
				Expect(time.Since(contactTime)).To(BeNumerically(">", 3*time.Second), "the time until %s campaigned, with an election timeout of 5 s", follower)
				Expect(follower.fetchRaftStatus(ctx).RaftState).To(Equal(expectedState), "the raft state of %s", follower)
			},
			Entry("with a pre-vote by default", ID("settings.raft.pre-vote"), fromFlags, settings.Values(nil), "StatePreCandidate"),
			Entry("with a pre-vote by default under a file", ID("settings.raft.pre-vote-in-file"), ReleaseOnly, fromFile, settings.Values(nil), "StatePreCandidate"),
			Entry("at once under --pre-vote=false", ID("settings.raft.no-pre-vote"), fromFlags, settings.Values{"pre-vote": "false"}, "StateCandidate"),
		)

		It("accepts a membership change that costs the quorum only under --strict-reconfig-check=false", ID("settings.raft.strict-reconfig-check"), func(ctx SpecContext) {
			const setting = "strict-reconfig-check"
			for _, src := range flagsAndFile {
				// Two of three voters run, so both another voter and the loss of a running one cost the quorum.
				servers := newServers(ctx, src, framework.Config{Members: 3, Settings: omitSettings(setting)})
				lenient, strict, c := servers[0], servers[1], servers[0].cluster
				lenient.configure(settings.Values{setting: "false"})
				strict.configure(nil)
				Expect(errors.Join(lenient.Launch(ctx), strict.Launch(ctx), lenient.AwaitReady(ctx), strict.AwaitReady(ctx))).To(Succeed())
				Expect(c.MoveLeader(ctx, lenient.Member)).To(Succeed())
				addition := &pb.MemberAddRequest{PeerURLs: []string{Must(c.Prepare()).PeerURL()}}
				removal := &pb.MemberRemoveRequest{ID: strict.ID()}
				strictClient, lenientClient := pb.NewClusterClient(strict.Conn()), pb.NewClusterClient(lenient.Conn())
				Expect(GetError(strictClient.MemberAdd(ctx, addition))).To(FailWith(rpctypes.ErrUnhealthy), "an addition through %s", strict)
				Expect(GetError(strictClient.MemberRemove(ctx, removal))).To(FailWith(rpctypes.ErrUnhealthy), "a removal through %s", strict)
				// Only one of the changes can be made on a cluster.
				if src == fromFlags {
					Expect(lenientClient.MemberAdd(ctx, addition)).To(HaveField("Members", HaveLen(4)), "an addition through %s", lenient)
				} else {
					strict.AllowExit()
					Expect(lenientClient.MemberRemove(ctx, removal)).To(HaveField("Members", HaveLen(2)), "a removal through %s", lenient)
				}
			}
		})

		It("refuses to start with a --max-learners below its cluster's number of learners", ID("settings.raft.max-learners"), func(ctx SpecContext) {
			const setting = "max-learners"
			env.SkipUnlessSupported(fixtures.LearnerLimit)
			s := newServer(ctx, fromFile, setting, "log-level")
			s.start(ctx, settings.Values{setting: "0"})
			request := &pb.MemberAddRequest{PeerURLs: []string{Must(s.cluster.Prepare()).PeerURL()}, IsLearner: true}
			Expect(GetError(pb.NewClusterClient(s.Conn()).MemberAdd(ctx, request))).To(FailWith(rpctypes.ErrTooManyLearners), "adding a learner through %s", s)
			// With a higher limit, 3.6 would accept the refused learner when it replays its log.
			s = newServer(ctx, fromFile, setting, "log-level")
			s.start(ctx, settings.Values{setting: "2"})
			for range 2 {
				Expect(s.cluster.RegisterLearner(ctx, Must(s.cluster.Prepare()))).To(Succeed())
			}
			StopGracefully(ctx, s)
			Expect(s.checkRefusal(ctx, nil, "too many learner")).To(Succeed())
			s.configure(settings.Values{setting: "2"})
			Expect(s.Start(ctx)).To(Succeed())
			Expect(s.Membership(ctx)).To(HaveMembers(1, 2))
		})

		It("does not add a learner that it refused when it restarts with a higher --max-learners", ID("settings.raft.refused-learner"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.LearnerLimit)
			s := newServer(ctx, fromFlags)
			s.baseValues["snapshot-count"] = rareSnapshotCount
			s.start(ctx, settings.Values{"max-learners": "0"})
			// A change of the cluster version can force a raft snapshot, after which the request would not be replayed.
			Expect(s.cluster.AwaitClusterVersion(ctx, s.Version().MajorMinor())).To(Succeed())
			request := &pb.MemberAddRequest{PeerURLs: []string{Must(s.cluster.Prepare()).PeerURL()}, IsLearner: true}
			Expect(GetError(pb.NewClusterClient(s.Conn()).MemberAdd(ctx, request))).To(FailWith(rpctypes.ErrTooManyLearners), "adding a learner through %s", s)
			s.writeRevisions(ctx, 1)
			StopGracefully(ctx, s)

			s.start(ctx, settings.Values{"max-learners": "1"})
			s.writeRevisions(ctx, 1)
			Expect(s.Membership(ctx)).To(HaveMembers(1, 0))
			progress := s.fetchRaftStatus(ctx).Progress
			Expect(progress).To(HaveKey(strconv.FormatUint(s.ID(), 16)), "the raft configuration of %s", s)
			if len(progress) > 1 {
				FailWithCode(replayedLearnerCode, "%s lists 1 member, but its raft configuration has the IDs %s", s, slices.Sorted(maps.Keys(progress)))
			}
		})

		It("catches up from the log within --snapshot-catchup-entries, and from a snapshot beyond it", ID("settings.raft.catchup-entries"), ReleaseOnly, func(ctx SpecContext) {
			// The leader compacts its log at each raft snapshot, and the margin covers the entries since the last one.
			const catchupEntries, margin = 30, 8
			values := settings.Values{"snapshot-catchup-entries": strconv.Itoa(catchupEntries), "snapshot-count": "3"}
			env.RequireSettings(values)
			servers := newServers(ctx, fromFlags, withRareElections(3, mergeValues(values, omitSettings(retentionSetting))))
			leader, follower, c := servers[0], servers[2], servers[0].cluster
			Expect(c.StartAll(ctx)).To(Succeed())
			Expect(c.MoveLeader(ctx, leader.Member)).To(Succeed())
			leader.writeRevisions(ctx, margin)
			for snapshotCount, lag := range []int{catchupEntries - margin, catchupEntries + margin} {
				follower.readContents(ctx)
				Expect(follower.Kill()).To(Succeed())
				leader.writeRevisions(ctx, lag)
				Expect(follower.Start(ctx)).To(Succeed())
				follower.expectContents(ctx, leader.readContents(ctx))
				Expect(min(1, follower.getMetric(ctx, "etcd_snap_db_save_total_duration_seconds"))).To(BeEquivalentTo(snapshotCount),
					"the snapshots that %s received after a lag of %d entries, under --snapshot-catchup-entries=%d", follower.Member, lag, catchupEntries)
			}
		})
	})
}

// raftStatus is the variable raft.status of /debug/vars. The gRPC API shows neither of its fields.
type raftStatus struct {
	// RaftState is the member's role, such as "StateFollower".
	RaftState string
	// Progress has the hexadecimal ID of each member of the raft configuration. Only a leader fills it.
	Progress map[string]struct{}
}

func (s *server) fetchRaftStatus(ctx context.Context) raftStatus {
	GinkgoHelper()
	var variables struct {
		Status raftStatus `json:"raft.status"`
	}
	Expect(json.Unmarshal([]byte(Must(s.Get(ctx, "/debug/vars")).Body), &variables)).To(Succeed(), "decoding /debug/vars of %s", s)
	return variables.Status
}
