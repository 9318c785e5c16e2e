package framework

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

// SaveSnapshot saves a snapshot of the member's database to a new file in Cluster.Dir, and returns its path.
func (m *Member) SaveSnapshot(ctx context.Context) (path string, err error) {
	if err := m.checkRunning(); err != nil {
		return "", err
	}
	stream, err := m.client.Snapshot(ctx)
	if err != nil {
		return "", fmt.Errorf("snapshot of %s: %w", m, err)
	}
	defer stream.Close()
	file, err := os.CreateTemp(m.cluster.Dir(), "snapshot-*.db")
	if err != nil {
		return "", markInconclusive(err)
	}
	_, err = io.Copy(file, stream)
	if err = errors.Join(err, file.Close()); errors.As(err, new(*os.PathError)) {
		return "", markInconclusive(err)
	} else if err != nil {
		return "", fmt.Errorf("snapshot of %s: %w", m, err)
	}
	return file.Name(), nil
}

// Restore holds the options of Cluster.Restore.
type Restore struct {
	// Snapshot is the path of the snapshot file. It is required.
	Snapshot string
	// Tool is etcdutl, from binaries.Resolver.Tool. It is required.
	Tool binaries.Binary
	// Binary is the etcd server that the members run after the restore. By default each keeps its binary.
	Binary binaries.Binary
	// BumpRevision is added to the revision, and all earlier revisions are marked as compacted. The default, 0, does
	// neither.
	BumpRevision int64
	// BeforeStart, if not nil, is called for each member once its data is restored. An error aborts the restore.
	BeforeStart func(*Member) error
}

// Restore replaces every member's data with a snapshot, and starts the members as the voters of a new cluster on the
// same ports. If the tool fails, the cluster is unchanged.
func (c *Cluster) Restore(ctx context.Context, restore Restore) error {
	token, members := rand.Text(), c.Members()
	getStagingPath := func(m *Member) string { return m.DataDir + "." + token }
	for _, m := range members {
		if m.EffectiveSettings()["wal-dir"] != "" {
			return fmt.Errorf("%w: restoring %s, which keeps its log in a separate wal-dir", ErrUnsupported, m.Name)
		}
		args := []string{
			"snapshot", "restore", restore.Snapshot, "--name", m.Name, "--data-dir", getStagingPath(m),
			"--initial-cluster", m.formatInitialCluster(), "--initial-cluster-token", token,
			"--initial-advertise-peer-urls", m.PeerURL(),
		}
		if restore.BumpRevision != 0 {
			args = append(args, "--mark-compacted", "--bump-revision", strconv.FormatInt(restore.BumpRevision, 10))
		}
		if err := c.runRestoreTool(ctx, restore.Tool, Invocation{Args: args}); err != nil {
			return fmt.Errorf("restoring %s: %w", m.Name, err)
		}
	}
	if err := c.KillAll(); err != nil {
		return err
	}
	c.token = token
	for _, m := range members {
		if err := errors.Join(m.Wipe(), os.Rename(getStagingPath(m), m.DataDir)); err != nil {
			return markInconclusive(err)
		}
		if !restore.Binary.IsZero() {
			m.Binary = restore.Binary
		}
		m.setID(0)
		c.setRole(m, voter)
		if restore.BeforeStart != nil {
			if err := restore.BeforeStart(m); err != nil {
				return err
			}
		}
	}
	return c.StartAll(ctx)
}

func (c *Cluster) runRestoreTool(ctx context.Context, tool binaries.Binary, invocation Invocation) error {
	if launcher, isPrivate := c.launcher.(privateLauncher); isPrivate {
		return launcher.runTool(ctx, Program{Binary: tool, Invocation: invocation})
	}
	_, err := c.RunTool(ctx, tool, invocation)
	return err
}

// ReduceTo kills all members and drops all but survivor from the harness's member list, without any call to etcd. Use
// it before restoring a snapshot or forcing a new cluster on that member.
func (c *Cluster) ReduceTo(survivor *Member) error {
	if err := c.checkUsable(survivor); err != nil {
		return err
	}
	if err := c.KillAll(); err != nil {
		return err
	}
	for _, m := range c.Members() {
		if m != survivor {
			c.setRole(m, nonMember)
		}
	}
	return nil
}

// ForceNewCluster kills every member, and starts this one with --force-new-cluster as the only member.
func (m *Member) ForceNewCluster(ctx context.Context) error {
	if err := m.cluster.ReduceTo(m); err != nil {
		return err
	}
	m.Settings["force-new-cluster"] = "true"
	defer delete(m.Settings, "force-new-cluster")
	return m.Start(ctx)
}
