package kubeadm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/framework"
)

// Join describes a `kubeadm join`. The zero value adds a control-plane node with an etcd member of its own.
type Join struct {
	// Worker joins a worker node, which runs no etcd. The default is false.
	Worker bool
	// ExternalEtcd means that kubeadm does not manage etcd. The default is false.
	ExternalEtcd bool
	// DryRun is --dry-run. The default is false.
	DryRun bool
	// AfterStep, if not nil, is called with LearnerAdded and then with PodStarted.
	AfterStep Hook
}

// SkipReason returns why the join does not contact etcd, or "" if it does.
func (j Join) SkipReason() string {
	switch {
	case j.Worker:
		return "a worker node runs no etcd"
	case j.ExternalEtcd:
		return "etcd is external"
	case j.DryRun:
		return "this is a dry run"
	}
	return ""
}

// CheckEtcd is the check-etcd phase of a join. Its error wraps ErrUnhealthy.
func (n *Node) CheckEtcd(ctx context.Context, join Join) error {
	if join.SkipReason() != "" {
		return nil
	}
	client, err := n.newEtcdClient(ctx)
	if err != nil {
		return err
	}
	defer client.close()
	return client.checkClusterHealth(ctx)
}

// Join checks etcd, adds the node as a learner, starts its Pod and promotes it. A failed join removes nothing, and
// may be run again.
func (n *Node) Join(ctx context.Context, join Join) error {
	if err := n.CheckEtcd(ctx, join); err != nil || join.SkipReason() != "" {
		return err
	}
	client, err := n.newEtcdClient(ctx)
	if err != nil {
		return err
	}
	defer client.close()
	members, err := n.addLearner(ctx, client)
	if err != nil {
		return err
	}
	if err := join.AfterStep.callAfterStep(ctx, LearnerAdded); err != nil {
		return err
	}
	if err := n.writeManifest(n.buildPod(n.Binary, buildJoinBootstrap(members, n.Name, n.PeerURL()), nil)); err != nil {
		return err
	}
	if err := n.startLearner(ctx, client); err != nil {
		return err
	}
	if err := join.AfterStep.callAfterStep(ctx, PodStarted); err != nil {
		return err
	}
	if err := n.promoteLearner(ctx, client); err != nil {
		return err
	}
	if !slices.Contains(client.endpoints, n.ClientURL()) {
		client.endpoints = append(client.endpoints, n.ClientURL())
	}
	if err := client.awaitClusterAvailable(ctx, 8); err != nil {
		return err
	}
	return n.AwaitPod(ctx)
}

// buildJoinBootstrap returns the initial cluster of a joining member. A member that has not started has no name yet, so
// its ID is used instead.
func buildJoinBootstrap(members framework.Membership, name, peerURL string) bootstrapSpec {
	bootstrap := bootstrapSpec{Existing: true}
	for _, m := range members {
		for _, url := range m.PeerURLs {
			entry := initialMember{Name: m.Name, PeerURL: url}
			if slices.Contains(m.PeerURLs, peerURL) {
				entry.Name = name
			} else if m.Name == "" {
				entry.Name = strconv.FormatUint(m.ID, 16)
			}
			bootstrap.Members = append(bootstrap.Members, entry)
		}
	}
	return bootstrap
}

func (n *Node) addLearner(ctx context.Context, client *etcdClient) (members framework.Membership, err error) {
	err = client.retryOnEndpoints(ctx, n.Name+" to be added as a learner", func(ctx context.Context, cluster pb.ClusterClient, before framework.Membership) error {
		if members = before; findMember(members, n.PeerURL()) != nil {
			return nil
		}
		reply, err := cluster.MemberAdd(ctx, &pb.MemberAddRequest{PeerURLs: []string{n.PeerURL()}, IsLearner: true})
		if members = reply.GetMembers(); errors.Is(rpctypes.Error(err), rpctypes.ErrTooManyLearners) {
			return framework.NewPermanentError(err) // Only the promotion or removal of another learner would change that.
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	switch added := findMember(members, n.PeerURL()); {
	case added == nil:
		return nil, fmt.Errorf("etcd accepted %s as a learner, but its reply does not list %s", n.Name, n.PeerURL())
	case added.IsLearner:
		return members, n.plane.Cluster.RecordLearnerAddition(ctx, n.Member)
	case !slices.Contains(n.plane.Cluster.Voters(), n.Member):
		return nil, fmt.Errorf("%s was to be added as a learner, but etcd lists it as a voter", n.Name)
	}
	return members, nil
}

func (n *Node) startLearner(ctx context.Context, client *etcdClient) error {
	if err := n.SyncPod(ctx); err != nil {
		return err
	}
	return n.retryWhileRunning(ctx, client, "to publish its name", func(_ context.Context, _ pb.ClusterClient, self *pb.Member) error {
		if self.Name == "" && self.IsLearner {
			return errors.New("it is listed without one")
		}
		return nil
	})
}

func (n *Node) promoteLearner(ctx context.Context, client *etcdClient) error {
	err := n.retryWhileRunning(ctx, client, "to be promoted", func(ctx context.Context, cluster pb.ClusterClient, self *pb.Member) (err error) {
		if self.IsLearner {
			_, err = cluster.MemberPromote(ctx, &pb.MemberPromoteRequest{ID: self.ID})
		}
		return err
	})
	if err != nil {
		return err
	}
	return n.plane.Cluster.RecordVoterAddition(ctx, n.Member)
}

func (n *Node) retryWhileRunning(ctx context.Context, client *etcdClient, goal string, call func(context.Context, pb.ClusterClient, *pb.Member) error) error {
	return client.retryOnEndpoints(ctx, n.String()+" "+goal, func(ctx context.Context, cluster pb.ClusterClient, members framework.Membership) error {
		if err := n.checkRunning(ctx); err != nil {
			return err
		}
		self := findMember(members, n.PeerURL())
		if self == nil {
			return fmt.Errorf("%s is not listed", n.PeerURL())
		}
		return call(ctx, cluster, self)
	})
}
