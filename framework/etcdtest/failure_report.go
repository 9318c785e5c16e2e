package etcdtest

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/etcdconform/etcdconform/framework"
)

const (
	maxTimelineEvents = 30
	maxErrorLength    = 200
)

// timeline records the events of one cluster.
type timeline struct {
	// next, if not nil, also receives each event.
	next func(framework.Event)

	mu     sync.Mutex
	events []framework.Event
}

func (l *timeline) recordEvent(event framework.Event) {
	l.mu.Lock()
	l.events = append(l.events, event)
	l.mu.Unlock()
	if l.next != nil {
		l.next(event)
	}
}

// String returns a line for each of the last maxTimelineEvents events, with its time since the first event.
func (l *timeline) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var lines strings.Builder
	omittedCount := max(0, len(l.events)-maxTimelineEvents)
	if omittedCount > 0 {
		fmt.Fprintf(&lines, "  (%d earlier events)\n", omittedCount)
	}
	for _, event := range l.events[omittedCount:] {
		description := strings.Join(strings.Fields(event.Kind+" "+event.Member), " ")
		if event.Detail != "" {
			description += ": " + event.Detail
		}
		fmt.Fprintf(&lines, "%8.3fs  %s\n", event.Time.Sub(l.events[0].Time).Seconds(), description)
	}
	return lines.String()
}

func formatLastErrors(c *framework.Cluster) string {
	var lines strings.Builder
	for _, m := range c.Members() {
		messages := m.LastErrors()
		if len(messages) == 0 {
			fmt.Fprintf(&lines, "%s logged no errors\n", m)
			continue
		}
		fmt.Fprintf(&lines, "last errors of %s:\n", m)
		for _, message := range messages {
			fmt.Fprintf(&lines, "  %.*s\n", maxErrorLength, strings.Join(strings.Fields(message), " "))
		}
	}
	return lines.String()
}

// saveLogs writes the cluster's logs to a new directory in t.ArtifactDir, and returns a line that says where they are.
func saveLogs(t testing.TB, c *framework.Cluster) string {
	directory, err := os.MkdirTemp(t.ArtifactDir(), "etcd-") // A test can have several clusters.
	if err == nil {
		err = c.SaveLogs(directory)
	}
	if err != nil {
		return fmt.Sprintf("the full logs could not be saved: %v", err)
	}
	if keep := flag.Lookup("test.artifacts"); keep == nil || keep.Value.String() != "true" {
		return "to keep the full logs, run go test with -artifacts"
	}
	return "the full logs are in " + directory
}
