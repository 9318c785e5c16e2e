package openshift

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// DefragMinSize is the size in bytes below which OpenShift does not defragment a database.
const DefragMinSize = 100 << 20

const (
	defragMinPercent   = 45
	defragCooldown     = 36 * time.Second
	defragPollInterval = 2 * time.Second
	defragPollTimeout  = 60 * time.Second
	defragFailureLimit = 3
)

// Database is the size of one member's backend.
type Database struct {
	// PeerURL identifies the member.
	PeerURL string
	// Size is the size of the file, and InUse the size of its used pages, in bytes.
	Size, InUse int64
	// Leader and Learner give the member's role.
	Leader, Learner bool
}

// Fragmented reports whether the database has at least minSize bytes, of which at least 45% are unused.
func (d Database) Fragmented(minSize int64) bool {
	return d.Size > 0 && d.Size >= minSize && (d.Size-d.InUse)*100 >= d.Size*defragMinPercent
}

// orderForDefragmentation lists the peer URLs of the fragmented voters, the leader last.
func orderForDefragmentation(databases []Database, minSize int64) []string {
	var followers, leader []string
	for _, d := range databases {
		switch {
		case d.Learner || !d.Fragmented(minSize):
		case d.Leader:
			leader = append(leader, d.PeerURL)
		default:
			followers = append(followers, d.PeerURL)
		}
	}
	return append(followers, leader...)
}

// MayDefragment reports whether the controller is enabled. It is not for a single replica, which would stop serving
// during the defragmentation.
func (s State) MayDefragment() bool { return s.Topology.Replicas > 1 && !s.DefragDisabled }

// Defragment runs the controller once, with minSize in place of DefragMinSize. It returns the nodes that it
// defragmented, in order. It does nothing and fails if any member is unhealthy. If a member's defragmentation fails, it
// continues with the others, and then returns that error. It sets DefragWarnings.
func (p *ControlPlane) Defragment(ctx context.Context, minSize int64) (done []*Node, err error) {
	p.DefragWarnings = nil
	state, err := p.State(ctx)
	if err != nil || !state.MayDefragment() {
		return nil, err
	}
	if err := state.checkAllHealthy(); err != nil {
		return nil, err
	}
	var databases []Database
	for _, m := range state.Members {
		database, err := p.findNode(m.PeerURL).Database(ctx)
		if err != nil {
			return nil, err
		}
		databases = append(databases, database)
	}
	for _, peerURL := range orderForDefragmentation(databases, minSize) {
		n := p.findNode(peerURL)
		if defragErr := p.defragmentNode(ctx, n); defragErr != nil {
			err = errors.Join(err, fmt.Errorf("defragmenting %s: %w", n, defragErr))
			continue
		}
		done = append(done, n)
		if healthErr := p.waitForHealthAfterDefrag(ctx); healthErr != nil {
			p.DefragWarnings = append(p.DefragWarnings, fmt.Errorf("after defragmenting %s: %w", n, healthErr))
		}
	}
	if p.failedDefrags++; err == nil {
		p.failedDefrags = 0
	}
	return done, cmp.Or(err, ctx.Err())
}

// IsDegraded reports whether a member's defragmentation failed in each of the last three rounds. A round that does not
// begin, because a member is unhealthy, does not count.
func (p *ControlPlane) IsDegraded() bool { return p.failedDefrags >= defragFailureLimit }

func (p *ControlPlane) defragmentNode(ctx context.Context, n *Node) error {
	ctx, cancel := context.WithTimeout(ctx, p.Cluster.Config().Patience())
	defer cancel()
	// The operator makes a new connection, which fails if the member is down. The harness's clients would wait for it.
	_, err := etcdserverpb.NewMaintenanceClient(n.Conn()).Defragment(ctx, &etcdserverpb.DefragmentRequest{})
	return err
}

// waitForHealthAfterDefrag polls as the operator does: each attempt includes the cooldown, so two fit into the timeout.
func (p *ControlPlane) waitForHealthAfterDefrag(ctx context.Context) (err error) {
	const attemptDuration = defragPollInterval + defragCooldown
	for elapsed := time.Duration(0); elapsed < defragPollTimeout; elapsed += attemptDuration {
		if err := p.Sleep(ctx, attemptDuration); err != nil {
			return err
		}
		var state State
		if state, err = p.State(ctx); err == nil {
			err = state.checkAllHealthy()
		}
		if err == nil {
			break
		}
	}
	return err
}

func (s State) checkAllHealthy() error {
	if unhealthy := s.filterMembers(func(m Member, _ Host) bool { return !m.Healthy }); len(unhealthy) > 0 {
		return fmt.Errorf("unhealthy members: %v", unhealthy)
	}
	return nil
}

// Database reads the sizes and the role from the member's status.
func (n *Node) Database(ctx context.Context) (Database, error) {
	status, err := n.Status(ctx)
	if err != nil {
		return Database{}, err
	}
	return Database{n.PeerURL(), status.DbSize, status.DbSizeInUse, status.Leader == status.Header.MemberId, status.IsLearner}, nil
}
