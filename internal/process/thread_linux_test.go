package process

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestChildrenInheritTheTimerSlack(t *testing.T) {
	var output strings.Builder
	cmd := exec.Command("cat", "/proc/self/timerslack_ns")
	cmd.Stdout = &output
	require.NoError(t, Run(t.Context(), cmd))
	require.Equal(t, fmt.Sprintln(timerSlack.Nanoseconds()), output.String())
}
