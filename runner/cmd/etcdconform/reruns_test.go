package main

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/runner"
	"github.com/etcdconform/etcdconform/suites/proxy"
)

func TestEverySuiteWithClientSideSpecsIsRerunThroughTheProxies(t *testing.T) {
	for _, spec := range loadBuiltinSpecs(t) {
		isRerun := slices.ContainsFunc(proxy.Suite.Reruns, func(r runner.Rerun) bool { return r.Source.Name == spec.Suite })
		require.True(t, isRerun || !spec.Labels.IsClientOnly(), "%s is client-side, so listReruns in suites/proxy must list its suite", spec.ID)
	}
}
