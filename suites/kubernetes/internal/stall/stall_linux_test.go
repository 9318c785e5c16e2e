package stall

import (
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestMeasureCountsAStoppedChildButNotABlockedOne(t *testing.T) {
	const duration = 2 * time.Second
	child := exec.CommandContext(t.Context(), "sleep", "60")
	require.NoError(t, child.Start())
	t.Cleanup(func() { _ = child.Wait() }) // The end of the test's context kills it.

	require.Less(t, Measure(func() { time.Sleep(duration) }), duration/2)
	require.NoError(t, child.Process.Signal(syscall.SIGSTOP))
	require.Greater(t, Measure(func() { time.Sleep(duration) }), duration/2)
}
