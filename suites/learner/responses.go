package learner

import (
	"context"
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

// membershipResponse is the response of any call of the cluster API.
type membershipResponse interface {
	GetHeader() *pb.ResponseHeader
	GetMembers() []*pb.Member
}

func registerResponseSpecs() {
	Describe("A membership change", func() {
		It("returns the responding member's header and the resulting member list", ID("learner.responses.through-follower"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, calls.WithStableLeader(framework.Config{Members: 2}))
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			follower, joiner := followers[0], Must(c.Prepare())
			api, initialStatus := pb.NewClusterClient(follower.Conn()), Must(follower.Status(ctx))
			expectResponse := func(call string, response membershipResponse, others ...*pb.Member) {
				GinkgoHelper()
				Expect(response.GetHeader()).To(And(
					HaveField("ClusterId", initialStatus.Header.ClusterId), HaveField("MemberId", follower.ID()),
					HaveField("RaftTerm", And(BeNumerically(">=", initialStatus.RaftTerm), BeNumerically("<=", Must(follower.Status(ctx)).RaftTerm))),
				), "the header of the response to %s", call)
				expected := formatMembers(append(others, newVoterEntry(leader), newVoterEntry(follower))...)
				Expect(formatMembers(response.GetMembers()...)).To(ConsistOf(expected), "the members in the response to %s", call)
			}
			addMember := func(isLearner bool, peerURLs ...string) *pb.Member {
				GinkgoHelper()
				response := retryWhileRefused(ctx, c, api.MemberAdd, &pb.MemberAddRequest{PeerURLs: peerURLs, IsLearner: isLearner})
				entry := &pb.Member{ID: response.Member.GetID(), PeerURLs: peerURLs, IsLearner: isLearner}
				Expect(formatMembers(response.Member)).To(Equal(formatMembers(entry)), "the member in the response to MemberAdd")
				expectResponse("MemberAdd", response, entry)
				return entry
			}

			By("adding and updating a learner with two peer URLs")
			spareURLs := []string{Must(c.Prepare()).PeerURL(), Must(c.Prepare()).PeerURL()}
			entry := addMember(true, spareURLs...)
			for _, usedURL := range []string{leader.PeerURL(), spareURLs[0], spareURLs[1]} {
				Expect(sendRequest(ctx, c, follower, newAddVoterRequest(joiner.PeerURL(), usedURL))).To(FailWith(rpctypes.ErrPeerURLExist), "adding a voter whose second URL is %s", usedURL)
			}
			Expect(sendRequest(ctx, c, follower, newUpdateRequest(entry.ID, joiner.PeerURL(), leader.PeerURL()))).To(FailWith(rpctypes.ErrPeerURLExist), "an update whose second URL is the leader's")
			for _, entry.PeerURLs = range [][]string{{spareURLs[1], joiner.PeerURL()}, {joiner.PeerURL()}} {
				expectResponse("MemberUpdate", retryWhileRefused(ctx, c, api.MemberUpdate, &pb.MemberUpdateRequest{ID: entry.ID, PeerURLs: entry.PeerURLs}), entry)
			}

			By("promoting the learner")
			Expect(c.RecordLearnerAddition(ctx, joiner)).To(Succeed())
			Expect(joiner.Start(ctx)).To(Succeed())
			expectResponse("MemberPromote", retryWhileRefused(ctx, c, api.MemberPromote, &pb.MemberPromoteRequest{ID: entry.ID}), newVoterEntry(joiner))
			Expect(c.RecordVoterAddition(ctx, joiner)).To(Succeed())
			Expect(sendRequest(ctx, c, follower, newPromoteRequest(entry.ID))).To(FailWith(rpctypes.ErrMemberNotLearner), "promoting a voter through a follower")

			By("listing the members repeatedly")
			firstList := RetryIdempotentCall(ctx, c, leader.Membership)
			for range 20 {
				response := Must(api.MemberList(ctx, &pb.MemberListRequest{}))
				expectResponse("MemberList", response, newVoterEntry(joiner))
				Expect(formatMembers(response.Members...)).To(Equal(formatMembers(firstList...)), "the order of the members on %s and on %s", follower, leader)
			}

			By("replacing the promoted member by a voter that never starts")
			Expect(joiner.Kill()).To(Succeed())
			expectResponse("MemberRemove", retryWhileRefused(ctx, c, api.MemberRemove, &pb.MemberRemoveRequest{ID: entry.ID}))
			Expect(c.RecordMemberRemoval(ctx, joiner)).To(Succeed())
			addMember(false, joiner.PeerURL())
		})

		It("is refused if it updates a member to a malformed peer URL", ID("learner.update.malformed-url"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			voter, learner := c.Member(0), registerLearner(ctx, c)
			voter.AllowCrash()
			_, address, _ := strings.Cut(learner.PeerURL(), "://")
			err := newUpdateRequest(learner.ID(), address)(ctx, pb.NewClusterClient(voter.Conn()))
			if framework.Unanswered(err) {
				exit := Must(voter.AwaitExit(ctx))
				if strings.Contains(exit.Reason, "failed NewURLs") {
					FailWithCode(codeMalformedURLPanic, "an update to a peer URL without a scheme ended a member: %w", exit)
				}
				err = exit
			}
			Expect(err).To(FailWith(rpctypes.ErrMemberBadURLs), "an update to the peer URL %q", address)
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
		})
	})
}

// retryWhileRefused repeats a call until the cluster is ready for it. A call without a response may have been applied,
// and its response cannot be obtained again, so it makes the spec inconclusive.
func retryWhileRefused[Request, Response any](ctx context.Context, c *framework.Cluster, call func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request) (response Response) {
	GinkgoHelper()
	Expect(c.Await(ctx, fmt.Sprintf("the cluster to accept a %T", request), func(context.Context) (err error) {
		// The timeout of one attempt would be too short for a call that cannot be repeated.
		callCtx, cancel := context.WithTimeout(ctx, c.Config().Patience())
		defer cancel()
		if response, err = call(callCtx, request); framework.Unanswered(err) {
			return framework.NewPermanentError(fmt.Errorf("%w: %w", framework.ErrCannotJudge, err))
		}
		return err
	})).To(Succeed())
	return response
}

// newVoterEntry returns the expected entry of a started voter in a member list.
func newVoterEntry(m *framework.Member) *pb.Member {
	return &pb.Member{ID: m.ID(), Name: m.Name, PeerURLs: []string{m.PeerURL()}, ClientURLs: []string{m.ClientURL()}}
}

// formatMembers returns every field of each member, with the peer URLs in ascending order.
func formatMembers(members ...*pb.Member) (lines []string) {
	for _, m := range members {
		lines = append(lines, fmt.Sprintf("id=%x name=%q learner=%t peer=%v client=%v", m.GetID(), m.GetName(), m.GetIsLearner(), slices.Sorted(slices.Values(m.GetPeerURLs())), m.GetClientURLs()))
	}
	return lines
}
