package framework_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
	"github.com/etcdconform/etcdconform/framework/settings"
)

func TestEnableAuthKeepsTheClustersOwnClientsWorking(t *testing.T) {
	t.Parallel()
	for name, security := range map[string]settings.Security{"mutual TLS": settings.MutualTLS, "plaintext": settings.Plain} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			c := etcdtest.Start(t, framework.Config{
				Members: 2, Binary: etcdtest.Binary(t, "3.7"), Shape: settings.Shape{Client: security}, Settings: settings.Values{"bcrypt-cost": "4"},
			})
			require.NoError(t, c.EnableAuth(ctx, "secret"))
			require.ErrorContains(t, c.EnableAuth(ctx, "other"), "already been called")
			_, err := c.Client().UserAdd(ctx, "alice", "password")
			require.NoError(t, err)
			alice, err := c.NewClient(clientv3.Config{Username: "alice", Password: "password"})
			require.NoError(t, err)
			require.ErrorIs(t, <-startPut(t, alice, "key", ""), rpctypes.ErrPermissionDenied)
			root, err := c.NewClient(clientv3.Config{Username: "root", Password: "secret"})
			require.NoError(t, err)
			require.NoError(t, <-startPut(t, root, "key", "value"))

			// This invalidates the tokens of root.
			_, err = root.UserChangePassword(ctx, "root", "secret")
			require.NoError(t, err)
			require.NoError(t, c.Member(1).Kill())
			require.NoError(t, c.StartAll(ctx))
			events := <-c.Member(1).Client().Watch(ctx, "key", clientv3.WithRev(1))
			require.NoError(t, events.Err())
			require.Len(t, events.Events, 1)
			require.NoError(t, c.MoveLeader(ctx, c.Member(1)))
			_, err = c.Member(0).SaveSnapshot(ctx)
			require.NoError(t, err)
		})
	}
}
