package catalog

import (
	"context"
	"slices"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/labels"
	"github.com/etcdconform/etcdconform/runner/internal/rerun"
)

// newSuite returns a suite with one spec for each list of labels.
func newSuite(name string, specLabels ...ginkgo.Labels) Suite {
	return Suite{Name: name, RegisterSpecs: func() {
		for _, declared := range specLabels {
			ginkgo.It("holds", declared, func() {})
		}
	}}
}

func loadExampleSpecs(t *testing.T) []Spec {
	watch := newSuite("watch", ginkgo.Label("id:watch.b", labels.Smoke), ginkgo.Label("id:watch.a"), ginkgo.Label("id:watch.c", labels.Release))
	watch.KnownDefects = []defects.Known{{ID: "1", Code: "symptom", Spec: "watch.a", Since: "3.5.0", FixedIn: []string{"3.7.0"}}}
	specs, err := Load([]Suite{watch, newSuite("auth", ginkgo.Label("id:auth.a"))})
	require.NoError(t, err)
	return specs
}

func TestLoadRefusesMalformedSuites(t *testing.T) {
	valid := newSuite("a", ginkgo.Label("id:a.b"))
	withDefect := func(defect defects.Known) Suite {
		suite := valid
		suite.KnownDefects = []defects.Known{defect}
		return suite
	}
	for expected, suites := range map[string][]Suite{
		"needs RegisterSpecs and a Name": {newSuite("Acme")},
		"two suites have the name":       {valid, valid},
		"declares no spec":               {newSuite("a")},
		"catalog_test.go":                {newSuite("a", nil)},
		`not "watch.b"`:                  {newSuite("a", ginkgo.Label("id:watch.b"))},
		"two specs have the id":          {newSuite("a", ginkgo.Label("id:a.b"), ginkgo.Label("id:a.b"))},
		"needs a Code of its own":        {withDefect(defects.Known{ID: "1", Code: "assertion"})},
		"which the suite does not have":  {withDefect(defects.Known{ID: "1", Code: "symptom", Spec: "a.c"})},
	} {
		_, err := Load(suites)
		require.ErrorContains(t, err, expected)
	}
}

func TestRerunsDeriveClientSideSpecs(t *testing.T) {
	source := newSuite("data",
		ginkgo.Label("id:data.a", labels.ClientSide, labels.Smoke), ginkgo.Label("id:data.b", labels.Disposable),
		ginkgo.Label("id:data.excluded", labels.ClientSide), ginkgo.Label("id:data.members"))
	source.KnownDefects = []defects.Known{{ID: "inherited", Code: "x", Spec: "data.a"}}
	proxy := rerun.Proxy{
		Name: "relay", Text: "Through a relay:", DefaultSpecs: []string{"data.a"}, ExcludedSpecs: []string{"data.ex*"},
		Start: func(context.Context, *framework.Cluster) (string, []grpc.DialOption) { return "", nil },
	}
	suite := newSuite("proxy")
	suite.KnownDefects, suite.Reruns = []defects.Known{{ID: "own", Code: "y"}}, []Rerun{{source, proxy}}
	specs, err := Load([]Suite{suite})
	require.NoError(t, err)
	require.Len(t, specs, 2)
	require.Equal(t, "Through a relay: holds", specs[0].Guarantee)
	require.Equal(t, labels.Set{"id:proxy.relay.data.a", "proxy:relay"}, specs[0].Labels)
	require.Equal(t, labels.Set{"id:proxy.relay.data.b", "proxy:relay", labels.Release}, specs[1].Labels)
	require.Equal(t, slices.Concat(suite.KnownDefects, source.KnownDefects, defects.ListShared()), specs[0].KnownDefects)
	require.Equal(t, slices.Concat(suite.KnownDefects, defects.ListShared()), specs[1].KnownDefects)
	_, runnable := specs[0].Labels.CheckRunnable(job.Job{Store: &job.Store{Disposable: true}})
	require.False(t, runnable, "a rerun must not reach the store of --endpoints")

	suite.Reruns[0].Proxy.ExcludedSpecs = []string{"data.misspelled"}
	_, err = Load([]Suite{source, suite})
	require.ErrorContains(t, err, `"data.misspelled" of proxy relay matches no spec`)
}

