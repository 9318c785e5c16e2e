package guard

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"sync"
	"time"

	"github.com/gofrs/flock"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/poll"
	"github.com/etcdconform/etcdconform/runner/internal/job"
)

const (
	// maxLeafBytes is the largest last leaf of etcd's key bucket: four values of the default max-request-bytes.
	// Any write copies that leaf, including the values of other clients.
	maxLeafBytes = 4 * (3 << 19)
	// commitBytes covers the branch, meta and lease pages that each backend commit copies.
	commitBytes = 128 << 10
	// recordOverheadBytes covers the revision, the metadata and the page element of a record.
	recordOverheadBytes = 96
	// minReservationBytes is the least that a spec reserves at a time.
	minReservationBytes = 16 << 10
	// maxShareDivisor limits a spec to this fraction of the run's space, so that large specs leave room for small ones.
	maxShareDivisor = 8
	// commitDelay is how long a write may take to count in dbSize. etcd commits every 100 ms by default.
	commitDelay = 3 * time.Second
	// reservationTimeout bounds a reservation, including the requests for the database size.
	reservationTimeout = 30 * time.Second
)

// computeSizeLimit returns the database size that the run must not exceed. The store's other clients keep half of
// the space that was free at the start, and at least a tenth of the quota.
func computeSizeLimit(quota job.Quota) int64 {
	headroom := max((quota.Bytes-quota.InitialSizeBytes)/2, quota.Bytes/10, min(quota.InitialSizeBytes, maxLeafBytes))
	return quota.Bytes - headroom - commitBytes
}

// estimatePutBytes bounds the growth of the database by a put and by the tombstone of its later deletion. Both remain
// until a compaction, so deletions and lease expiries need no further space.
func estimatePutBytes(keyBytes, valueBytes int) int64 {
	record, tombstone := keyBytes+valueBytes+recordOverheadBytes, keyBytes+recordOverheadBytes
	// Small records fill at least half of a page. bbolt writes a large record up to five times before its leaf
	// is split off, and reuses the freed pages only for a leaf that fits into them.
	if record <= 1<<10 {
		return int64(2 * (record + tombstone))
	}
	return int64(5 * (record + tombstone))
}

// Budget is one spec's share of the free quota of a store. The spec processes of a run record their reservations in
// one file. A reservation is granted only if the current database size plus all reservations stays within the limit.
type Budget struct {
	quota    job.Quota
	id       string
	readSize func(context.Context) (int64, error)

	mu                        sync.Mutex
	reservedBytes, spentBytes int64
	maxValueBytes             int
}

// reservation is an entry of the reservation file.
type reservation struct {
	Bytes int64
	// Expiry is when dbSize includes the spec's writes. It is zero while the spec runs.
	Expiry time.Time `json:",omitzero"`
}

// NewBudget makes the first reservation of the spec with this unique id. readSize returns the largest dbSize of the
// members. The error matches framework.ErrUnsupported if there is no space, and framework.ErrCannotJudge otherwise.
func NewBudget(ctx context.Context, quota job.Quota, id string, readSize func(context.Context) (int64, error)) (*Budget, error) {
	b := &Budget{quota: quota, id: id, readSize: readSize}
	var err error
	// Reservations are upper bounds, so space can become free when other specs end. err holds the last result.
	_ = poll.Until(ctx, poll.Options{Timeout: reservationTimeout, Interval: commitDelay / 4}, func(context.Context) error {
		var contended bool
		if contended, err = b.reserveBytes(ctx, minReservationBytes); contended {
			return err
		}
		return nil
	})
	return b, err
}

// chargeRequest deducts the cost of a write, and extends the reservation if necessary. A nil Budget has no limit.
func (b *Budget) chargeRequest(ctx context.Context, request any) error {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	requiredBytes := b.spentBytes + b.estimateRequestBytes(request)
	if requiredBytes > b.reservedBytes {
		if _, err := b.reserveBytes(ctx, requiredBytes); err != nil {
			return err
		}
	}
	b.spentBytes = requiredBytes
	return nil
}

