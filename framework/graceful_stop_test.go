package framework

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyLocalProcessesOnWindowsCannotStopGracefully(t *testing.T) {
	containerRuntime := struct{ Runtime }{}
	require.ErrorContains(t, checkGracefulStopSupport("windows", nil), "no interrupt handler")
	require.NoError(t, checkGracefulStopSupport("windows", containerRuntime))
	require.NoError(t, checkGracefulStopSupport("linux", nil))
	require.NoError(t, checkGracefulStopSupport("darwin", nil))
	require.NoError(t, FaultGracefulStop.CheckAvailable(containerRuntime))
}
