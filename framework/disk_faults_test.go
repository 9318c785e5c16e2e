package framework_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
	"github.com/etcdconform/etcdconform/framework/settings"
)

func startMemberWithKey(t *testing.T, values settings.Values) *framework.Member {
	t.Parallel()
	m := etcdtest.Start(t, framework.Config{Binary: etcdtest.Binary(t, "3.6"), Settings: values}).Member(0)
	_, err := m.Client().Put(t.Context(), "key", "original")
	require.NoError(t, err)
	return m
}

func TestAlterValueChangesServedValue(t *testing.T) {
	m := startMemberWithKey(t, settings.Values{"backend-batch-limit": "1"})
	require.NoError(t, m.AlterValue("key", "altered"))
	require.NoError(t, m.Start(t.Context()))
	response, err := m.Client().Get(t.Context(), "key")
	require.NoError(t, err)
	require.Equal(t, "altered", string(response.Kvs[0].Value))
}

func TestEtcdRepairsTornWALAndRejectsCorruptWAL(t *testing.T) {
	m := startMemberWithKey(t, settings.Values{"wal-dir": filepath.Join(t.TempDir(), "log")})
	for _, tear := range []framework.TornWrite{framework.ZeroedSectors, framework.TruncatedFile} {
		require.NoError(t, m.TearLog(tear))
		logOffset := len(m.Logs())
		require.NoError(t, m.Start(t.Context()))
		require.Contains(t, m.Logs()[logOffset:], "repaired")
	}
	require.NoError(t, m.Damage(framework.Log))
	exit, err := m.StartRefused(t.Context())
	require.NoError(t, err)
	require.Contains(t, exit.Reason, "crc mismatch")
}

func TestInapplicableDiskFaultIsInconclusive(t *testing.T) {
	m := startMemberWithKey(t, settings.Values{"backend-batch-limit": "1"})
	_, err := m.Client().Put(t.Context(), "deleted", "value")
	require.NoError(t, err)
	_, err = m.Client().Delete(t.Context(), "deleted")
	require.NoError(t, err)
	requireInconclusive := func(err error, reason string) {
		t.Helper()
		require.ErrorIs(t, err, framework.ErrCannotJudge)
		require.ErrorContains(t, err, reason)
	}
	requireInconclusive(m.FillQuota(t.Context(), "fill/"), "set quota-backend-bytes")
	requireInconclusive(m.AlterValue("absent", "value"), "does not exist")
	requireInconclusive(m.AlterValue("deleted", "value"), "is deleted")
	requireInconclusive(m.AlterValue("key", "original"), "already has that value")
	requireInconclusive(m.Damage(framework.RaftSnapshot), "has no raft snapshot")
	require.NoError(t, m.TearLog(framework.TruncatedFile))
	requireInconclusive(m.TearLog(framework.TruncatedFile), "already torn")
	require.NoError(t, m.Lose(framework.Database))
	requireInconclusive(m.Lose(framework.Database), "has no database")
}