func (b *Budget) estimateRequestBytes(request any) int64 {
	switch r := request.(type) {
	case *pb.PutRequest:
		b.maxValueBytes = max(b.maxValueBytes, len(r.GetValue()))
		if r.GetIgnoreValue() { // etcd stores the current value again.
			return estimatePutBytes(len(r.GetKey()), b.maxValueBytes)
		}
		return estimatePutBytes(len(r.GetKey()), len(r.GetValue()))
	case *pb.TxnRequest:
		return max(b.estimateBranchBytes(r.GetSuccess()), b.estimateBranchBytes(r.GetFailure()))
	default: // A lease grant, or a request to the lock or election service.
		return estimatePutBytes(proto.Size(request.(proto.Message)), 0)
	}
}

func (b *Budget) estimateBranchBytes(operations []*pb.RequestOp) (sum int64) {
	for _, operation := range operations {
		if put := operation.GetRequestPut(); put != nil {
			sum += b.estimateRequestBytes(put)
		} else if txn := operation.GetRequestTxn(); txn != nil {
			sum += b.estimateRequestBytes(txn)
		}
	}
	return sum
}

// reserveBytes raises the spec's reservation to at least requiredBytes. contended is set if only the reservations of
// other specs prevent that.
func (b *Budget) reserveBytes(ctx context.Context, requiredBytes int64) (contended bool, err error) {
	// The deadline of the write that needs the space may be too short for a reservation.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), reservationTimeout)
	defer cancel()
	readTime := time.Now()
	sizeBytes, err := b.readSize(ctx)
	if err != nil {
		return false, fmt.Errorf("%w: reading the size of the store's database: %w", framework.ErrCannotJudge, err)
	}
	limitBytes := computeSizeLimit(b.quota)
	maxBytes := min(limitBytes-sizeBytes, max(minReservationBytes, (limitBytes-b.quota.InitialSizeBytes)/maxShareDivisor))
	var availableBytes int64
	err = b.updateReservations(ctx, func(reservations map[string]reservation) {
		availableBytes = limitBytes - sizeBytes
		for id, other := range reservations {
			if id != b.id && (other.Expiry.IsZero() || other.Expiry.After(readTime)) {
				availableBytes -= other.Bytes
			}
		}
		if availableBytes = max(0, min(availableBytes, maxBytes)); requiredBytes <= availableBytes {
			b.reservedBytes = min(availableBytes, requiredBytes+b.reservedBytes/2)
			reservations[b.id] = reservation{Bytes: b.reservedBytes}
		}
	})
	if err != nil || requiredBytes <= availableBytes {
		return false, err
	}
	return requiredBytes <= maxBytes, newUnsupportedError(codes.FailedPrecondition,
		"the store's free quota is too small: the spec needs at least %d bytes, and its share is %d bytes. "+
			"The database has %d bytes, the run may grow it to %d, and the quota is %d (%s)",
		requiredBytes, availableBytes, sizeBytes, max(limitBytes, b.quota.InitialSizeBytes), b.quota.Bytes, b.quota.Source)
}

// release returns the unused part of the reservation. The used part expires when dbSize includes it.
func (b *Budget) release(ctx context.Context) error {
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.updateReservations(ctx, func(reservations map[string]reservation) {
		reservations[b.id] = reservation{Bytes: b.spentBytes, Expiry: time.Now().Add(commitDelay)}
		// A concurrent reservation may still compare a recent expiry with the time at which it read the size.
		maps.DeleteFunc(reservations, func(_ string, r reservation) bool {
			return !r.Expiry.IsZero() && time.Since(r.Expiry) > 2*reservationTimeout
		})
	})
}

// updateReservations reads, updates and replaces the reservation file under an exclusive lock.
func (b *Budget) updateReservations(ctx context.Context, update func(map[string]reservation)) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%w: reserving space in the store: %w", framework.ErrCannotJudge, err)
		}
	}()
	path := b.quota.ReservationFile
	lock := flock.New(path + ".lock")
	if _, err := lock.TryLockContext(ctx, 2*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	reservations := map[string]reservation{}
	content, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(content, &reservations)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	update(reservations)
	if content, err = json.Marshal(reservations); err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", content, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}
