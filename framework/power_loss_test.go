package framework_test

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
)

// startDiskCluster starts one member with a simulated disk. The caller checks the result of Close.
func startDiskCluster(t *testing.T) (*framework.Cluster, *framework.Member) {
	t.Parallel()
	if err := framework.FaultPowerLoss.CheckAvailable(nil); err != nil {
		t.Skip(err)
	}
	c, err := framework.Start(t.Context(), framework.Config{Binary: etcdtest.Binary(t, "3.7"), DiskFaults: true})
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	return c, c.Member(0)
}

func TestPowerOffLosesUnsyncedWritesAndStopDoesNot(t *testing.T) {
	c, m := startDiskCluster(t)
	ctx := t.Context()
	countKeys := func(key string) int64 {
		require.NoError(t, m.Start(ctx))
		response, err := m.Client().Get(ctx, key)
		require.NoError(t, err)
		return response.Count
	}
	_, err := m.Client().Put(ctx, "synced", "v")
	require.NoError(t, err)
	require.NoError(t, c.PowerOffAll(framework.TearWrites(1)))
	m.Settings["unsafe-no-fsync"] = "true"
	require.EqualValues(t, 1, countKeys("synced"))

	_, err = m.Client().Put(ctx, "unsynced", "v")
	require.NoError(t, err)
	require.NoError(t, m.Stop(ctx))
	require.EqualValues(t, 1, countKeys("unsynced"))
	require.NoError(t, m.PowerOff())
	require.Zero(t, countKeys("unsynced"))
	require.NoError(t, c.Close())
}

func TestInjectedENOSPCStopsTheMemberAndIsNoHostError(t *testing.T) {
	c, m := startDiskCluster(t)
	ctx := t.Context()
	_, err := m.InjectDiskError(framework.DiskSelector{}, 0)
	require.ErrorContains(t, err, "errno must be")
	fault, err := m.InjectDiskError(framework.DiskSelector{Operations: framework.DiskWrite, Files: framework.FileWAL}, syscall.ENOSPC)
	require.NoError(t, err)
	_, err = m.Client().Put(ctx, "key", "v")
	require.Error(t, err)
	exit, err := m.AwaitExit(ctx)
	require.NoError(t, err)
	require.Contains(t, exit.Reason, "no space left on device")
	require.NoError(t, fault.Remove())
	require.NoError(t, m.Start(ctx))
	require.NoError(t, c.HostError())
	require.NoError(t, c.Close())
}

func TestDiskFaultWithoutEffectIsInconclusive(t *testing.T) {
	c, m := startDiskCluster(t)
	selector := framework.DiskSelector{Files: framework.FileReceivedSnapshot}
	removed, err := m.InjectDiskLatency(selector, time.Second)
	require.NoError(t, err)
	require.ErrorIs(t, removed.Remove(), framework.ErrCannotJudge)
	_, err = m.InjectDiskError(selector, syscall.EIO)
	require.NoError(t, err)
	require.ErrorIs(t, c.Close(), framework.ErrCannotJudge)
}

func TestFailedAuditIsInconclusive(t *testing.T) {
	c, m := startDiskCluster(t)
	require.NoError(t, os.WriteFile(filepath.Join(m.DataDir, "unjournaled"), nil, 0o600))
	require.NoError(t, m.Kill())
	require.ErrorIs(t, c.Err(), framework.ErrCannotJudge)
	require.ErrorContains(t, m.PowerOff(), "unjournaled is not in the journal")
}

func TestDiskFaultsNeedTheOptionAndLocalProcesses(t *testing.T) {
	config := framework.Config{Binary: etcdtest.Binary(t, "3.7")}
	c, err := framework.New(t.Context(), config)
	require.NoError(t, err)
	defer c.Close()
	require.ErrorContains(t, c.Member(0).PowerOff(), "Config.DiskFaults is not set")
	config.DiskFaults, config.Runtime = true, killOnlyRuntime{}
	_, err = framework.New(t.Context(), config)
	require.ErrorIs(t, err, framework.ErrUnsupported)
}
