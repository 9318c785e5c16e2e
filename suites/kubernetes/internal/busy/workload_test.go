package busy

import (
	"errors"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
)

func TestUpdateCounters(t *testing.T) {
	counters := updateCounters{}
	for _, sequence := range []int{1, 2, 2, 3} {
		if err := errors.Join(counters.applyUpdate("a", sequence), counters.applyUpdate("b", 1)); err != nil {
			t.Fatal(err)
		}
	}
	if err := counters.verifyCounts(map[string]int{"a": 3, "b": 1}); err != nil {
		t.Error(err)
	}
	for name, err := range map[string]error{
		"entry after a lost one": counters.applyUpdate("a", 5),
		"entry from the past":    counters.applyUpdate("a", 2),
		"lost entry":             counters.verifyCounts(map[string]int{"a": 4, "b": 1}),
		"entry counted twice":    updateCounters{"a": "1", totalKey: "2"}.verifyCounts(map[string]int{"a": 1}),
	} {
		if !errors.Is(err, errLostUpdate) {
			t.Errorf("%s: the error is %v", name, err)
		}
	}
}

func TestWatcherState(t *testing.T) {
	pod := func(name, revision, total string) example.Pod {
		return example.Pod{Name: name, ResourceVersion: revision, Annotations: updateCounters{totalKey: total}}
	}
	list := func(revision string) *example.PodList {
		return &example.PodList{ResourceVersion: revision, Items: []example.Pod{pod(counterPodName, "8", "4"), pod("a", "9", "")}}
	}
	for name, c := range map[string]struct {
		kind     watch.EventType
		pod      example.Pod
		expected string
	}{
		"next update":     {watch.Modified, pod(counterPodName, "11", "5"), ""},
		"deletion":        {watch.Deleted, pod("a", "11", ""), ""},
		"missed update":   {watch.Modified, pod(counterPodName, "12", "6"), "missed an event"},
		"missed creation": {watch.Deleted, pod("b", "12", ""), "missed an event"},
		"missed deletion": {watch.Added, pod("a", "12", ""), "missed an event"},
		"repeated event":  {watch.Modified, pod("a", "10", ""), "after one at 10"},
	} {
		var v watcherState
		err := errors.Join(v.resetToList(list("10")), v.applyEvent(c.kind, &c.pod))
		if (err == nil) != (c.expected == "") || err != nil && !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%s: the error is %v, expected %q", name, err, c.expected)
		}
		if v.resetToList(list("9")) == nil {
			t.Errorf("%s: a list from the past was accepted", name)
		}
	}
}
