package framework_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
)

// killOnlyRuntime supports only FaultKill. Calling its Open method panics.
type killOnlyRuntime struct{ framework.Runtime }

func (killOnlyRuntime) SupportsFault(fault *framework.Fault) bool {
	return fault == framework.FaultKill
}

func TestFaultAvailabilityNeedsNoCluster(t *testing.T) {
	require.NoError(t, framework.FaultCut.CheckAvailable(nil))
	require.NoError(t, framework.FaultKill.CheckAvailable(killOnlyRuntime{}))
	err := framework.FaultCut.CheckAvailable(killOnlyRuntime{})
	require.ErrorIs(t, err, framework.ErrUnsupported)
	require.NotErrorIs(t, err, framework.ErrUnsupportedPlatform)
	require.ErrorIs(t, framework.ErrUnsupportedPlatform, framework.ErrUnsupported)
}

func TestProcessFaultsInjectAndRecover(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := etcdtest.Start(t, framework.Config{Members: 3, Binary: etcdtest.Binary(t, "3.6")})
	target := framework.FaultTarget{Members: c.Members()[1:]}
	for _, fault := range []*framework.Fault{framework.FaultPause, framework.FaultKill} {
		require.NoError(t, fault.Inject(ctx, c, target), fault.Name())
		require.Len(t, c.Running(), 1, fault.Name())
		require.NoError(t, fault.Recover(ctx, c, target), fault.Name())
		require.Len(t, c.Running(), 3, fault.Name())
	}
	require.ErrorContains(t, framework.FaultDelay.Inject(ctx, c, target), "cannot be injected into 2 members")
}
