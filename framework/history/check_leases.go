package history

import (
	"fmt"
	"slices"
	"time"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

// leaseRecord holds the acknowledged grant and revocation of one lease.
type leaseRecord struct {
	grant, revocation *Operation
	// earliestEnd is the time of the grant's call plus the TTL, or of the first call to revoke the lease if that is earlier.
	earliestEnd time.Duration
}

func indexLeases(h *History) map[int64]*leaseRecord {
	leases := map[int64]*leaseRecord{}
	for i := range h.Operations {
		if op := &h.Operations[i]; op.Request.Kind == kvmodel.Grant && op.Outcome == Acknowledged {
			leases[op.Result.Lease] = &leaseRecord{grant: op, earliestEnd: op.Call + time.Duration(op.Request.TTL)*time.Second}
		}
	}
	for i := range h.Operations {
		op := &h.Operations[i]
		if lease := leases[op.Request.Lease]; lease != nil && op.Request.Kind == kvmodel.Revoke && op.Outcome != LeaseNotFound {
			lease.earliestEnd = min(lease.earliestEnd, op.Call)
			if op.Outcome == Acknowledged {
				lease.revocation = op
			}
		}
	}
	return leases
}

// findDeletedLease returns the id of a lease if change only deletes keys of that lease, and otherwise 0.
func (v *validator) findDeletedLease(change *revisionChange) int64 {
	getLease := func(kv KV) int64 { return v.timeline.GetKey(kv.Key, change.revision-1).Lease }
	id := getLease(change.kvs[0])
	if slices.ContainsFunc(change.kvs, func(kv KV) bool { return kv.Exists() || getLease(kv) != id }) {
		return 0
	}
	return id
}

// isLeaseEnd reports whether change deletes exactly the keys of a lease that may have ended by then.
func (v *validator) isLeaseEnd(change *revisionChange) bool {
	id := v.findDeletedLease(change)
	lease := v.leases[id]
	return lease != nil && lease.earliestEnd <= change.observationTime && !v.findLeasedKey(id, change.revision).Exists()
}

func (v *validator) findLeasedKey(id, revision int64) KV {
	for _, kv := range v.timeline.readAll(revision) {
		if kv.Lease == id {
			return kv
		}
	}
	return KV{}
}

// checkLeases checks that no lease ends early, and that no key has a lease after its revocation.
func (v *validator) checkLeases() {
	addRemainingKey := func(revocation *Operation, kv KV) {
		v.addViolation(LeaseLifetime, revocation.Result.Revision, fmt.Sprintf("no key has the lease after %v", revocation), kv.String())
	}
	for i := range v.Operations {
		op := &v.Operations[i]
		switch lease := v.leases[op.Request.Lease]; {
		case lease == nil:
		case op.Outcome == LeaseNotFound && lease.grant.Return < op.Call && op.Return < lease.earliestEnd:
			v.addViolation(LeaseLifetime, lease.grant.Result.Revision, fmt.Sprintf("the lease from %v still exists", lease.grant), fmt.Sprintf("%v did not find it", op))
		case op == lease.revocation && op.Result.Revision <= v.timeline.coveredRevision:
			if kv := v.findLeasedKey(op.Request.Lease, op.Result.Revision); kv.Exists() {
				addRemainingKey(op, kv)
			}
		}
	}
	for _, change := range v.timeline.changes {
		for _, kv := range change.kvs {
			if lease := v.leases[kv.Lease]; lease != nil && lease.revocation != nil && change.revision > lease.revocation.Result.Revision {
				addRemainingKey(lease.revocation, kv)
			}
		}
	}
}
