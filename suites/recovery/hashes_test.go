package recovery

import (
	"hash/crc32"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHashHistory(t *testing.T) {
	records := []historyRecord{
		{key: "a", revision: 2, content: []byte("2")},
		{key: "a", revision: 3, content: []byte("3")},
		{key: "a", revision: 4, content: []byte("4"), isDeletion: true},
		{key: "b", revision: 5, content: []byte("5")},
	}
	for _, test := range []struct {
		name                      string
		compactRevision, revision int64
		expectedContent           string
	}{
		{"no compaction", -1, 5, "2345"},
		{"later records are excluded", -1, 3, "23"},
		{"a compacted record is included while it is current", 3, 3, "3"},
		{"a compacted record is excluded once it is replaced", 3, 5, "45"},
		{"all compacted puts are included if no key exists", 4, 4, "23"},
	} {
		t.Run(test.name, func(t *testing.T) {
			require.Equal(t, crc32.Checksum([]byte("key"+test.expectedContent), castagnoliTable), hashHistory(records, test.compactRevision, test.revision))
		})
	}
}
