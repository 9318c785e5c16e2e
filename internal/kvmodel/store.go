// Package kvmodel is the reference model of etcd's key-value store. It computes the response to a request and the
// events that a watch must deliver. The history checker and the data and watch suites compare etcd with it.
package kvmodel

import (
	"cmp"
	"slices"
	"sort"
)

// Store holds every version of every key, so it can be read at any revision. The zero value is an empty store.
// It is not safe for concurrent use.
type Store struct {
	keys []keyHistory // sorted by key
}

type keyHistory struct {
	key      string
	versions []KV // sorted by revision
}

// Record adds versions. Those of one key must be added in the order of their revisions.
func (s *Store) Record(changes ...KV) {
	for _, kv := range changes {
		index := s.findIndex(kv.Key)
		if index == len(s.keys) || s.keys[index].key != kv.Key {
			s.keys = slices.Insert(s.keys, index, keyHistory{key: kv.Key})
		}
		s.keys[index].versions = append(s.keys[index].versions, kv)
	}
}

// GetKey returns the version of key at revision, or the zero KV if the key is absent then.
func (s *Store) GetKey(key string, revision int64) KV {
	for _, history := range s.selectRange(key, "") {
		return history.getVersion(revision)
	}
	return KV{}
}

// ReadRange returns the keys from key up to end that exist at revision, sorted by key.
func (s *Store) ReadRange(key, end string, revision int64) (kvs []KV) {
	histories := s.selectRange(key, end)
	for i := range histories {
		if kv := histories[i].getVersion(revision); kv.Exists() {
			kvs = append(slices.Grow(kvs, len(histories)-i), kv)
		}
	}
	return kvs
}

// ListEvents returns the changes from key up to end, from startRevision on, sorted by revision and then by key.
func (s *Store) ListEvents(key, end string, startRevision int64) (events []Event) {
	for _, history := range s.selectRange(key, end) {
		for _, kv := range history.versions {
			if kv.Modified >= startRevision {
				events = append(events, Event{KV: kv, Previous: history.getVersion(kv.Modified - 1)})
			}
		}
	}
	slices.SortStableFunc(events, func(a, b Event) int { return cmp.Compare(a.KV.Modified, b.KV.Modified) })
	return events
}

// findIndex returns the index of the first key that is not less than key.
func (s *Store) findIndex(key string) int {
	return sort.Search(len(s.keys), func(i int) bool { return s.keys[i].key >= key })
}

func (s *Store) selectRange(key, end string) []keyHistory {
	histories := s.keys[s.findIndex(key):]
	count := 0
	for count < len(histories) && isInRange(histories[count].key, key, end) {
		count++
	}
	return histories[:count]
}

func isInRange(key, start, end string) bool {
	if end == "" {
		return key == start
	}
	return key >= start && (key < end || end == Unbounded)
}

func (h *keyHistory) getVersion(revision int64) KV {
	count := sort.Search(len(h.versions), func(i int) bool { return h.versions[i].Modified > revision })
	if count == 0 || !h.versions[count-1].Exists() {
		return KV{}
	}
	return h.versions[count-1]
}
