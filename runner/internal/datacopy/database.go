package datacopy

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/lease/leasepb"
	"google.golang.org/protobuf/proto"
)

// Database describes one database file.
type Database struct {
	// Bytes is the size that counts against the quota.
	Bytes int64
	// ConsistentIndex is the index of the last raft entry that the database has applied.
	ConsistentIndex uint64
	// ClusterVersion is a version such as "3.5.0". It is empty if the cluster has not decided one.
	ClusterVersion string
	// Members holds the member records, and RemovedIDs the IDs of former members.
	Members    []Member
	RemovedIDs []uint64
	// ConfState is raft's configuration as of the last membership change. It is nil if the database records none.
	ConfState *ConfState
	// Alarms lists the raised alarms.
	Alarms []Alarm
	// CredentialsDigest is a hash of whether auth is on, and of the user and role records with their password hashes.
	CredentialsDigest [sha256.Size]byte `json:"-"`
}

// ConfState is raft's view of the membership.
type ConfState struct {
	// Voters and Learners hold member IDs.
	Voters   []uint64 `json:"voters"`
	Learners []uint64 `json:"learners"`
}

// Alarm is a raised alarm.
type Alarm struct {
	// MemberID is the member that it is about.
	MemberID uint64
	// Type is NOSPACE or CORRUPT.
	Type pb.AlarmType
}

// errDamagedDatabase omits the cause, because bbolt's messages contain keys.
var errDamagedDatabase = errors.New("the database is damaged; `etcdutl snapshot status` can say how")

// runTransaction opens a database, which takes a lock on it, and runs one transaction.
func runTransaction(path string, isWritable bool, run func(*bbolt.Tx) error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil {
			err = errDamagedDatabase
		}
	}()
	// Like etcd, this writes no freelist.
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: !isWritable, NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, Timeout: 10 * time.Second})
	if err != nil {
		return fmt.Errorf("opening the database: %w", err)
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	if isWritable {
		return db.Update(run)
	}
	return db.View(run)
}

// visitRecords calls visit for each record of a bucket, if the bucket exists.
func visitRecords(tx *bbolt.Tx, bucket string, visit func(key, value []byte) error) error {
	if b := tx.Bucket([]byte(bucket)); b != nil {
		return b.ForEach(visit)
	}
	return nil
}

func getRecord(tx *bbolt.Tx, bucket, key string) []byte {
	if b := tx.Bucket([]byte(bucket)); b != nil {
		return b.Get([]byte(key))
	}
	return nil
}

// ReadDatabase describes a database file or a snapshot. It locks the file, so never pass a user's original.
func ReadDatabase(path string) (Database, error) { return new(rewriter).rewriteDatabase(path) }

// RewriteDatabase applies rewrite to the database of a stopped member, in place.
func RewriteDatabase(path string, rewrite Rewrite) error {
	_, err := (&rewriter{Rewrite: rewrite}).rewriteDatabase(path)
	return err
}

// rewriteDatabase returns the description of the database before the rewrite.
func (r *rewriter) rewriteDatabase(path string) (d Database, err error) {
	info, err := os.Stat(path)
	if err != nil {
		return d, err
	}
	isWritable := r.PeerURLs != nil || r.ExtendLeases || r.DeleteAlarms
	err = runTransaction(path, isWritable, func(tx *bbolt.Tx) error {
		if d.Bytes = tx.Size(); d.Bytes > info.Size() {
			return fmt.Errorf("the database is truncated: it has %d of %d bytes", info.Size(), d.Bytes)
		}
		if tx.Bucket([]byte("key")) == nil {
			return errors.New("the database is not etcd's: it has no key bucket")
		}
		err := rewriteRecords(tx, "members", func(record []byte) ([]byte, error) {
			member, rewritten, err := r.rewriteMember(record)
			d.Members = append(d.Members, member)
			return rewritten, err
		})
		if err == nil && r.ExtendLeases {
			err = rewriteRecords(tx, "lease", extendLeaseRecord)
		}
		if err = errors.Join(err, d.readMetadata(tx)); err == nil && r.DeleteAlarms && len(d.Alarms) > 0 {
			return tx.DeleteBucket([]byte("alarm")) // etcd creates it again.
		}
		return err
	})
	return d, err
}

// rewriteRecords replaces each value of a bucket that rewrite changes.
func rewriteRecords(tx *bbolt.Tx, bucket string, rewrite func(value []byte) ([]byte, error)) error {
	changed := map[string][]byte{}
	err := visitRecords(tx, bucket, func(key, value []byte) error {
		rewritten, err := rewrite(value)
		if !bytes.Equal(rewritten, value) {
			changed[string(key)] = rewritten
		}
		return err
	})
	for key, value := range changed {
		if err == nil {
			err = tx.Bucket([]byte(bucket)).Put([]byte(key), value)
		}
	}
	return err
}

func extendLeaseRecord(record []byte) ([]byte, error) {
	var lease leasepb.Lease
	if proto.Unmarshal(record, &lease) != nil {
		return nil, errDamagedDatabase
	}
	lease.TTL, lease.RemainingTTL = extendTTL(lease.TTL), extendRemainingTTL(lease.RemainingTTL)
	return proto.Marshal(&lease)
}

func (d *Database) readMetadata(tx *bbolt.Tx) error {
	d.ClusterVersion = string(getRecord(tx, "cluster", "clusterVersion"))
	if index := getRecord(tx, "meta", "consistent_index"); len(index) == 8 {
		d.ConsistentIndex = binary.BigEndian.Uint64(index)
	}
	var errs []error
	if confState := getRecord(tx, "meta", "confState"); confState != nil {
		errs = append(errs, json.Unmarshal(confState, &d.ConfState))
	}
	errs = append(errs, visitRecords(tx, "members_removed", func(key, _ []byte) error {
		id, err := strconv.ParseUint(string(key), 16, 64)
		d.RemovedIDs = append(d.RemovedIDs, id)
		return err
	}), visitRecords(tx, "alarm", func(key, _ []byte) error {
		var alarm pb.AlarmMember
		err := proto.Unmarshal(key, &alarm)
		d.Alarms = append(d.Alarms, Alarm{alarm.MemberID, alarm.Alarm})
		return err
	}))
	digest := sha256.New()
	fmt.Fprintln(digest, bytes.Equal(getRecord(tx, "auth", "authEnabled"), []byte{1}))
	for _, bucket := range []string{"authUsers", "authRoles"} {
		errs = append(errs, visitRecords(tx, bucket, func(key, value []byte) error {
			_, err := fmt.Fprintf(digest, "%s %x %x\n", bucket, key, value)
			return err
		}))
	}
	digest.Sum(d.CredentialsDigest[:0])
	if errors.Join(errs...) != nil {
		return errDamagedDatabase
	}
	return nil
}

// SampleKeys returns sorted keys that divide the key space of a database into ranges of about rangeBytes each. It locks
// the file, so never pass a user's original.
func SampleKeys(path string, rangeBytes int) (keys []string, err error) {
	err = runTransaction(path, false, func(tx *bbolt.Tx) error {
		// The records are in order of revision, so this samples each key with a probability in proportion to its size.
		pendingBytes := 0
		return visitRecords(tx, "key", func(_, record []byte) error {
			if pendingBytes += len(record); pendingBytes < rangeBytes {
				return nil
			}
			var kv mvccpb.KeyValue
			if proto.Unmarshal(record, &kv) != nil {
				return errDamagedDatabase
			}
			keys, pendingBytes = append(keys, string(kv.Key)), 0
			return nil
		})
	})
	slices.Sort(keys)
	return slices.Compact(keys), err
}
