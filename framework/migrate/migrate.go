package migrate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/internal/datadir"
)

// Migration is one run of the legacy migration tool.
type Migration struct {
	// Target is the etcd that runs after the migration. It is required.
	Target binaries.Binary
	// Bundle holds one binary of each other minor that the migration may start. The default is none.
	Bundle []binaries.Binary
	// Restorer is the etcdutl of Target. Only a rollback requires it.
	Restorer binaries.Binary
}

// Run migrates the data of all members together, because each started version needs a quorum. The members must be
// stopped, and are left stopped with Target as their Binary. It returns the steps that it completed.
func (g Migration) Run(ctx context.Context, c *framework.Cluster) (done []Step, err error) {
	if c.Config().Runtime != nil {
		return nil, fmt.Errorf("%w: the migration starts etcd on a private port, which a container does not publish", framework.ErrUnsupported)
	}
	current, err := readCommonVersionFile(c)
	if err != nil {
		return nil, err
	}
	bundled, versions := map[binaries.Version]binaries.Binary{}, []binaries.Version{}
	for _, binary := range append(slices.Clip(g.Bundle), g.Target) {
		bundled[binary.Version], versions = binary, append(versions, binary.Version)
	}
	steps, err := planSteps(current, VersionFile{g.Target.Version, Etcd3}, versions)
	if err != nil {
		return nil, err
	}
	for i, step := range steps {
		switch step.Action {
		case PassThrough:
			err = runOnPrivatePorts(ctx, c, bundled[step.Version], "", nil)
		case RollBack:
			currentBinary, _ := findMinor(versions, current.Version.Minor)
			err = g.rollBack(ctx, c, bundled[currentBinary])
		}
		for _, m := range c.Members() {
			if err == nil {
				m.Binary, err = bundled[step.Version], writeVersionFile(m.DataDir, VersionFile{step.Version, Etcd3})
			}
		}
		if err != nil {
			return steps[:i], fmt.Errorf("migrating from %s, at the step %q: %w", current, step, err)
		}
	}
	return steps, nil
}

func readCommonVersionFile(c *framework.Cluster) (common VersionFile, err error) {
	for i, m := range c.Members() {
		if m.Running() {
			return common, fmt.Errorf("%w: %s is running", ErrRefused, m)
		}
		// A rollback would run such a member on its original data instead of a copy.
		if flags := m.EffectiveSettings(); m.Invocation != nil || flags["wal-dir"] != "" || flags["data-dir"] != m.DataDir {
			return common, fmt.Errorf("%w: %s has an Invocation of its own, or data outside its DataDir", ErrRefused, m)
		}
		versionFile, err := ReadVersionFile(m.DataDir)
		if err != nil {
			return common, err
		}
		if i > 0 && versionFile.Version.MajorMinor()+string(versionFile.Storage) != common.Version.MajorMinor()+string(common.Storage) {
			return common, fmt.Errorf("%w: the data of %s and %s is not for the same minor", ErrRefused, c.Member(0).Name, m.Name)
		}
		common = versionFile
	}
	return common, nil
}

// rollBack works on copies of the data. Only after Target has served the restored data does it rename each member's
// data directory to DataDir.bak.
func (g Migration) rollBack(ctx context.Context, c *framework.Cluster, currentBinary binaries.Binary) (err error) {
	if g.Restorer.IsZero() {
		return fmt.Errorf("%w: a rollback needs the etcdutl of %s as Restorer", ErrRefused, g.Target.Version)
	}
	workDirectory, err := os.MkdirTemp(c.Dir(), "rollback-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(workDirectory)) }()
	snapshot := filepath.Join(workDirectory, "snapshot.db")
	if err := g.saveSnapshot(ctx, c, currentBinary, workDirectory, snapshot); err != nil {
		return fmt.Errorf("%w; the data folders are untouched", err)
	}
	restored := filepath.Join(workDirectory, "restored")
	if err := g.restoreSnapshot(ctx, c, snapshot, restored); err != nil {
		return fmt.Errorf("%w; the data folders are untouched", err)
	}
	for _, m := range c.Members() {
		if _, err := datadir.ReplaceDirectory(m.DataDir, filepath.Join(restored, m.Name), m.DataDir+".bak"); err != nil {
			return fmt.Errorf("%w; the members before %s have their old data in a folder ending in .bak", err, m.Name)
		}
	}
	return nil
}

func (g Migration) saveSnapshot(ctx context.Context, c *framework.Cluster, currentBinary binaries.Binary, workDirectory, snapshot string) error {
	copies := filepath.Join(workDirectory, "copies")
	if err := os.Mkdir(copies, 0o700); err != nil {
		return err
	}
	for _, m := range c.Members() {
		if err := datadir.CopyDirectory(m.DataDir, filepath.Join(copies, m.Name)); err != nil {
			return err
		}
	}
	return runOnPrivatePorts(ctx, c, currentBinary, copies, func(first *privateServer) error {
		// An etcd that has a storage version refuses a database with a higher one, even after a restore.
		if g.Target.Version.Has(fixtures.StorageVersion) {
			if err := first.lowerStorageVersion(ctx, g.Target.Version); err != nil {
				return err
			}
		}
		return first.saveSnapshot(ctx, snapshot)
	})
}

func (g Migration) restoreSnapshot(ctx context.Context, c *framework.Cluster, snapshot, restored string) error {
	for _, m := range c.Members() {
		dir, flags := filepath.Join(restored, m.Name), m.EffectiveSettings()
		args := []string{"snapshot", "restore", snapshot, "--data-dir=" + dir}
		for _, name := range []string{"name", "initial-cluster", "initial-cluster-token", "initial-advertise-peer-urls"} {
			args = append(args, "--"+name+"="+flags[name])
		}
		if _, err := c.RunTool(ctx, g.Restorer, framework.Invocation{Args: args}); err != nil {
			return fmt.Errorf("restoring %s: %w", m.Name, err)
		}
		old, err := os.Stat(m.DataDir)
		if err != nil {
			return err
		}
		if err := errors.Join(os.Chmod(dir, old.Mode().Perm()), writeVersionFile(dir, VersionFile{g.Target.Version, Etcd3})); err != nil {
			return err
		}
	}
	return runOnPrivatePorts(ctx, c, g.Target, restored, nil)
}
