package watch

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

func TestListExpectedEvents(t *testing.T) {
	model := &eventModel{}
	model.recordPut(3, "b/1", "x", 0)
	model.recordPut(2, "a", "x", 0)
	model.recordPut(4, "a", "y", 0)
	model.recordDelete(5, "a")
	model.recordPut(6, "a", "z", 0)
	model.recordPut(7, "c", "x", 0)

	for _, test := range []struct {
		request  watchRequest
		from     int64
		expected []string // key@revision, version, revision of the previous value
	}{
		{watchRequest{}, 5, []string{"a@5 0 0", "a@6 1 0", "c@7 1 0"}},
		{watchRequest{key: "a", previous: true}, 1, []string{"a@2 1 0", "a@4 2 2", "a@5 0 4", "a@6 1 0"}},
		{watchRequest{prefix: "b/"}, 1, []string{"b/1@3 1 0"}},
		{watchRequest{key: "b"}, 1, nil},
		{watchRequest{key: "b/1", end: "c"}, 1, []string{"b/1@3 1 0"}},
		{watchRequest{key: "b", end: unbounded}, 1, []string{"b/1@3 1 0", "c@7 1 0"}},
		{watchRequest{noPuts: true}, 1, []string{"a@5 0 0"}},
		{watchRequest{key: "a", noDeletes: true}, 5, []string{"a@6 1 0"}},
	} {
		var actual []string
		for _, e := range model.listExpectedEvents(test.request, test.from) {
			actual = append(actual, fmt.Sprintf("%s@%d %d %d", e.KV.Key, e.KV.Modified, e.KV.Version, e.Previous.Modified))
		}
		if !slices.Equal(actual, test.expected) {
			t.Errorf("%s from revision %d: expected %q, actual %q", test.request, test.from, test.expected, actual)
		}
	}
}

func TestNormalizeKVKeepsLongValuesDistinct(t *testing.T) {
	model, padding := &eventModel{}, strings.Repeat(".", 1000)
	a, b := model.normalizeKV(kvmodel.KV{Value: padding + "a"}), model.normalizeKV(kvmodel.KV{Value: padding + "b"})
	if a == b || len(a.Value) > maxValueLength {
		t.Errorf("expected two short, different values, actual %q and %q", a.Value, b.Value)
	}
}
