package recovery

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// addLearner adds a learner that never runs. The harness does not know it, and so neither starts nor restores it.
func (f *stateFixture) addLearner(ctx context.Context) {
	GinkgoHelper()
	peerURLs := []string{Must(f.Prepare()).PeerURL()}
	// etcd refuses the addition until its peer connections are 5 s old, and an attempt without a response may be applied.
	Expect(f.Await(ctx, "a learner to be added", func(ctx context.Context) error {
		_, addErr := pb.NewClusterClient(f.writer.Conn()).MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: peerURLs, IsLearner: true})
		members, err := f.writer.Membership(ctx)
		if index := slices.IndexFunc(members, func(m *pb.Member) bool { return slices.Equal(m.PeerURLs, peerURLs) }); index >= 0 {
			f.learnerID = members[index].ID
			return nil
		}
		return fmt.Errorf("it is not listed (addition: %w, list: %w)", addErr, err)
	})).To(Succeed())
}

func (f *stateFixture) removeLearner(ctx context.Context) {
	GinkgoHelper()
	applyOnce(ctx, f.Cluster, func(ctx context.Context) (*clientv3.MemberRemoveResponse, error) {
		return f.writer.Client().MemberRemove(ctx, f.learnerID)
	}, rpctypes.ErrMemberNotFound)
	f.removedMemberIDs, f.learnerID = append(f.removedMemberIDs, f.learnerID), 0
}

func (f *stateFixture) changeMembership(ctx context.Context) {
	switch {
	case f.learnerID == 0:
		f.addLearner(ctx)
		f.removeLearner(ctx)
		if f.round == addRound && !f.transition.excludesLearner {
			f.addLearner(ctx)
		}
	case f.round == changeRound:
		peerURLs := []string{Must(f.Prepare()).PeerURL()}
		applyOnce(ctx, f.Cluster, func(ctx context.Context) (*clientv3.MemberUpdateResponse, error) {
			return f.writer.Client().MemberUpdate(ctx, f.learnerID, peerURLs)
		})
	default:
		f.removeLearner(ctx)
	}
}

