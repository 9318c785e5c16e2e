package chaos

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
)

const (
	// These are etcd's default timers. With shorter ones, a vote on an overloaded machine can take longer than the
	// election timeout, and then no leader is elected.
	electionTimeout   = time.Second
	heartbeatInterval = 100 * time.Millisecond
	// trafficRate is in calls per second. It keeps a spec of ten seconds within its CPU budget.
	trafficRate = 50
	linkLatency = 40 * time.Millisecond
	// linkJitter exceeds heartbeatInterval, and keeps a round trip well below electionTimeout.
	linkJitter  = 120 * time.Millisecond
	syncLatency = 30 * time.Millisecond
)

// newLinkFaultConfig is newClusterConfig with link faults enabled.
func newLinkFaultConfig(memberCount int) framework.Config {
	config := newClusterConfig(memberCount)
	config.Faults = true
	return config
}

// newClusterConfig configures the raft timers from which the durations of faults are derived.
func newClusterConfig(memberCount int) framework.Config {
	return framework.Config{Members: memberCount, Settings: settings.Values{
		"election-timeout":   fmt.Sprint(electionTimeout.Milliseconds()),
		"heartbeat-interval": fmt.Sprint(heartbeatInterval.Milliseconds()),
		// Without pre-vote, a member that can send but not receive forces every leader to step down.
		"pre-vote": "true",
	}}
}

// generateSettings draws the raft timers, the snapshot count and the batch sizes. It is a pure function of its
// arguments. No election timeout is below electionTimeout, or so high that etcd raises the traffic's TTL of 2 s.
func generateSettings(random *rand.Rand, frequentSnapshots bool) settings.Values {
	choose := func(values ...string) string { return values[random.IntN(len(values))] }
	snapshotCounts := []string{"25", "100", "1000", "100000"}
	if frequentSnapshots {
		// WriteUntilLogCompacted needs 20 or less.
		snapshotCounts = []string{"10", "15", "20"}
	}
	return settings.Values{
		"election-timeout":       choose("1000", "1200", "1300"),
		"heartbeat-interval":     choose("50", "100", "200"),
		"snapshot-count":         choose(snapshotCounts...),
		"backend-batch-limit":    choose("10", "100", "10000"),
		"backend-batch-interval": choose("10ms", "100ms", "500ms"),
		"compaction-batch-limit": choose("10", "100", "1000"),
	}
}
