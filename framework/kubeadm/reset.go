package kubeadm

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/internal/datadir"
)

// Reset describes a `kubeadm reset`.
type Reset struct {
	// ExternalEtcd means that kubeadm finds no data directory, and so does not change etcd. The default is false.
	ExternalEtcd bool
	// NoClusterConfiguration means that the API server is unreachable, so kubeadm does not try to remove the member.
	// The default is false.
	NoClusterConfiguration bool
}

// ResetResult is what a reset did.
type ResetResult struct {
	// Warning is the error of a failed member removal. kubeadm continues after it.
	Warning error
	// MovedDataDirectory is the new path of the data directory's contents, which kubeadm would have deleted.
	MovedDataDirectory string
}

// selectMemberToRemove returns the member that has peerURL. It returns nil if there is none, or if it is the only
// member.
func selectMemberToRemove(members framework.Membership, peerURL string) *pb.Member {
	if len(members) == 1 {
		return nil
	}
	return findMember(members, peerURL)
}

// Reset removes the node's member from the cluster, kills its Pod and empties its data directory.
func (n *Node) Reset(ctx context.Context, reset Reset) (result ResetResult, err error) {
	if reset.ExternalEtcd {
		return result, nil
	}
	if !reset.NoClusterConfiguration {
		result.Warning = n.removeMember(ctx)
	}
	if err := errors.Join(context.Cause(ctx), n.plane.Cluster.Err()); err != nil {
		return result, err
	}
	if err := n.Kill(); err != nil {
		return result, err
	}
	n.loadedHash = ""
	if err := os.Remove(n.ManifestPath()); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return result, err
	}
	empty, err := os.MkdirTemp(filepath.Dir(n.DataDir), "empty-")
	if err != nil {
		return result, err
	}
	result.MovedDataDirectory, err = datadir.ReplaceDirectory(n.DataDir, empty, n.DataDir+".reset")
	return result, err
}

func (n *Node) removeMember(ctx context.Context) error {
	client, err := n.newEtcdClient(ctx)
	if err != nil {
		return err
	}
	defer client.close()
	n.AllowExit()
	isOnlyMember := false
	err = client.retryOnEndpoints(ctx, n.Name+" to be removed", func(ctx context.Context, cluster pb.ClusterClient, members framework.Membership) (err error) {
		self := selectMemberToRemove(members, n.PeerURL())
		if isOnlyMember = self == nil && findMember(members, n.PeerURL()) != nil; self != nil {
			_, err = cluster.MemberRemove(ctx, &pb.MemberRemoveRequest{ID: self.ID})
		}
		return err
	})
	if err != nil || isOnlyMember || !slices.Contains(n.plane.Cluster.Members(), n.Member) {
		return err
	}
	return n.plane.Cluster.RecordMemberRemoval(ctx, n.Member)
}
