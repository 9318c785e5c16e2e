package session

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

// detectStarvation returns a disturbance if the threads of this process waited for a CPU for more than half of the
// elapsed time. A process that waits for a hung etcd is idle, so it does not qualify. Only Linux reports these times.
func detectStarvation(elapsed time.Duration) []outcome.Disturbance {
	var totalWait time.Duration
	paths, _ := filepath.Glob("/proc/self/task/*/schedstat") // The pattern is valid.
	for _, path := range paths {
		var runTime, waitTime time.Duration
		content, _ := os.ReadFile(path) // A thread that has exited counts as no wait.
		if _, err := fmt.Sscan(string(content), &runTime, &waitTime); err == nil {
			totalWait += waitTime
		}
	}
	if totalWait <= elapsed/2 {
		return nil
	}
	return []outcome.Disturbance{{
		OnlyTimeouts: true,
		Cause: fmt.Errorf("%w: the machine is overloaded: the spec's threads waited %s for a CPU in %s",
			framework.ErrCannotJudge, totalWait.Round(time.Second), elapsed.Round(time.Second)),
	}}
}
