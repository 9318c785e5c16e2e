package framework_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
	"github.com/etcdconform/etcdconform/framework/settings"
)

func TestVerificationHidesNoRefusalAndAcceptsASeparateWAL(t *testing.T) {
	t.Parallel()
	c := etcdtest.Start(t, framework.Config{Settings: settings.Values{"wal-dir": t.TempDir()}, Env: []string{"ETCD_VERIFY=all"}})
	require.NoError(t, c.Member(0).Stop(t.Context()))

	c = etcdtest.Start(t, framework.Config{Env: []string{"ETCD_VERIFY=all"}})
	m := c.Member(0)
	require.NoError(t, m.Kill())
	require.NoError(t, m.Wipe())
	m.Settings = settings.Values{"name": "absent"}
	exit, err := m.StartRefused(t.Context())
	require.NoError(t, err)
	require.Contains(t, exit.Reason, "absent")
}
