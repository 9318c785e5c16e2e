package openshift

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
)

// ErrRollingOut is the error of Backup during a rollout, unless force is set.
var ErrRollingOut = errors.New("a static Pod revision is rolling out, so the resources may not match the snapshot")

// Backup is the output of cluster-backup.sh. Its files are in the cluster's directory.
type Backup struct {
	// Snapshot is the path of the etcd snapshot.
	Snapshot string
	// Resources is the path of a tar.gz of the static Pod resources, which include private keys.
	Resources string
}

// Backup saves and checks a snapshot of the node's member, and archives the static Pod resources.
func (p *ControlPlane) Backup(ctx context.Context, n *Node, etcdutl binaries.Binary, force bool) (Backup, error) {
	if p.RollingOut && !force {
		return Backup{}, ErrRollingOut
	}
	snapshot, err := n.SaveSnapshot(ctx)
	if err != nil {
		return Backup{}, err
	}
	backup := Backup{Snapshot: snapshot, Resources: snapshot + ".static_kuberesources.tar.gz"}
	if _, err := p.Cluster.RunTool(ctx, etcdutl, framework.Invocation{Args: []string{"snapshot", "status", snapshot}}); err != nil {
		return Backup{}, fmt.Errorf("checking the snapshot of %s: %w", n, err)
	}
	file, err := os.OpenFile(backup.Resources, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return Backup{}, err
	}
	compressed := gzip.NewWriter(file)
	archive := tar.NewWriter(compressed)
	return backup, errors.Join(archive.AddFS(os.DirFS(p.resources)), archive.Close(), compressed.Close(), file.Close())
}

// RestorePath is one of OpenShift's restore procedures.
type RestorePath int

// The paths.
const (
	// BumpedRestore is cluster-restore.sh: a snapshot, at a revision above any that clients have seen.
	BumpedRestore RestorePath = iota
	// PlainRestore is that script with ETCD_ETCDCTL_RESTORE set.
	PlainRestore
	// QuorumRestore keeps the node's own data, and removes the other members.
	QuorumRestore
)

// Bump returns the amount by which the procedure raises the revision. record is nil if there is no revision.json.
func (path RestorePath) Bump(record *RevisionRecord) int64 {
	switch {
	case path == PlainRestore:
		return 0
	case record == nil:
		return 1_000_000_000
	case path == QuorumRestore:
		return int64(record.MaxRaftIndex / 5)
	}
	return int64(record.MaxRaftIndex + record.MaxRaftIndex/5)
}

// Recovery holds the options of Restore. QuorumRestore needs only Path.
type Recovery struct {
	// Path is the restore procedure. The default is BumpedRestore.
	Path RestorePath
	// Backup is the backup to restore.
	Backup Backup
	// Etcdutl is the program that restores the snapshot.
	Etcdutl binaries.Binary
}

// Restore stops every member and makes n the only one. It returns the revision bump that it applied, which for
// QuorumRestore is 0 unless the binary is OpenShift's fork. The other nodes rejoin through discovery.
func (p *ControlPlane) Restore(ctx context.Context, n *Node, recovery Recovery) (int64, error) {
	record, err := n.ReadRevisionRecord()
	if err != nil {
		return 0, err
	}
	bump := recovery.Path.Bump(record)
	n.setInitialCluster("")
	if recovery.Path == QuorumRestore {
		return p.forceNewCluster(ctx, n, bump)
	}
	if err := p.Cluster.ReduceTo(n.Member); err != nil {
		return 0, err
	}
	if recovery.Path == BumpedRestore && n.HasData() {
		if err := os.Rename(n.memberDir(), n.DataDir+"-backup-"+rand.Text()); err != nil {
			return 0, err
		}
	}
	return bump, p.Cluster.Restore(ctx, framework.Restore{Snapshot: recovery.Backup.Snapshot, Tool: recovery.Etcdutl, BumpRevision: bump})
}

func (p *ControlPlane) forceNewCluster(ctx context.Context, n *Node, bump int64) (int64, error) {
	const flag = "force-new-cluster-bump-amount"
	amount := strconv.FormatInt(bump, 10)
	known, err := acceptsSettings(ctx, p.Cluster, settings.Values{flag: amount})
	if err != nil {
		return 0, err
	}
	if !known {
		return 0, n.ForceNewCluster(ctx)
	}
	n.Settings[flag] = amount
	defer delete(n.Settings, flag)
	return bump, n.ForceNewCluster(ctx)
}