func TestFilter(t *testing.T) {
	all := loadExampleSpecs(t)
	for _, test := range []struct {
		selection Selection
		expected  []string
	}{
		{Selection{Profile: "smoke"}, []string{"watch.b"}},
		{Selection{Profile: "conformance"}, []string{"watch.a", "watch.b", "auth.a"}},
		{Selection{Profile: "release", Suites: []string{"watch"}, LabelFilter: "!smoke"}, []string{"watch.a", "watch.c"}},
		{Selection{Profile: "conformance", Globs: []string{"*.a"}, SkipGlobs: []string{"auth.*", "watch.c"}}, []string{"watch.a"}},
	} {
		specs, err := test.selection.Filter(all)
		require.NoError(t, err)
		var ids []string
		for _, spec := range specs {
			ids = append(ids, spec.ID)
		}
		require.Equal(t, test.expected, ids)
	}
}

func TestFilterRefusesMistypedSelections(t *testing.T) {
	all := loadExampleSpecs(t)
	for expected, selection := range map[string]Selection{
		`unknown profile ""`:            {},
		`unknown suite "wach"`:          {Profile: "release", Suites: []string{"watch", "wach"}},
		"no spec of the auth suite":     {Profile: "smoke", Suites: []string{"watch", "auth"}},
		`matches "wach.*"`:              {Profile: "release", Globs: []string{"watch.*", "wach.*"}},
		`--skip "wach.*" matches no`:    {Profile: "release", SkipGlobs: []string{"wach.*"}},
		"syntax error in pattern":       {Profile: "release", Globs: []string{"watch.["}},
		"not one of Ginkgo's":           {Profile: "release", LabelFilter: "smoke &&"},
		`"relase" matches no spec`:      {Profile: "release", LabelFilter: "smoke || relase"},
		"the selection matches no spec": {Profile: "release", SkipGlobs: []string{"*"}},
	} {
		_, err := selection.Filter(all)
		require.ErrorContains(t, err, expected)
	}
}

func TestKnownDefectsApplyOnlyToEtcdInTheirRange(t *testing.T) {
	specs := loadExampleSpecs(t)
	applies := func(spec Spec, minor int, store *job.Store) bool {
		subject := binaries.Binary{Version: binaries.Version{Major: 3, Minor: minor, Suffix: "-alpha.0"}}
		known := spec.ListKnownDefects(job.Job{Subject: subject, Store: store})
		return len(known) > 0 && known[0].ID == "1"
	}
	require.True(t, applies(specs[0], 6, nil))
	require.True(t, applies(specs[0], 6, &job.Store{IsEtcd: true}))
	require.False(t, applies(specs[0], 6, &job.Store{}), "a store that only claims the version")
	require.False(t, applies(specs[0], 7, nil), "a fixed version")
	require.False(t, applies(specs[1], 6, nil), "another spec")
}

func TestLoadSpecsEqualsLoadAndFilter(t *testing.T) {
	suites := []Suite{newSuite("watch", ginkgo.Label("id:watch.a", labels.Smoke), ginkgo.Label("id:watch.b")), newSuite("auth", ginkgo.Label("id:auth.a"))}
	all, err := Load(suites)
	require.NoError(t, err)
	for _, selection := range []Selection{
		{}, {Suites: []string{"auth"}}, {Suites: []string{"absent"}}, {Globs: []string{"*.a"}}, {Globs: []string{"wat*"}}, {Globs: []string{"[aw]*.a"}},
		{Globs: []string{"watch.a", "auth.*"}}, {Globs: []string{"watch"}}, {Globs: []string{"auth.a"}, Suites: []string{"watch"}},
		{Globs: []string{"auth.a"}, SkipGlobs: []string{"watch.*"}}, {Suites: []string{"auth"}, LabelFilter: "!smoke"},
	} {
		selection.Profile = ProfileConformance
		expected, expectedErr := selection.Filter(all)
		actual, err := selection.LoadSpecs(suites)
		require.Equal(t, expectedErr, err, "%+v", selection)
		require.Equal(t, expected, actual, "%+v", selection)
	}
}

func TestLoadSpecsSkipsOtherSuites(t *testing.T) {
	other := Suite{Name: "auth", RegisterSpecs: func() { t.Error("the suite was loaded") }}
	specs, err := Selection{Profile: ProfileConformance, Globs: []string{"watch.*"}}.LoadSpecs([]Suite{newSuite("watch", ginkgo.Label("id:watch.a")), other})
	require.NoError(t, err)
	require.Len(t, specs, 1)
}
