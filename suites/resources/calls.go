package resources

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/metadata"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

func registerCallSpecs() {
	Describe("A member releases goroutines, descriptors, memory, gauges and files after", func() {
		for _, group := range calls.ListGroups() {
			It("repeated "+group.Name, ID("resources.repeated."+group.ID), func(ctx SpecContext) {
				f := startLeakFixture(ctx, framework.Config{})
				f.expectCallsReleased(ctx, f.Member(0), repeatToCompletion, group)
			})

			It(group.Name+" that are cancelled at random moments", ID("resources.cancelled."+group.ID), ReleaseOnly, func(ctx SpecContext) {
				f := startLeakFixture(ctx, framework.Config{})
				f.expectCallsReleased(ctx, f.Member(0), repeatWithCancellation, group)
			})
		}

		It("calls that a follower forwards to the leader", ID("resources.repeated.forwarded"), ReleaseOnly, func(ctx SpecContext) {
			f := startLeakFixture(ctx, calls.WithStableLeader(framework.Config{Members: 2}))
			f.expectCallsReleased(ctx, Must(f.Followers(ctx))[0], repeatToCompletion, forwardedCalls)
		})

		It("calls that are cancelled while it has no quorum", ID("resources.cancelled.without-quorum"), func(ctx SpecContext) {
			const repetitions, delay = 16, 100 * time.Millisecond
			f := startLeakFixture(ctx, framework.Config{Members: 2})
			leader, followers := WaitForLeaderAndFollowers(ctx, f.Cluster)
			client := calls.NewClient(f.Cluster, leader)
			Expect(calls.Status.Invoke(ctx, client)).To(Succeed())
			before := f.readIdleUsage(ctx, leader)
			Expect(followers[0].Kill()).To(Succeed())
			// The first calls reach a leader that cannot commit, and the later ones a member without a leader.
			for _, group := range []calls.Group{calls.Writes, calls.Reads, calls.Leases, calls.Locks, calls.Auth, calls.Writes} {
				for _, call := range group.ListSupported(leader.Version()) {
					Expect(repeatConcurrently(repetitions, func(int) error {
						invokeAndCancel(ctx, client, call, delay)
						return nil
					})).To(Succeed())
				}
			}
			if Must(leader.Metrics(ctx)).Sum("etcd_server_proposals_failed_total") == 0 {
				env.RecordFinding(errors.New("etcd_server_proposals_failed_total is 0 after writes were cancelled without a quorum"))
			}
			f.resetsDataset = false
			f.awaitReleased(ctx, leader, before, repetitions, "calls that were cancelled without a quorum")
		})

		It("logins whose tokens have expired", ID("resources.repeated.logins"), func(ctx SpecContext) {
			f := startLeakFixture(ctx, framework.Config{Settings: settings.Values{"auth-token": "simple", "auth-token-ttl": "1", "bcrypt-cost": "4"}})
			f.resetsDataset = false
			client, auth := f.Client(), pb.NewAuthClient(f.Member(0).Conn())
			Expect(errors.Join(
				GetError(client.UserAdd(ctx, "root", "password")), GetError(client.UserGrantRole(ctx, "root", "root")), GetError(client.AuthEnable(ctx)),
			)).To(Succeed())
			f.expectReleased(ctx, workload{"a login and a read with its token", 60, func(ctx context.Context, count int) error {
				return repeatConcurrently(count, func(int) error {
					login, err := auth.Authenticate(ctx, &pb.AuthenticateRequest{Name: "root", Password: "password"})
					if err != nil {
						return err
					}
					ctx := metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, login.Token)
					_, err = pb.NewKVClient(f.Member(0).Conn()).Range(ctx, &pb.RangeRequest{Key: []byte("key")})
					if errors.Is(rpctypes.Error(err), rpctypes.ErrInvalidAuthToken) {
						return nil // On a slow machine the token has expired.
					}
					return err
				})
			}})
		})
	})
}

// forwardedCalls has one call for each way in which a follower involves the leader.
var forwardedCalls = calls.Group{Calls: append([]calls.Call{calls.LinearizableRead, calls.Put}, calls.Leases.Calls...)}

// repeatFunc invokes call count times.
type repeatFunc func(ctx context.Context, client *calls.Client, call calls.Call, count int) error

func (f *leakFixture) expectCallsReleased(ctx context.Context, m *framework.Member, repeat repeatFunc, group calls.Group) {
	GinkgoHelper()
	client := calls.NewClient(f.Cluster, m)
	for _, call := range group.ListSupported(m.Version()) {
		w := workload{call.Name, 100, func(ctx context.Context, count int) error {
			defer client.CloseIdleHTTPConnections()
			return repeat(ctx, client, call, count)
		}}
		if call.IsExpensive {
			w.repetitions = 16
		}
		f.expectReleased(ctx, w)
	}
	f.expectNoOpenTransaction(ctx)
}

// repeatToCompletion allows for a few calls without a response, as on a busy machine.
func repeatToCompletion(ctx context.Context, client *calls.Client, call calls.Call, count int) error {
	var unansweredCount atomic.Int64
	return repeatConcurrently(count, func(int) error {
		ctx, cancel := context.WithTimeout(ctx, framework.Config{}.Patience())
		defer cancel()
		err := call.Invoke(ctx, client)
		if framework.Unanswered(err) && unansweredCount.Add(1) <= concurrency {
			return nil
		}
		return err
	})
}

// repeatWithCancellation spreads the cancellations evenly over the time that a complete call takes.
func repeatWithCancellation(ctx context.Context, client *calls.Client, call calls.Call, count int) error {
	start := time.Now()
	if err := repeatToCompletion(ctx, client, call, concurrency); err != nil {
		return err
	}
	duration := time.Since(start)
	return repeatConcurrently(count, func(index int) error {
		invokeAndCancel(ctx, client, call, duration*time.Duration(index)/time.Duration(count))
		return nil
	})
}

// invokeAndCancel cancels call after delay. The server is not told of a deadline, so only the cancellation can end the
// call there.
func invokeAndCancel(ctx context.Context, client *calls.Client, call calls.Call, delay time.Duration) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(delay, cancel).Stop()
	_ = call.Invoke(ctx, client) // Any result is correct.
}
