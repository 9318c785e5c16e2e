package openshift

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/poll"
)

// DiscoveryAttempts is the number of times that discovery lists the members before it fails with ErrNotAdded.
const DiscoveryAttempts = 135

// pollWithoutDelay is for loops whose delay is a call of ControlPlane.Sleep.
var pollWithoutDelay = poll.Options{Interval: time.Nanosecond}

// The errors with which discovery ends the container.
var (
	ErrUnreachable = errors.New("the cluster is unreachable and the node has no data")
	ErrStaleData   = errors.New("the member is new but the node had data, which is now archived")
	ErrDataLost    = errors.New("the member has started before but its data is gone, so it must be removed")
	ErrNotAdded    = errors.New("timed out waiting for the member to be added")
	ErrNoClusterID = errors.New("neither revision.json nor a WAL gives the node's cluster id")
)

// Sighting is the observation of one discovery attempt: the input of Decide.
type Sighting struct {
	// Name and PeerURL identify the node.
	Name, PeerURL string
	// HasData is the result of Node.HasData.
	HasData bool
	// Reachable is set if an endpoint returned a member list.
	Reachable bool
	// Members is that member list.
	Members []*pb.Member
	// OtherCluster is set if the cluster ID that the node recorded differs from the running cluster's.
	OtherCluster bool
}

// DiscoveryDecision is the result of Sighting.Decide.
type DiscoveryDecision struct {
	// InitialCluster is the value of --initial-cluster. It is empty if the member starts from its data.
	InitialCluster string
	// Archive is set if the node's data must be archived.
	Archive bool
	// Err, if not nil, is the error with which the container exits. ErrNotAdded is retried first.
	Err error
}

// Decide implements the decision table of discover-etcd-initial-cluster.
func (s Sighting) Decide() DiscoveryDecision {
	i := slices.IndexFunc(s.Members, func(m *pb.Member) bool { return slices.Contains(m.PeerURLs, s.PeerURL) })
	listed, started := i >= 0, i >= 0 && s.Members[i].Name != ""
	switch {
	case s.HasData && (!s.Reachable || started):
		return DiscoveryDecision{}
	case !s.Reachable:
		return DiscoveryDecision{Err: ErrUnreachable}
	case started:
		return DiscoveryDecision{Err: ErrDataLost}
	case listed && s.HasData:
		return DiscoveryDecision{Archive: true, Err: ErrStaleData}
	case !listed && s.HasData && s.OtherCluster:
		return DiscoveryDecision{Archive: true}
	case !listed:
		return DiscoveryDecision{Err: ErrNotAdded}
	}
	var entries []string
	for _, m := range s.Members {
		if m.Name != "" {
			entries = append(entries, m.Name+"="+m.PeerURLs[0])
		}
	}
	return DiscoveryDecision{InitialCluster: strings.Join(append(entries, s.Name+"="+s.PeerURL), ",")}
}

// Discover finds the node's initial cluster, which is empty for a member that starts from its data, and sets it
// for the next start.
func (p *ControlPlane) Discover(ctx context.Context, n *Node) (string, error) {
	decision, err := p.pollMemberList(ctx, n)
	if err == nil && decision.Archive {
		archive := "member-removed-archive-" + time.Now().Format("2006-01-02-150405.000000000")
		err = os.Rename(n.memberDir(), filepath.Join(n.DataDir, archive))
	}
	if err = errors.Join(err, decision.Err); err != nil {
		return "", fmt.Errorf("discovery on %s: %w", n.Name, err)
	}
	n.setInitialCluster(decision.InitialCluster)
	return decision.InitialCluster, nil
}

func (n *Node) setInitialCluster(initialCluster string) {
	n.Settings["initial-cluster"], n.Settings["initial-cluster-state"] = initialCluster, "existing"
}

