package resources

import (
	"errors"
	"fmt"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

// counter is one kind of cost.
type counter struct {
	// unit is a plural noun phrase.
	unit string
	// sample is the metric that counts it. It is empty for allocatedBytes, since a scrape allocates much itself.
	sample string
	// The subject may use factor times the baseline's cost of one call, plus allowance.
	factor, allowance float64
}

var allocatedBytes = counter{unit: "allocated bytes", factor: 1.5, allowance: 16 << 10}

var counters = []counter{
	{"WAL syncs", "etcd_disk_wal_fsync_duration_seconds_count", 1, 0.5},
	{"backend commits", "etcd_disk_backend_commit_duration_seconds_count", 1, 0.5},
	{"raft proposals", "etcd_server_proposals_committed_total", 1, 0.5},
	{"reads of the store", "etcd_mvcc_range_total", 1, 0.5},
	{"bytes written to the WAL", "etcd_disk_wal_write_bytes_total", 1.25, 128},
	{"bytes sent to peers", "etcd_network_peer_sent_bytes_total", 1.25, 256},
	{"bytes sent to clients", "etcd_network_client_grpc_sent_bytes_total", 1.25, 128},
	allocatedBytes,
}

// cost is the amount of each counter for one call.
type cost map[counter]float64

// isSuccessor reports whether subject is the baseline or a later patch of its minor. Any other pair of versions may
// differ by design, and is compared with a wider tolerance.
func isSuccessor(subject, baseline binaries.Version) bool {
	return subject.MajorMinor() == baseline.MajorMinor() && subject.Patch >= baseline.Patch
}

// getLimit returns the highest cost that the subject may have.
func (c counter) getLimit(baseline float64, isStrict bool) float64 {
	const wideningFactor = 4
	limit := baseline*c.factor + c.allowance
	if !isStrict {
		limit *= wideningFactor
	}
	return limit
}

// checkCost returns an error for each counter on which subject exceeds its limit. A counter that either lacks is not compared.
func checkCost(subject, baseline cost, isStrict bool) error {
	var errs []error
	for _, c := range counters {
		if reference, isCounted := baseline[c]; isCounted && subject[c] > c.getLimit(reference, isStrict) {
			errs = append(errs, fmt.Errorf("%.1f %s, where the baseline has %.1f and the limit is %.1f", subject[c], c.unit, reference, c.getLimit(reference, isStrict)))
		}
	}
	return errors.Join(errs...)
}
