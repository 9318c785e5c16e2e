package recovery

import (
	"encoding/binary"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/bbolt"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// The names of buckets, and of keys in the meta bucket.
var (
	keyBucket             = []byte("key")
	metaBucket            = []byte("meta")
	consistentIndexKey    = []byte("consistent_index")
	finishedCompactionKey = []byte("finishedCompactRev")
	termKey               = []byte("term")
)

// revisionBytes is the length of an encoded revision. The key of a deletion in the key bucket has one more byte.
const revisionBytes = 17

func encodeUint64(value uint64) []byte { return binary.BigEndian.AppendUint64(nil, value) }

// encodeRevision returns the key of the first change of a revision in the key bucket.
func encodeRevision(revision int64) []byte {
	return binary.BigEndian.AppendUint64(append(encodeUint64(uint64(revision)), '_'), 0)
}

func getDatabasePath(m *framework.Member) string {
	GinkgoHelper()
	return Must(m.Files(framework.Database))[0]
}

// viewDatabase calls read on a database file that no process has open.
func viewDatabase(path string, read func(*bbolt.Tx)) {
	GinkgoHelper()
	db := Must(bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true}))
	defer db.Close()
	Expect(db.View(func(tx *bbolt.Tx) error {
		read(tx)
		return nil
	})).To(Succeed())
}

// putDatabaseValue writes to a database file that no process has open.
func putDatabaseValue(path string, bucket, key, value []byte) {
	GinkgoHelper()
	db := Must(bbolt.Open(path, 0o600, &bbolt.Options{NoFreelistSync: true}))
	defer db.Close()
	Expect(db.Update(func(tx *bbolt.Tx) error { return tx.Bucket(bucket).Put(key, value) })).To(Succeed())
}
