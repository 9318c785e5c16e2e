package framework_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
)

func getError[T any](_ T, err error) error { return err }

func TestMisuseGetsAnImmediateErrorWithARemedy(t *testing.T) {
	t.Parallel()
	binary := etcdtest.Binary(t, "3.6")
	c := etcdtest.Start(t, framework.Config{Members: 3, Binary: binary, Faults: true})
	single, err := framework.New(t.Context(), framework.Config{Binary: binary, Faults: true})
	require.NoError(t, err)
	defer single.Close()
	m0, m1, m2 := c.Member(0), c.Member(1), c.Member(2)
	prepared, err := c.Prepare()
	require.NoError(t, err)
	// With an expired context, a call that waits for anything returns the context's error instead of a remedy.
	expired, cancel := context.WithDeadline(t.Context(), time.Time{})
	defer cancel()
	requireRemedy := func(err error, remedy string) {
		t.Helper()
		require.ErrorContains(t, err, remedy)
		require.NotErrorIs(t, err, context.DeadlineExceeded)
	}

	requireRemedy(single.Isolate(expired, single.Member(0)), "start more members")
	requireRemedy(single.Remove(expired, single.Member(0)), "it is the only voter")
	requireRemedy(single.Member(0).AwaitReady(expired), "call Member.Start first")
	requireRemedy(c.Cut(expired, m0, m0), "a link needs a member on each side")
	requireRemedy(c.Split(expired, m0, m1, m2, prepared), "a link needs a member on each side")
	requireRemedy(c.Isolate(expired, nil), "the member is nil")
	requireRemedy(c.Isolate(expired, single.Member(0)), "does not belong to this cluster")
	requireRemedy(c.BlockClients(expired, m0), "Config.ClientFaults is not set")
	requireRemedy(c.DelayClients(expired, m0, 0), "must be positive")
	requireRemedy(c.MoveLeader(expired, prepared), "choose one of Cluster.Voters")
	requireRemedy(c.Promote(expired, m0), "Cluster.AddLearner")
	requireRemedy(c.RegisterLearner(expired, m0), "Cluster.Prepare")
	requireRemedy(c.Remove(expired, prepared), "it is not a member")
	requireRemedy(c.AwaitClusterVersion(expired, "3.6.1"), "use Version.MajorMinor")
	requireRemedy(c.EnableAuth(expired, ""), "rootPassword is empty")
	requireRemedy(m0.Start(expired), "call Member.Restart")
	requireRemedy(m0.RestartOn(expired, binaries.Binary{}), "empty Binary")
	require.PanicsWithValue(t, "framework: Member(3) of a cluster with 3 members; Config.Members sets their number, and indexes start at 0", func() { c.Member(3) })

	require.NoError(t, m2.Pause(t.Context()))
	for _, err := range []error{c.StartAll(expired), m2.Start(expired), m2.AwaitReady(expired), c.MoveLeader(expired, m2), getError(m2.AwaitExit(expired))} {
		requireRemedy(err, "call Member.Resume first")
	}
	require.NoError(t, m2.Kill())
	requireRemedy(c.MoveLeader(expired, m2), "call Member.Start first")
	requireRemedy(c.Isolate(expired, m2), "start or resume them first")
	require.NoError(t, c.Isolate(t.Context(), m1))
	requireRemedy(m1.AwaitReady(expired), "call Cluster.Heal first")

	require.NoError(t, c.KillAll())
	err = m0.Start(expired)
	requireRemedy(err, "no quorum with 1 of 3 voters; start the members together with Cluster.StartAll")
	require.ErrorIs(t, err, framework.ErrNoQuorum)
	require.ErrorIs(t, err, framework.ErrCannotJudge)
	require.False(t, m0.Running())
	require.ErrorIs(t, getError(c.Leader(t.Context())), framework.ErrNoQuorum)
	require.NoError(t, m0.Launch(t.Context()))
	requireRemedy(m1.Start(expired), "call Cluster.Heal first")

	require.NoError(t, c.Close())
	for _, err := range []error{c.StartAll(expired), m0.Start(expired), c.Isolate(expired, m0), getError(c.Leader(expired)), getError(c.Prepare()), getError(c.NewClient(clientv3.Config{}))} {
		requireRemedy(err, "the cluster is closed")
	}
}
