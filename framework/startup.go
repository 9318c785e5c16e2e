package framework

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/internal/poll"
)

// StartAll starts every member that is not running, and waits until all serve under one leader. It refuses to run while
// a member is paused.
//
// If another program has taken a port by the time of the first start, StartAll retries on a new port, as do Member.Start
// and Member.Launch. Read the members' URLs after that start.
func (c *Cluster) StartAll(ctx context.Context) error {
	if err := cmp.Or(c.checkUsable(), checkNotPaused(c.Members()...)); err != nil {
		return err
	}
	members := slices.DeleteFunc(c.Members(), (*Member).hasProcess)
	return c.retryOnPortConflict(ctx, members, func(ctx context.Context) error { return c.startMembers(ctx, members) })
}

func (c *Cluster) startMembers(ctx context.Context, members []*Member) error {
	// Launch sequentially, because a starting member waits 1 s for each peer that listens but does not respond yet.
	if err := forEachMember(ctx, members, (*Member).launchProcess); err != nil {
		return err
	}
	if len(members) > 0 && !c.config.NaturalElection {
		var trigger sync.WaitGroup
		defer trigger.Wait()
		electionCtx, stop := context.WithCancel(ctx)
		defer stop()
		trigger.Go(func() { members[0].triggerFirstElection(electionCtx) })
	}
	for _, m := range members {
		if err := m.AwaitReady(ctx); err != nil {
			return err
		}
	}
	_, err := c.Leader(ctx)
	return err
}

func (m *Member) waitForPeerPort(ctx context.Context) error {
	return m.waitUntil(ctx, "answer on its peer port", func(ctx context.Context) error {
		// A TCP dial is much cheaper to repeat than a request, which loads certificates.
		conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", m.cluster.formatLoopbackAddress(m.ports.peer))
		if err != nil {
			return err
		}
		conn.Close()
		_, err = m.fetchPeerMembership(ctx)
		return err
	})
}

// AwaitReady waits until the member serves a linearizable read or, if it is a learner, rejects one. After that, any
// exit of the member that the harness did not request fails the cluster. If the member is a voter that cannot reach a
// quorum and is not expected to exit, the error matches ErrNoQuorum.
func (m *Member) AwaitReady(ctx context.Context) error {
	if err := cmp.Or(m.cluster.checkUsable(), checkNotPaused(m)); err != nil {
		return err
	}
	if m.hasProcess() && m.currentRun().getPolicy() == forbidExit && m.cluster.getRole(m) == voter {
		if err := m.checkQuorum(); err != nil {
			return err
		}
	}
	m.conn.ResetConnectBackoff()
	err := m.waitUntil(ctx, "serve", func(ctx context.Context) error {
		response, err := pb.NewKVClient(m.conn).Range(ctx, &pb.RangeRequest{Key: []byte("health")}, grpc.WaitForReady(true))
		if err == nil {
			m.setID(response.Header.MemberId)
		}
		if isRejectionByServingMember(err, m.cluster.getRole(m)) {
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	r := m.currentRun()
	if !r.isReady.Swap(true) {
		r.log.ClearLastErrors()
	}
	m.proxiedConn.ResetConnectBackoff()
	return r.setPolicy(forbidExit)
}

// isRejectionByServingMember reports whether err can only come from a member that serves. etcd checks permissions after
// it has confirmed a read with a quorum.
func isRejectionByServingMember(err error, role role) bool {
	if err != nil && strings.Contains(err.Error(), "rpc not supported for learner") {
		return role != voter
	}
	err = rpctypes.Error(err)
	return errors.Is(err, rpctypes.ErrUserEmpty) || errors.Is(err, rpctypes.ErrPermissionDenied)
}

// waitUntil is Cluster.Await that also returns when the member exits, even if the exit is allowed. Its timeout is
// described at Config.StartTimeout.
func (m *Member) waitUntil(ctx context.Context, goal string, check func(context.Context) error) error {
	r := m.currentRun()
	if r == nil {
		return fmt.Errorf("%s was never started: call Member.Start first", m)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-r.exited:
			cancel(r.describeExit())
		case <-ctx.Done():
		}
	}()
	timeout := m.cluster.config.StartTimeout
	if _, hasDeadline := ctx.Deadline(); !hasDeadline {
		timeout = cmp.Or(timeout, m.cluster.config.Patience())
	}
	err := m.cluster.awaitWithTimeout(ctx, timeout, m.String()+" to "+goal, check)
	if err != nil && !r.hasExited() && m.cluster.Err() == nil {
		return fmt.Errorf("%w; its log says: %s", err, r.log.Summary().ExitReason)
	}
	return err
}

// Await calls check until it returns nil. It fails when ctx ends, when Config.Patience expires, or immediately when the
// cluster fails (see Err). A timeout is inconclusive if HostError is not nil. goal completes the sentence "waiting for
// …".
func (c *Cluster) Await(ctx context.Context, goal string, check func(context.Context) error) error {
	return c.awaitWithTimeout(ctx, c.config.Patience(), goal, check)
}

// awaitWithTimeout is Await with another timeout. With 0, only ctx limits the wait.
func (c *Cluster) awaitWithTimeout(ctx context.Context, timeout time.Duration, goal string, check func(context.Context) error) error {
	if err := c.checkUsable(); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.failed, func() { cancel(c.Err()) })()
	// A request that raft dropped is answered only by etcd's request timeout, so AttemptTimeout is below that.
	err := poll.Until(ctx, poll.Options{Timeout: timeout, AttemptTimeout: 2*time.Second + c.config.ElectionTimeout()}, check)
	if err == nil {
		return c.Err()
	}
	if _, timedOut := errors.AsType[*poll.Error](err); timedOut {
		if _, exited := errors.AsType[*Exit](context.Cause(ctx)); exited || c.Err() != nil {
			err = cmp.Or(c.Err(), context.Cause(ctx))
		} else {
			err = attributeToHost(err, c.findHostError())
		}
	}
	return fmt.Errorf("waiting for %s: %w", goal, err)
}

// NewPermanentError wraps err so that Await returns it without another attempt.
func NewPermanentError(err error) error { return poll.NewPermanentError(err) }
