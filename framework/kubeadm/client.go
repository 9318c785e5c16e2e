package kubeadm

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/poll"
)

// ErrUnhealthy is wrapped by the error of a procedure that finds at most half of the voters healthy.
var ErrUnhealthy = errors.New("the etcd cluster is not healthy")

// etcdClient is kubeadm's etcd client on one node.
type etcdClient struct {
	plane     *ControlPlane
	tls       *tls.Config
	endpoints []string
	conns     map[string]*grpc.ClientConn
}

// newEtcdClient starts with the client URLs of the nodes that have a Pod, and replaces them with those of the voters.
func (n *Node) newEtcdClient(ctx context.Context) (*etcdClient, error) {
	config, err := n.CertificateFiles(HealthcheckClient).LoadClientTLSConfig()
	if err != nil {
		return nil, err
	}
	client := &etcdClient{plane: n.plane, tls: config, conns: map[string]*grpc.ClientConn{}}
	for _, node := range n.plane.nodes {
		if node.loadedHash != "" {
			client.endpoints = append(client.endpoints, node.ClientURL())
		}
	}
	err = client.retryOnEndpoints(ctx, "the member list", func(ctx context.Context, _ pb.ClusterClient, members framework.Membership) error {
		client.endpoints = listVoterEndpoints(members)
		return nil
	})
	if err != nil {
		client.close()
		return nil, fmt.Errorf("%w: %w", ErrUnhealthy, err)
	}
	return client, nil
}

// listVoterEndpoints returns the client URLs of the voters that have started.
func listVoterEndpoints(members framework.Membership) []string {
	var endpoints []string
	for _, m := range members {
		if m.Name != "" && !m.IsLearner {
			endpoints = append(endpoints, m.ClientURLs...)
		}
	}
	return endpoints
}

func (client *etcdClient) close() {
	for _, conn := range client.conns {
		conn.Close()
	}
}

func (client *etcdClient) getConnection(endpoint string) (*grpc.ClientConn, error) {
	if client.conns[endpoint] == nil {
		conn, err := framework.Dial(endpoint, client.tls)
		if err != nil {
			return nil, framework.NewPermanentError(err)
		}
		client.conns[endpoint] = conn
	}
	return client.conns[endpoint], nil
}

// retryOnEndpoints tries the endpoints in turn until call succeeds. Each attempt lists the members first, so that call
// can recognize a change whose response was lost.
func (client *etcdClient) retryOnEndpoints(ctx context.Context, goal string, call func(context.Context, pb.ClusterClient, framework.Membership) error) error {
	if len(client.endpoints) == 0 {
		return fmt.Errorf("waiting for %s: no etcd endpoint is known", goal)
	}
	cannotSucceed, endpoints, attempts := !client.plane.isQuorumRunning(), client.endpoints, 0
	return client.plane.Cluster.Await(ctx, goal, func(ctx context.Context) error {
		conn, err := client.getConnection(endpoints[attempts%len(endpoints)])
		if err != nil {
			return err
		}
		attempts++
		ctx, cancel := withShortTimeoutIf(ctx, cannotSucceed)
		defer cancel()
		cluster := pb.NewClusterClient(conn)
		list, err := cluster.MemberList(ctx, &pb.MemberListRequest{Linearizable: true})
		if err == nil {
			err = call(ctx, cluster, list.Members)
		}
		if err != nil && attempts >= len(endpoints) && (cannotSucceed || isTLSError(err)) {
			return framework.NewPermanentError(err)
		}
		return err
	})
}

// checkClusterHealth checks each endpoint once, and applies checkMajorityHealthy.
func (client *etcdClient) checkClusterHealth(ctx context.Context) error {
	var endpointErrors []error
	for _, endpoint := range client.endpoints {
		endpointErrors = append(endpointErrors, client.checkEndpointHealth(ctx, endpoint))
	}
	return checkMajorityHealthy(endpointErrors)
}

// checkMajorityHealthy returns nil if more than half of endpointErrors are nil, which is kubeadm's health rule.
func checkMajorityHealthy(endpointErrors []error) error {
	failures := slices.DeleteFunc(slices.Clone(endpointErrors), func(err error) bool { return err == nil })
	healthy := len(endpointErrors) - len(failures)
	if isMajority(healthy, len(endpointErrors)) {
		return nil
	}
	return errors.Join(append([]error{fmt.Errorf("%w: %d of %d endpoints are", ErrUnhealthy, healthy, len(endpointErrors))}, failures...)...)
}

func isMajority(count, total int) bool { return count > total/2 }

// checkEndpointHealth returns the errors in the endpoint's Status response. It retries during an election, which an
// overloaded machine can cause at any time.
func (client *etcdClient) checkEndpointHealth(ctx context.Context, endpoint string) error {
	return client.plane.Cluster.Await(ctx, "a clean status from "+endpoint, func(ctx context.Context) error {
		conn, err := client.getConnection(endpoint)
		if err != nil {
			return err
		}
		isRunning := slices.ContainsFunc(client.plane.nodes, func(n *Node) bool { return n.ClientURL() == endpoint && n.Running() })
		cannotSucceed := !isRunning || !client.plane.isQuorumRunning()
		ctx, cancel := withShortTimeoutIf(ctx, cannotSucceed)
		defer cancel()
		status, err := pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})
		if err == nil && len(status.Errors) > 0 {
			err = errors.New(strings.Join(status.Errors, "; "))
			cannotSucceed = cannotSucceed || !slices.Contains(status.Errors, rpctypes.ErrNoLeader.Error())
		}
		if err != nil && (cannotSucceed || isTLSError(err)) {
			return framework.NewPermanentError(err)
		}
		return err
	})
}

// awaitClusterAvailable is kubeadm's WaitForClusterAvailable. It checks the cluster's health up to maxChecks times,
// at an interval of 50 ms instead of kubeadm's 5 s or 15 s.
func (client *etcdClient) awaitClusterAvailable(ctx context.Context, maxChecks int) error {
	checkCount := 0
	return poll.Until(ctx, poll.Options{Interval: 50 * time.Millisecond}, func(ctx context.Context) error {
		err := client.checkClusterHealth(ctx)
		if checkCount++; checkCount == maxChecks || ctx.Err() != nil || !client.plane.isQuorumRunning() {
			return poll.NewPermanentError(err)
		}
		return err
	})
}

// findMember returns the member that has peerURL, or nil.
func findMember(members framework.Membership, peerURL string) *pb.Member {
	for _, m := range members {
		if slices.Contains(m.PeerURLs, peerURL) {
			return m
		}
	}
	return nil
}
