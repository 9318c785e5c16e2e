package resources

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const (
	pendingEventsGauge    = "etcd_debugging_mvcc_pending_events_total"
	watcherGauge          = "etcd_debugging_mvcc_watcher_total"
	keyGauge              = "etcd_debugging_mvcc_keys_total"
	slowWatcherGauge      = "etcd_debugging_mvcc_slow_watcher_total"
	watchStreamGauge      = "etcd_debugging_mvcc_watch_stream_total"
	pendingProposalsGauge = "etcd_server_proposals_pending"
	defragmentationGauge  = "etcd_disk_defrag_inflight"
	snapshotApplyGauge    = "etcd_server_snapshot_apply_in_progress_total"
	snapshotSendGauge     = "etcd_network_snapshot_send_inflights_total"
	snapshotReceiveGauge  = "etcd_network_snapshot_receive_inflights_total"
	descriptorGauge       = "process_open_fds"
)

// objectGauges count live objects, so each must return to its earlier value.
var objectGauges = []string{watcherGauge, watchStreamGauge, keyGauge}

// workGauges count work in progress, so each must return to 0.
var workGauges = []string{
	pendingEventsGauge, slowWatcherGauge, pendingProposalsGauge, defragmentationGauge,
	snapshotApplyGauge, snapshotSendGauge, snapshotReceiveGauge,
}

// usage is what a member holds at one time, apart from its heap.
type usage struct {
	// goroutines counts the goroutines by the function that each was started with.
	goroutines map[string]int
	// gauges holds the gauges that this file names. One that the member lacks is 0.
	gauges map[string]float64
	// files lists the files of the data directory, without WAL segments and raft snapshots.
	files []string
}

// checkIdle returns an error for each gauge that shows work in progress.
func (u usage) checkIdle() error {
	var errs []error
	for _, gauge := range workGauges {
		if u.gauges[gauge] != 0 {
			errs = append(errs, fmt.Errorf("%s is %v, expected 0", gauge, u.gauges[gauge]))
		}
	}
	return errors.Join(errs...)
}

// connectionSlack is the number of goroutines and descriptors that idle connections may add.
const connectionSlack = 8

// checkReleased returns an error for each resource that `repetitions` repetitions of an operation have not released.
func checkReleased(before, after usage, repetitions int) error {
	var errs []error
	slack := max(connectionSlack, repetitions/4)
	totalGrowth, largestGrowth, largestFunction := 0, 0, ""
	for _, function := range slices.Sorted(maps.Keys(after.goroutines)) {
		growth := after.goroutines[function] - before.goroutines[function]
		totalGrowth += max(growth, 0)
		if growth > largestGrowth {
			largestGrowth, largestFunction = growth, function
		}
		// etcd's own goroutines do not belong to idle connections, so they need less slack.
		if strings.HasPrefix(function, "go.etcd.io/") && growth >= max(2, repetitions/4) {
			errs = append(errs, fmt.Errorf("%d more goroutines run %s", growth, function))
		}
	}
	if totalGrowth > slack && len(errs) == 0 {
		errs = append(errs, fmt.Errorf("%d more goroutines exist, of which %d run %s; the tolerance is %d", totalGrowth, largestGrowth, largestFunction, slack))
	}
	if growth := after.gauges[descriptorGauge] - before.gauges[descriptorGauge]; growth > float64(slack) {
		errs = append(errs, fmt.Errorf("%v more file descriptors are open; the tolerance is %d", growth, slack))
	}
	for _, gauge := range objectGauges {
		if after.gauges[gauge] != before.gauges[gauge] {
			errs = append(errs, fmt.Errorf("%s is %v, expected %v", gauge, after.gauges[gauge], before.gauges[gauge]))
		}
	}
	for _, file := range after.files {
		if !slices.Contains(before.files, file) {
			errs = append(errs, fmt.Errorf("the data directory has the new file %s", file))
		}
	}
	return errors.Join(append(errs, after.checkIdle())...)
}

// hasOnlyNegativeSlowWatcherGauge reports whether everything is released, but the gauge of slow watchers is below 0.
func hasOnlyNegativeSlowWatcherGauge(before, after usage, repetitions int) bool {
	if after.gauges[slowWatcherGauge] >= 0 {
		return false
	}
	after.gauges = maps.Clone(after.gauges)
	after.gauges[slowWatcherGauge] = 0
	return checkReleased(before, after, repetitions) == nil
}

// heap is the size of a member's live heap.
type heap struct{ objects, bytes int64 }

// heapSlack is the growth in one round that is not counted as growth.
var heapSlack = heap{objects: 60, bytes: 64 << 10}

// hasGrown reports whether h exceeds before by more than `rounds` times heapSlack.
func (h heap) hasGrown(before heap, rounds int64) bool {
	return h.objects-before.objects > rounds*heapSlack.objects || h.bytes-before.bytes > rounds*heapSlack.bytes
}
