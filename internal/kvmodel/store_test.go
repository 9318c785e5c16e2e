package kvmodel

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func drawRequest(t *rapid.T, depth int) Request {
	keys := []string{"a", "a\x00", "b", "c"}
	request := Request{
		Kind: rapid.SampledFrom([]Kind{Put, Delete, Range, Txn}[:3+depth]).Draw(t, "kind"),
		Key:  rapid.SampledFrom(keys).Draw(t, "key"), Previous: rapid.Bool().Draw(t, "previous"),
	}
	switch request.Kind {
	case Put:
		request.Value = rapid.StringN(0, 2, -1).Draw(t, "value")
	case Txn:
		request.If = []Compare{{Key: request.Key, Operator: rapid.SampledFrom([]Operator{Equal, Greater}).Draw(t, "operator")}}
		request.Then, request.Else = []Request{drawRequest(t, 0)}, []Request{drawRequest(t, 0)}
	default:
		request.End = rapid.SampledFrom(append(keys, "", Unbounded)).Draw(t, "end")
	}
	return request
}

// A client that applies the events to a map has the store's keys at every revision.
func TestEventsReproduceEveryRevision(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var store Store
		revision := int64(1)
		for range rapid.IntRange(1, 30).Draw(t, "count") {
			request := drawRequest(t, 1)
			result, changes := store.Execute(&request, revision, nil)
			store.Record(changes...)
			revision, result.Revision = result.Revision, 0
			require.True(t, result.Equal(DecodeResponse(EncodeResult(&request, result))), "the encoding of %v", result)
		}
		cache, events := map[string]KV{}, store.ListEvents("", Unbounded, 0)
		for i, event := range events {
			require.Equal(t, cache[event.KV.Key], event.Previous)
			if delete(cache, event.KV.Key); event.KV.Exists() {
				require.Equal(t, event.Previous.Version+1, event.KV.Version)
				cache[event.KV.Key] = event.KV
			}
			if i+1 == len(events) || events[i+1].KV.Modified > event.KV.Modified {
				require.Equal(t, slices.SortedFunc(maps.Values(cache), CompareKeys), store.ReadRange("", Unbounded, event.KV.Modified))
			}
		}
	})
}

func TestReadRangeBounds(t *testing.T) {
	var store Store
	for i, key := range []string{"b", "\xff\xff", "a", "c"} {
		store.Record(KV{Key: key, Modified: int64(i + 1), Version: 1})
	}
	for bounds, expected := range map[[2]string]string{
		{"b", ""}: "b", {"bb", ""}: "", {"a", "c"}: "ab", {"b", "b"}: "", {"c", "a"}: "", {"b", Unbounded}: "bc\xff\xff",
	} {
		actual := ""
		for _, kv := range store.ReadRange(bounds[0], bounds[1], 4) {
			actual += kv.Key
		}
		require.Equal(t, expected, actual, "%q", bounds)
	}
}