// pollMemberList lists the members until the decision is not ErrNotAdded, at most DiscoveryAttempts times.
func (p *ControlPlane) pollMemberList(ctx context.Context, n *Node) (DiscoveryDecision, error) {
	sighting := Sighting{Name: n.Name, PeerURL: n.PeerURL(), HasData: n.HasData()}
	conn, err := p.dialFirstReachableEndpoint(ctx, n)
	if err != nil {
		return DiscoveryDecision{}, err
	}
	if conn == nil {
		return sighting.Decide(), nil
	}
	defer conn.Close()
	clusterID, err := n.readLocalClusterID()
	if err != nil {
		return DiscoveryDecision{}, err
	}
	decision, attempts := DiscoveryDecision{Err: ErrNotAdded}, 0
	err = poll.Until(ctx, pollWithoutDelay, func(ctx context.Context) error {
		// A failed call counts as an attempt, and is not followed by a sleep.
		if list := p.listMembers(ctx, conn); list != nil {
			sighting.Reachable, sighting.Members, sighting.OtherCluster = true, list.Members, list.Header.ClusterId != clusterID
			if decision = sighting.Decide(); !errors.Is(decision.Err, ErrNotAdded) {
				return nil
			}
			if err := p.Sleep(ctx, time.Second); err != nil {
				return poll.NewPermanentError(err)
			}
		}
		if attempts++; attempts == DiscoveryAttempts {
			return nil
		}
		return ErrNotAdded
	})
	if err != nil {
		return DiscoveryDecision{}, err
	}
	return decision, nil
}

// dialFirstReachableEndpoint returns a connection to the first endpoint that lists the members, or nil if none does.
func (p *ControlPlane) dialFirstReachableEndpoint(ctx context.Context, n *Node) (*grpc.ClientConn, error) {
	for _, endpoint := range p.Cluster.Endpoints() {
		conn, err := n.dialEndpoint(endpoint)
		if err != nil || p.listMembers(ctx, conn) != nil {
			return conn, err
		}
		conn.Close()
	}
	return nil, context.Cause(ctx)
}

// listMembers makes one serializable call, which needs no quorum. It returns nil if the call fails.
func (p *ControlPlane) listMembers(ctx context.Context, conn *grpc.ClientConn) *pb.MemberListResponse {
	ctx, cancel := p.withCallTimeout(ctx)
	defer cancel()
	list, _ := pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{})
	return list
}

// withCallTimeout allows much more than OpenShift's 2 s, so that a member on an overloaded machine is not considered
// down. A member that is down refuses the connection immediately.
func (p *ControlPlane) withCallTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(ctx, p.Cluster.Config().Patience()/2)
}

// dialEndpoint connects with the node's peer certificate, as the programs in its Pod do.
func (n *Node) dialEndpoint(endpoint string) (*grpc.ClientConn, error) {
	config, err := n.PeerFiles.LoadClientTLSConfig()
	if err != nil {
		return nil, err
	}
	return framework.Dial(endpoint, config)
}

// LaunchEtcd is one run of the node's etcd container: discovery, the wait for its ports, then etcd.
// It needs no quorum.
func (p *ControlPlane) LaunchEtcd(ctx context.Context, n *Node) error {
	if _, err := p.Discover(ctx, n); err != nil {
		return err
	}
	if err := p.awaitPorts(ctx, n); err != nil {
		return err
	}
	return n.Launch(ctx)
}

// StartEtcd is LaunchEtcd, and then waits until the member serves.
func (p *ControlPlane) StartEtcd(ctx context.Context, n *Node) error {
	if err := p.LaunchEtcd(ctx, n); err != nil {
		return err
	}
	return n.AwaitReady(ctx)
}

func (p *ControlPlane) awaitPorts(ctx context.Context, n *Node) error {
	options := pollWithoutDelay
	options.Timeout = p.Cluster.Config().Patience()
	err := poll.Until(ctx, options, func(ctx context.Context) error {
		for _, url := range []string{n.ClientURL(), n.PeerURL(), n.SecureMetricsURL} {
			listener, listenErr := net.Listen("tcp", trimScheme(url))
			if listenErr != nil {
				if err := p.Sleep(ctx, time.Second); err != nil {
					return poll.NewPermanentError(&poll.Error{Cause: err, Last: listenErr})
				}
				return listenErr
			}
			listener.Close()
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("waiting for the ports of %s to be released: %w", n.Name, err)
	}
	return nil
}
