package session

import (
	"fmt"
	"sync"
	"time"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

const (
	heartbeatInterval = 250 * time.Millisecond
	// minSuspension is the shortest gap between heartbeats that counts. It is the shortest time to live of a lease
	// under etcd's default timers.
	minSuspension = 2 * time.Second
)

// suspensionDetector notices when this process did not run: it was stopped, its virtual machine was paused, or the
// computer slept. Leases, tokens and timeouts expire meanwhile, so a later assertion says nothing about etcd.
type suspensionDetector struct {
	mu            sync.Mutex
	lastHeartbeat time.Time
	suspensions   []outcome.Disturbance
}

func startSuspensionDetector() *suspensionDetector {
	detector := &suspensionDetector{lastHeartbeat: time.Now()}
	go func() {
		for range time.Tick(heartbeatInterval) {
			detector.recordHeartbeat()
		}
	}()
	return detector
}

// recordHeartbeat returns the suspensions up to now.
func (d *suspensionDetector) recordHeartbeat() []outcome.Disturbance {
	d.mu.Lock()
	defer d.mu.Unlock()
	now := time.Now()
	// The monotonic clock stops while the computer sleeps. Round(0) selects the wall clock, which does not.
	if gap := max(now.Sub(d.lastHeartbeat), now.Round(0).Sub(d.lastHeartbeat)); gap >= minSuspension {
		d.suspensions = append(d.suspensions, outcome.Disturbance{
			Since: d.lastHeartbeat.Add(heartbeatInterval),
			Cause: fmt.Errorf("%w: the spec's process was suspended for %s", framework.ErrCannotJudge, gap.Round(time.Second)),
		})
	}
	d.lastHeartbeat = now
	return d.suspensions
}