// verifyMembership checks the membership in the target's database, and that its peer port rejects removed members.
func (f *stateFixture) verifyMembership(ctx context.Context) {
	formatMembers := func(members framework.Membership) (lines []string) {
		for _, m := range members {
			lines = append(lines, fmt.Sprintf("%x %q learner=%t %q %q", m.ID, m.Name, m.IsLearner, m.PeerURLs, m.ClientURLs))
		}
		return lines
	}
	Expect(formatMembers(Must(ReadStoredMembership(ctx, f.target)))).
		To(ConsistOf(formatMembers(RetryIdempotentCall(ctx, f.Cluster, f.target.Membership))), "the membership in the database of %s", f.target)

	clusterID := RetryIdempotentCall(ctx, f.Cluster, f.target.Status).Header.ClusterId
	identity := Must(f.target.PeerFiles.LoadClientTLSConfig())
	for _, id := range f.removedMemberIDs {
		// This is the request with which a member opens its raft stream. It exits if the status is 410.
		request := Must(http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s/raft/stream/message/%x", f.target.DirectPeerURL(), id), nil))
		request.Header.Set("X-Etcd-Cluster-ID", fmt.Sprintf("%x", clusterID))
		request.Header.Set("X-Server-Version", f.target.Version().MajorMinor()+".0")
		request.Header.Set("X-Min-Cluster-Version", "3.0.0")
		Expect(Must(SendHTTPRequest(request, identity)).Status).To(Equal(http.StatusGone), "the status with which %s rejects the removed member %x", f.target, id)
	}
}

// changeDowngrade enables a downgrade in one round, and cancels it in the next. etcd may lower and raise the versions
// at any time from then on, so only the first round compares them.
func (f *stateFixture) changeDowngrade(ctx context.Context) {
	version := f.writer.Version()
	switch {
	case f.hasDowngrade:
		Expect(f.CancelDowngrade(ctx)).To(Succeed())
		f.hasDowngrade = false
	case f.round == changeRound && f.learnerID != 0 && version.Has(fixtures.Downgrade):
		version.Minor--
		Expect(f.EnableDowngrade(ctx, version.MajorMinor())).To(Succeed())
		f.hasDowngrade, f.unstableProperties = true, []string{"versions"}
	}
}

func (f *stateFixture) verifyDowngrade(ctx context.Context) {
	if f.target.Version().Has(fixtures.Downgrade) {
		var isEnabled bool
		// The call fails if the cluster version changes while it runs.
		Expect(f.Await(ctx, "the validation of a downgrade", func(ctx context.Context) (err error) {
			isEnabled, err = f.target.IsDowngradeEnabled(ctx)
			return err
		})).To(Succeed())
		Expect(isEnabled).To(Equal(f.hasDowngrade), "whether %s refuses a second downgrade", f.target)
	}
}

// alarmsByRound gives the alarm that is raised before and after the changes of each round.
var alarmsByRound = [...]struct{ before, after pb.AlarmType }{
	addRound:    {pb.AlarmType_NONE, pb.AlarmType_NOSPACE},
	changeRound: {pb.AlarmType_NOSPACE, pb.AlarmType_CORRUPT},
	removeRound: {pb.AlarmType_CORRUPT, pb.AlarmType_NONE},
}

// alarmMemberIDs are the members that raise each alarm. Alarms outlive their members, so etcd accepts any id.
var alarmMemberIDs = []uint64{1, 2}

func (f *stateFixture) sendAlarmRequests(ctx context.Context, m *framework.Member, action pb.AlarmRequest_AlarmAction, alarm pb.AlarmType, memberIDs ...uint64) {
	GinkgoHelper()
	for i := 0; i < len(memberIDs) && alarm != pb.AlarmType_NONE; i++ {
		RetryIdempotentCall(ctx, f.Cluster, func(ctx context.Context) (*pb.AlarmResponse, error) {
			return pb.NewMaintenanceClient(m.Conn()).Alarm(ctx, &pb.AlarmRequest{Action: action, Alarm: alarm, MemberID: memberIDs[i]})
		})
	}
}

func (f *stateFixture) prepareAlarms(ctx context.Context) {
	f.sendAlarmRequests(ctx, f.writer, pb.AlarmRequest_ACTIVATE, alarmsByRound[f.round].before, alarmMemberIDs...)
}

// disarmPreparedAlarms is the first change of a round, because the others need writes.
func (f *stateFixture) disarmPreparedAlarms(ctx context.Context) {
	if f.round < len(alarmsByRound) {
		f.sendAlarmRequests(ctx, f.writer, pb.AlarmRequest_DEACTIVATE, alarmsByRound[f.round].before, alarmMemberIDs...)
	}
}

func (f *stateFixture) changeAlarms(ctx context.Context) {
	f.sendAlarmRequests(ctx, f.writer, pb.AlarmRequest_ACTIVATE, alarmsByRound[f.round].after, alarmMemberIDs...)
}

// verifyAlarms checks which requests are refused until the last alarm is disarmed.
func (f *stateFixture) verifyAlarms(ctx context.Context) {
	alarm, client := alarmsByRound[f.round].after, f.target.Client()
	if alarm == pb.AlarmType_NONE {
		return
	}
	expectedErr := map[pb.AlarmType]error{pb.AlarmType_NOSPACE: rpctypes.ErrNoSpace, pb.AlarmType_CORRUPT: rpctypes.ErrCorrupt}[alarm]
	for _, memberID := range alarmMemberIDs {
		for _, request := range []struct {
			name string
			// noSpaceErr is the result under a NOSPACE alarm, which refuses only what needs space.
			noSpaceErr error
			send       func(context.Context) error
		}{
			{"put", expectedErr, func(ctx context.Context) error { return GetError(client.Put(ctx, "refused", "v")) }},
			{"grant", expectedErr, func(ctx context.Context) error { return GetError(client.Grant(ctx, longTTL)) }},
			{"transaction that puts", expectedErr, func(ctx context.Context) error {
				return GetError(client.Txn(ctx).Then(clientv3.OpPut("refused", "v")).Commit())
			}},
			{"transaction that deletes", nil, func(ctx context.Context) error {
				return GetError(client.Txn(ctx).Then(clientv3.OpDelete("absent")).Commit())
			}},
			{"delete", nil, func(ctx context.Context) error { return GetError(client.Delete(ctx, "absent")) }},
			{"compaction", rpctypes.ErrCompacted, func(ctx context.Context) error { return GetError(client.Compact(ctx, 1)) }},
			{"revocation", rpctypes.ErrLeaseNotFound, func(ctx context.Context) error { return GetError(client.Revoke(ctx, f.getLeaseID(revokedLease))) }},
		} {
			matcher := Succeed()
			if alarm == pb.AlarmType_CORRUPT {
				matcher = FailWith(expectedErr)
			} else if request.noSpaceErr != nil {
				matcher = FailWith(request.noSpaceErr)
			}
			Expect(RetryOnTransientError(ctx, f.Cluster, request.send)).To(matcher, "a %s through %s under a %s alarm", request.name, f.target, alarm)
		}
		f.sendAlarmRequests(ctx, f.target, pb.AlarmRequest_DEACTIVATE, alarm, memberID)
	}
}
