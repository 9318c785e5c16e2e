package kubeadm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/internal/datadir"
	"github.com/etcdconform/etcdconform/framework/settings"
)

// Upgrade describes a `kubeadm upgrade` of one node.
type Upgrade struct {
	// Binary is the etcd to upgrade to, in place of an image. The default is the node's current binary.
	Binary binaries.Binary
	// ExtraArgs are added to the new Pod's flags without translation to its version. The default is none.
	ExtraArgs settings.Values
	// KeepCertificates is --certificate-renewal=false. The default is false.
	KeepCertificates bool
	// APIServerChanges makes kubeadm continue with an unchanged manifest, which only renews the certificates. The
	// default is false.
	APIServerChanges bool
	// ExternalEtcd means that kubeadm does not manage etcd. The default is false.
	ExternalEtcd bool
	// AfterStep, if not nil, is called with DataBackedUp, and then with PodStarted or PodFailed.
	AfterStep Hook
}

// Outcome is how an upgrade ended without an error.
type Outcome string

// The outcomes.
const (
	Upgraded        Outcome = "upgraded"
	Unchanged       Outcome = "unchanged"
	SkippedOlder    Outcome = "skipped: the wanted etcd is older"
	SkippedExternal Outcome = "skipped: etcd is external"
)

// upgradeHealthCheckCount is how many health checks kubeadm makes after it has changed a manifest or data.
const upgradeHealthCheckCount = 10

// decideOutcome returns Upgraded if the upgrade must replace the Pod current with target.
func (u Upgrade) decideOutcome(current, target Pod) Outcome {
	switch {
	case compareVersions(target.Binary.Version, current.Binary.Version) < 0:
		return SkippedOlder
	case target.Binary.Version == current.Binary.Version && maps.Equal(target.Flags, current.Flags) && !u.APIServerChanges:
		return Unchanged
	}
	return Upgraded
}

func compareVersions(a, b binaries.Version) int {
	return cmp.Or(cmp.Compare(a.Major, b.Major), cmp.Compare(a.Minor, b.Minor), cmp.Compare(a.Patch, b.Patch))
}

// Upgrade checks health, backs the data up, swaps the manifest and waits. A failure before the swap has changed
// nothing in etcd; one after it is rolled back, and is a *RollbackError.
func (n *Node) Upgrade(ctx context.Context, upgrade Upgrade) (Outcome, error) {
	if upgrade.ExternalEtcd {
		return SkippedExternal, nil
	}
	if n.loadedHash == "" {
		return "", fmt.Errorf("%s has no etcd Pod to upgrade", n.Name)
	}
	client, err := n.newEtcdClient(ctx)
	if err != nil {
		return "", err
	}
	defer client.close()
	if err := client.checkClusterHealth(ctx); err != nil {
		return "", err
	}
	if err := n.backUpData(ctx); err != nil {
		return "", err
	}
	if err := upgrade.AfterStep.callAfterStep(ctx, DataBackedUp); err != nil {
		return "", err
	}
	current, target := n.Pod(), n.buildPod(cmp.Or(upgrade.Binary, n.Binary), bootstrapSpec{}, upgrade.ExtraArgs)
	if outcome := upgrade.decideOutcome(current, target); outcome != Upgraded {
		return outcome, nil
	}
	if !upgrade.KeepCertificates {
		if err := n.Renew(Server, Peer, HealthcheckClient); err != nil {
			return "", err
		}
	}
	if err := n.writeManifest(target); err != nil {
		return "", err
	}
	if err := n.awaitUpgrade(ctx, client, current, upgrade.AfterStep); err != nil {
		return "", err
	}
	return Upgraded, nil
}

func (n *Node) awaitUpgrade(ctx context.Context, client *etcdClient, old Pod, hook Hook) error {
	var podErr error
	actions := rollbackActions{
		restoreManifest: func() error { return n.writeManifest(old) },
		restoreData:     n.restoreData,
		awaitHealth: func() error {
			// The kubelet syncs the Pod while kubeadm waits. A majority may be healthy even if this Pod is down.
			podErr = n.runPod(ctx)
			if err := client.awaitClusterAvailable(ctx, upgradeHealthCheckCount); err != nil {
				return errors.Join(podErr, err)
			}
			return nil
		},
	}
	step, rollBack, cause := PodFailed, actions.rollBackAfterPodFailure, n.runPod(ctx)
	if cause == nil {
		step, rollBack = PodStarted, actions.rollBackAfterHealthFailure
	}
	if err := hook.callAfterStep(ctx, step); err != nil {
		return errors.Join(cause, err)
	}
	if cause == nil {
		cause = client.awaitClusterAvailable(ctx, upgradeHealthCheckCount)
	}
	if cause == nil {
		return nil
	}
	if ctx.Err() != nil || n.plane.Cluster.Err() != nil {
		return fmt.Errorf("the upgrade was cut short; the backup is in %s: %w", n.backupDirectory, cause)
	}
	branch, rollbackErr := rollBack()
	if branch.IsRecovered() {
		rollbackErr = errors.Join(rollbackErr, podErr)
	}
	return &RollbackError{Branch: branch, Backup: n.backupDirectory, Cause: cause, RollbackFailures: rollbackErr}
}

func (n *Node) runPod(ctx context.Context) error {
	if err := n.SyncPod(ctx); err != nil {
		return err
	}
	return n.AwaitPod(ctx)
}

// BackupDirectory is the directory of the node's latest backup, or "" if there is none. An upgrade never deletes it.
func (n *Node) BackupDirectory() string { return n.backupDirectory }

// backUpData copies the files of the running member. It starts again if etcd deletes a file during the copy.
func (n *Node) backUpData(ctx context.Context) error {
	live, backup := filepath.Join(n.DataDir, "member"), datadir.FindUnusedPath(filepath.Join(n.resolveConfigPath("tmp"), "kubeadm-backup-etcd"))
	if _, err := os.Stat(live); err != nil {
		return fmt.Errorf("backing up %s: %w", n.Name, err)
	}
	if err := os.MkdirAll(backup, 0o700); err != nil {
		return err
	}
	err := n.plane.Cluster.Await(ctx, "a backup of "+n.Name, func(context.Context) error {
		err := datadir.CopyDirectory(live, filepath.Join(backup, "member"))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return framework.NewPermanentError(fmt.Errorf("%w: %w", framework.ErrCannotJudge, err))
		}
		return err
	})
	if err == nil {
		n.backupDirectory = backup
	}
	return err
}

// restoreData copies the backup, and only then kills the member and swaps the directories. It keeps the replaced data.
func (n *Node) restoreData() error {
	staged := datadir.FindUnusedPath(n.DataDir + ".restoring")
	if err := datadir.CopyDirectory(filepath.Join(n.backupDirectory, "member"), staged); err != nil {
		return fmt.Errorf("restoring the data: %w", err)
	}
	if err := n.Kill(); err != nil {
		return err
	}
	_, err := datadir.ReplaceDirectory(filepath.Join(n.DataDir, "member"), staged, n.DataDir+".replaced")
	return err
}
