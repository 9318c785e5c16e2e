//go:build unix

package upgradecheck_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/spec"
)

var passedRoutes = []string{"rolling.to-3.6 passed", "rollback.binaries.to-3.5 passed", "rollback.downgrade-api.to-3.5 passed", "rollback.restore.to-3.5 passed"}

// checkPromotedVoters checks the upgrade of three voters that were grown through learners: with no data, from their
// directories and from their snapshot. It passes each run to checkRun.
func checkPromotedVoters(t *testing.T, from string, checkRun func(*gateRun)) {
	t.Run("generated", func(t *testing.T) {
		t.Parallel()
		checkRun(startGate(t, "--from", from, "--to", "3.6"))
	})
	t.Run("stored", func(t *testing.T) {
		t.Parallel()
		checkStoredVoters(t, from, checkRun)
	})
}

// checkStoredVoters also checks that the files are unchanged, and that no stored address is dialled.
func checkStoredVoters(t *testing.T, from string, checkRun func(*gateRun)) {
	ctx, versions := t.Context(), []string{"--from", from, "--to", "3.6"}
	c := startCluster(t, from, framework.Config{})
	// The log then has the addition of a former member, which is replayed at each start.
	former, err := c.Prepare()
	require.NoError(t, err)
	require.NoError(t, c.RegisterLearner(ctx, former))
	require.NoError(t, c.Remove(ctx, former))
	closeClients(former)
	require.NoError(t, c.GrowTo(ctx, 3))
	// This lease would expire during each route, and its key would then be missing.
	lease, err := c.Client().Grant(ctx, 8)
	require.NoError(t, err)
	require.NoError(t, spec.GetError(c.Client().Put(ctx, secret+"-expiring", secret, clientv3.WithLease(lease.ID))))
	snapshot, err := c.Member(0).SaveSnapshot(ctx)
	require.NoError(t, err)
	directories := stopCluster(t, c)

	var storedURLs []string
	for _, m := range append(c.Members(), former) {
		storedURLs = append(storedURLs, m.PeerURL(), m.ClientURL())
	}
	connectionCount, originals := listenOnURLs(t, storedURLs...), append([]string{snapshot}, directories...)
	before := describeFiles(t, originals...)
	for _, run := range []*gateRun{startGate(t, slices.Concat(versions, []string{"--data"}, directories)...), startGate(t, append(versions, "--snapshot", snapshot)...)} {
		checkRun(run)
	}
	require.Zero(t, connectionCount.Load(), "connections to stored addresses")
	require.Equal(t, before, describeFiles(t, originals...))
}

func TestPromotedVotersPassOnPinnedRelease(t *testing.T) {
	t.Parallel()
	checkPromotedVoters(t, "3.5", func(run *gateRun) {
		run.waitForExit(0, "Minimum source patch: 3.5.32")
		require.Equal(run.t, passedRoutes, run.listRouteResults())
		for _, route := range run.readReport().Upgrade.Routes {
			require.NotEmpty(run.t, route.PointOfNoReturn)
			require.Positive(run.t, route.Seconds())
		}
	})
}

func TestPromotedVotersFailOnAffectedRelease(t *testing.T) {
	if os.Getenv("ETCDCONFORM_TEST_OLD_RELEASES") == "" {
		t.Skip("it needs etcd 3.5.16, which is not pinned: set ETCDCONFORM_TEST_OLD_RELEASES=1")
	}
	t.Parallel()
	checkPromotedVoters(t, "3.5.16", func(run *gateRun) {
		run.waitForExit(1, "19557, fixed in 3.5.20", "Patch 3.5 first")
		require.NotEqual(run.t, outcome.Passed, run.readReport().Upgrade.Routes[0].Result)
		for _, name := range report.FileNames() {
			require.Regexp(run.t, `(?s)19557.*3\.5\.20`, run.readFile(name), name)
		}
	})
}

