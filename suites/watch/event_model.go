package watch

import (
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"sync"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

// eventModel applies a spec's acknowledged writes to the store model, which gives the events that watches must deliver.
// Its keys omit the store's prefix. The writes of one key must be recorded in order; those of different keys need not be.
type eventModel struct {
	// ignoreVersions is for stores other than etcd: Kubernetes never reads the version in an event.
	ignoreVersions bool

	mu           sync.Mutex
	store        kvmodel.Store
	lastRevision int64
}

func (m *eventModel) recordPut(revision int64, key, value string, lease int64) {
	m.recordWrite(revision, kvmodel.Request{Kind: kvmodel.Put, Key: key, Value: abbreviateValue(value), Lease: lease})
}

func (m *eventModel) recordDelete(revision int64, keys ...string) {
	for _, key := range keys {
		m.recordWrite(revision, kvmodel.Request{Kind: kvmodel.Delete, Key: key})
	}
}

func (m *eventModel) recordWrite(revision int64, request kvmodel.Request) {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, changes := m.store.Execute(&request, revision-1, nil)
	m.store.Record(changes...)
	m.lastRevision = max(m.lastRevision, revision)
}

// getModRevision returns 0 for an absent key.
func (m *eventModel) getModRevision(key string) int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.store.GetKey(key, math.MaxInt64).Modified
}

// getLastRevision returns the revision of the last write or, before the first, the store's revision at the spec's start.
func (m *eventModel) getLastRevision() int64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.lastRevision
}

// getNextRevision returns a start revision that includes every future write and no past one.
func (m *eventModel) getNextRevision() int64 { return m.getLastRevision() + 1 }

// listExpectedEvents returns the events that r selects from startRevision on.
func (m *eventModel) listExpectedEvents(r watchRequest, startRevision int64) []kvmodel.Event {
	m.mu.Lock()
	defer m.mu.Unlock()
	key, end := r.getKeyRange("")
	events := slices.DeleteFunc(m.store.ListEvents(key, end, startRevision), func(e kvmodel.Event) bool {
		return e.KV.Exists() && r.noPuts || !e.KV.Exists() && r.noDeletes
	})
	for i, event := range events {
		if events[i] = (kvmodel.Event{KV: m.normalizeKV(event.KV)}); r.previous {
			events[i].Previous = m.normalizeKV(event.Previous)
		}
	}
	return events
}

// normalizeKV returns the form in which expected and delivered keys are compared.
func (m *eventModel) normalizeKV(kv kvmodel.KV) kvmodel.KV {
	if kv.Value = abbreviateValue(kv.Value); m.ignoreVersions && kv.Created != 0 {
		kv.Version = 1
	}
	return kv
}

const maxValueLength = 40

// abbreviateValue replaces a long value by its length and checksum, to keep it out of memory and of messages.
func abbreviateValue(value string) string {
	if len(value) <= maxValueLength {
		return value
	}
	return fmt.Sprintf("%d bytes with CRC %08x", len(value), crc32.ChecksumIEEE([]byte(value)))
}
