package learner

import (
	"context"
	"errors"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// startLightTraffic starts traffic at a low rate, for specs that mostly wait for etcd to allow the next change.
func startLightTraffic(ctx context.Context, c *framework.Cluster) *Traffic {
	GinkgoHelper()
	traffic := StartTraffic(c, WithRate(15))
	Expect(traffic.Flows(ctx)).To(Succeed())
	return traffic
}

// expectClusterHealthy checks the member lists after a membership change, and that writes succeed.
func expectClusterHealthy(ctx context.Context, c *framework.Cluster, traffic *Traffic) {
	GinkgoHelper()
	Expect(CheckListedMembers(ctx, c)).To(Succeed())
	Expect(traffic.Flows(ctx)).To(Succeed())
}

// registerLearner adds a learner and does not start it.
func registerLearner(ctx context.Context, c *framework.Cluster) *framework.Member {
	GinkgoHelper()
	m := Must(c.Prepare())
	Expect(c.RegisterLearner(ctx, m)).To(Succeed())
	return m
}

// membershipRequest is one call of the cluster API, made without the harness's retries.
type membershipRequest func(context.Context, pb.ClusterClient) error

func newAddVoterRequest(peerURLs ...string) membershipRequest {
	return func(ctx context.Context, api pb.ClusterClient) error {
		return GetError(api.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: peerURLs}))
	}
}

func newAddLearnerRequest(peerURLs ...string) membershipRequest {
	return func(ctx context.Context, api pb.ClusterClient) error {
		return GetError(api.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: peerURLs, IsLearner: true}))
	}
}

func newPromoteRequest(id uint64) membershipRequest {
	return func(ctx context.Context, api pb.ClusterClient) error {
		return GetError(api.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: id}))
	}
}

func newRemoveRequest(id uint64) membershipRequest {
	return func(ctx context.Context, api pb.ClusterClient) error {
		return GetError(api.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: id}))
	}
}

func newUpdateRequest(id uint64, peerURLs ...string) membershipRequest {
	return func(ctx context.Context, api pb.ClusterClient) error {
		return GetError(api.MemberUpdate(ctx, &pb.MemberUpdateRequest{ID: id, PeerURLs: peerURLs}))
	}
}

// sendRequest returns the result of a request to m, and retries only on transient errors.
func sendRequest(ctx context.Context, c *framework.Cluster, m *framework.Member, call membershipRequest) error {
	GinkgoHelper()
	return RetryOnTransientError(ctx, c, func(ctx context.Context) error { return call(ctx, pb.NewClusterClient(m.Conn())) })
}

// retryMembershipChange repeats a request until m accepts it. alreadyAppliedErr is the error that etcd returns if
// an earlier attempt, which got no response, was applied. Without such an attempt it is not a success.
func retryMembershipChange(ctx context.Context, c *framework.Cluster, m *framework.Member, goal string, call membershipRequest, alreadyAppliedErr error) {
	GinkgoHelper()
	mayBeApplied := false
	Expect(c.Await(ctx, m.String()+" to "+goal, func(ctx context.Context) error {
		err := call(ctx, pb.NewClusterClient(m.Conn()))
		if mayBeApplied && errors.Is(rpctypes.Error(err), alreadyAppliedErr) {
			return nil
		}
		mayBeApplied = mayBeApplied || err != nil && !errors.Is(rpctypes.Error(err), alreadyAppliedErr)
		return err
	})).To(Succeed())
}

// waitForValue waits until a member's own copy of a key holds the value.
func waitForValue(ctx context.Context, m *framework.Member, key, value string) {
	GinkgoHelper()
	Eventually(ctx, func() (string, error) {
		response, err := pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: []byte(key), Serializable: true})
		if len(response.GetKvs()) == 0 {
			return "", err
		}
		return string(response.Kvs[0].Value), err
	}).Should(Equal(value), "the value of %q on %s", key, m)
}
