package resources

import (
	"bytes"
	"fmt"
	"runtime/pprof"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

func TestCheckReleased(t *testing.T) {
	const etcdFunction, httpFunction = "go.etcd.io/etcd/server/v3/etcdserver.run", "net/http.(*conn).serve"
	newUsage := func() usage {
		return usage{map[string]int{etcdFunction: 1, httpFunction: 3}, map[string]float64{descriptorGauge: 20, watcherGauge: 2}, []string{"member/snap/db"}}
	}
	for name, test := range map[string]struct {
		change   func(*usage)
		expected string
	}{
		"no change":                {func(*usage) {}, ""},
		"idle connections":         {func(u *usage) { u.goroutines[httpFunction] += 8; u.gauges[descriptorGauge] += 8 }, ""},
		"one late goroutine":       {func(u *usage) { u.goroutines[etcdFunction]++ }, ""},
		"goroutines of etcd":       {func(u *usage) { u.goroutines[etcdFunction] += 3 }, "3 more goroutines run " + etcdFunction},
		"goroutines of a library":  {func(u *usage) { u.goroutines[httpFunction] += 9 }, "9 more goroutines exist"},
		"a leak beside a decrease": {func(u *usage) { u.goroutines = map[string]int{"other": 9} }, "9 run other"},
		"descriptors":              {func(u *usage) { u.gauges[descriptorGauge] += 9 }, "9 more file descriptors"},
		"a gauge that is too low":  {func(u *usage) { u.gauges[watcherGauge]-- }, watcherGauge + " is 1, expected 2"},
		"work in progress":         {func(u *usage) { u.gauges[pendingEventsGauge] = -1 }, pendingEventsGauge + " is -1, expected 0"},
		"a file":                   {func(u *usage) { u.files = append(u.files, "member/snap/db.tmp") }, "the new file member/snap/db.tmp"},
	} {
		t.Run(name, func(t *testing.T) {
			after := newUsage()
			test.change(&after)
			if err := checkReleased(newUsage(), after, 12); test.expected == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, test.expected)
			}
		})
	}
}

func TestCheckCost(t *testing.T) {
	syncs := counters[0]
	for name, test := range map[string]struct {
		subject, baseline cost
		isStrict, passes  bool
	}{
		"fewer syncs":                   {cost{syncs: 0}, cost{syncs: 1}, true, true},
		"an occasional sync":            {cost{syncs: 1.2}, cost{syncs: 1}, true, true},
		"one more sync":                 {cost{syncs: 11}, cost{syncs: 10}, true, false},
		"one more sync in a new minor":  {cost{syncs: 1}, cost{syncs: 0}, false, true},
		"many syncs in a new minor":     {cost{syncs: 7}, cost{syncs: 1}, false, false},
		"a counter that is new":         {cost{syncs: 5}, cost{}, true, true},
		"a copy of the whole key space": {cost{allocatedBytes: 600_000}, cost{allocatedBytes: 25_000}, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, test.passes, checkCost(test.subject, test.baseline, test.isStrict) == nil)
		})
	}
}

func TestIsSuccessor(t *testing.T) {
	baseline := binaries.Version{Major: 3, Minor: 6, Patch: 5}
	for version, expected := range map[string]bool{"3.6.4": false, "3.6.5": true, "3.6.6": true, "3.7.9": false} {
		subject, err := binaries.ParseVersion(version)
		require.NoError(t, err)
		require.Equal(t, expected, isSuccessor(subject, baseline), version)
	}
}

func blockUntilClosed(started chan<- bool, release <-chan bool) {
	started <- true
	<-release
}

func TestParseProfilesOfThisProcess(t *testing.T) {
	writeProfile := func(name string) string {
		var text bytes.Buffer
		require.NoError(t, pprof.Lookup(name).WriteTo(&text, 1))
		return text.String()
	}
	started, release := make(chan bool), make(chan bool)
	defer close(release)
	for range 5 {
		go blockUntilClosed(started, release)
		<-started
	}
	counts, err := parseGoroutineProfile(writeProfile("goroutine"))
	require.NoError(t, err)
	require.Equal(t, 5, counts["github.com/etcdconform/etcdconform/suites/resources.blockUntilClosed"], counts)

	size, err := parseHeapProfile(writeProfile("heap"))
	require.NoError(t, err)
	require.Positive(t, size.objects)
	require.Greater(t, size.bytes, size.objects)

	_, err = parseGoroutineProfile("404 page not found")
	require.Error(t, err)
	_, err = parseHeapProfile("404 page not found")
	require.Error(t, err)
}

func TestSumSamplesAddsTheSeriesOfEachName(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var page strings.Builder
		page.WriteString("# HELP sample Text 7\nsample 0\n")
		var expected float64
		for _, value := range rapid.SliceOf(rapid.Int32()).Draw(t, "values") {
			fmt.Fprintf(&page, "sample{label=%q} %g\nsample_count 1\n", rapid.String().Draw(t, "label"), float64(value))
			expected += float64(value)
		}
		sums, err := sumSamples(page.String(), []string{"sample", "absent"})
		require.NoError(t, err)
		require.Equal(t, map[string]float64{"sample": expected}, sums)
	})
}

func TestHasOnlyLeakedPipelines(t *testing.T) {
	const writerFunction = "go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp.(*streamWriter).run"
	before := usage{goroutines: map[string]int{pipelineFunction: 4}}
	for name, test := range map[string]struct {
		goroutines map[string]int
		expected   bool
	}{
		"no growth":                    {map[string]int{pipelineFunction: 4}, false},
		"one pipeline":                 {map[string]int{pipelineFunction: 8}, true},
		"a pipeline for each removal":  {map[string]int{pipelineFunction: 16}, true},
		"more pipelines than removals": {map[string]int{pipelineFunction: 20}, false},
		"part of a pipeline":           {map[string]int{pipelineFunction: 7}, false},
		"a pipeline and its streams":   {map[string]int{pipelineFunction: 8, writerFunction: 2}, false},
	} {
		require.Equal(t, test.expected, hasOnlyLeakedPipelines(before, usage{goroutines: test.goroutines}, 3), name)
	}
}

func TestHasOnlyNegativeSlowWatcherGauge(t *testing.T) {
	for name, test := range map[string]struct {
		gauges   map[string]float64
		expected bool
	}{
		"zero":                      {map[string]float64{slowWatcherGauge: 0}, false},
		"positive":                  {map[string]float64{slowWatcherGauge: 1}, false},
		"negative":                  {map[string]float64{slowWatcherGauge: -30}, true},
		"beside a negative counter": {map[string]float64{slowWatcherGauge: -30, watcherGauge: -1}, false},
	} {
		require.Equal(t, test.expected, hasOnlyNegativeSlowWatcherGauge(usage{}, usage{gauges: test.gauges}, 12), name)
	}
}