// Each version gets its own spelling of one setting, and the minor in between accepts both.
func TestUpgradeThroughTwoMinors(t *testing.T) {
	t.Parallel()
	walDirectory := filepath.Join(t.TempDir(), "wal")
	directory := stopCluster(t, startCluster(t, "3.5", framework.Config{Settings: settings.Values{"wal-dir": walDirectory, "snapshot-count": "5"}}))[0]
	link := filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(directory, link))
	args := []string{"--from", "3.5", "--to", "3.7", "--data", link}
	startGate(t, args...).waitForExit(2, "--wal-dir")
	run := startGate(t, append(args, "--wal-dir", walDirectory,
		"--config", writeFile(t, "old.env", "ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK=true\n"),
		"--to-config", writeFile(t, "new.env", "ETCD_FEATURE_GATES=InitialCorruptCheck=true\n"))...).waitForExit(0, "config.via-3.6")
	require.Equal(t, []string{
		"rolling.to-3.6 passed", "rollback.binaries.to-3.5 unavailable", "rollback.downgrade-api.to-3.5 passed", "rollback.restore.to-3.5 passed",
		"rolling.to-3.7 passed", "rollback.binaries.to-3.6 unavailable", "rollback.downgrade-api.to-3.6 passed", "rollback.restore.to-3.6 passed",
	}, run.listRouteResults())
}

// The learner has two peer URLs, and only the voter's directory is given.
func TestSubsetOfDirectoriesWithLearner(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "3.6", framework.Config{})
	learner, err := c.AddLearner(t.Context())
	require.NoError(t, err)
	unused, err := c.Prepare()
	require.NoError(t, err)
	storedURLs := []string{learner.PeerURL(), unused.PeerURL()}
	require.NoError(t, spec.GetError(c.Client().MemberUpdate(t.Context(), learner.ID(), storedURLs)))
	directory := stopCluster(t, c)[0]
	connectionCount := listenOnURLs(t, storedURLs...)
	startGate(t, "--from", "3.6", "--to", "3.7", "--data", directory).waitForExit(0, "1 of 2 members", `m1 is learner "m1"`, "directories that were not given")
	require.Zero(t, connectionCount.Load(), "connections to stored addresses")
}

func TestUnusableInputIsRefused(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "3.5", framework.Config{})
	directory := c.Member(0).DataDir
	expectRefusal := func(cause string, args ...string) {
		t.Helper()
		startGate(t, append([]string{"--from", "3.5", "--to", "3.6"}, args...)...).waitForExit(2, cause)
	}
	expectRefusal("it is in use", "--data", directory)
	snapshot, err := c.Member(0).SaveSnapshot(t.Context())
	require.NoError(t, err)
	content, err := os.ReadFile(snapshot)
	require.NoError(t, err)
	stopCluster(t, c)
	other := stopCluster(t, startCluster(t, "3.5", framework.Config{}))[0]

	for _, removedBytes := range []int{1, 32, 4096, len(content)} {
		expectRefusal("truncated", "--snapshot", writeFile(t, "truncated.db", string(content[:len(content)-removedBytes])))
	}
	expectRefusal("different clusters", "--data", directory+","+other)
	expectRefusal("the same member", "--data", directory, "--data", directory)
	expectRefusal("data of another version", "--data", directory, "--from", "3.6", "--to", "3.7")
	expectRefusal("data of another version", "--snapshot", snapshot, "--from", "3.6", "--to", "3.7")
	expectRefusal("no member/snap/db", "--data", t.TempDir())
	expectRefusal("must not be modified", "--data", directory, "--out", filepath.Join(directory, "report"))
	expectRefusal("cannot go together", "--data", directory, "--snapshot", snapshot)
	expectRefusal("same binary", "--to", "3.5")
	expectRefusal("not an upgrade", "--from", "3.7")
	// A sparse file takes no space, but its copies would.
	require.NoError(t, os.Truncate(filepath.Join(other, "member", "snap", "db"), 8<<40))
	expectRefusal("too little disk space", "--data", other)
}

func TestInterruptionRemovesPrivateCopies(t *testing.T) {
	t.Parallel()
	run := startGate(t, "--from", "3.5", "--to", "3.6", "--data", stopCluster(t, startCluster(t, "3.5", framework.Config{}))[0])
	// The first copy is in one scratch directory, and a spec's copy of it in another.
	var copies []string
	require.Eventually(t, func() bool {
		copies = nil
		_ = filepath.WalkDir(run.tempDirectory, func(path string, _ os.DirEntry, _ error) error {
			if strings.HasSuffix(path, "/member/snap/db") {
				copies = append(copies, path)
			}
			return nil
		})
		return len(copies) > 1
	}, 2*time.Minute, 20*time.Millisecond)
	for _, path := range copies {
		for range 4 {
			path = filepath.Dir(path)
			info, err := os.Stat(path)
			require.NoError(t, err)
			require.Equal(t, os.FileMode(0o700), info.Mode().Perm(), path)
		}
	}
	require.NoError(t, run.cmd.Process.Signal(os.Interrupt))
	require.True(t, run.waitForExit(3, "interrupted").readReport().Interrupted)
}
