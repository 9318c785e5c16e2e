package main

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/suites"
)

func loadBuiltinSpecs(t *testing.T) []catalog.Spec {
	var builtin []catalog.Suite
	for _, suite := range suites.ListBuiltin() {
		builtin = append(builtin, catalog.Suite(suite))
	}
	specs, err := catalog.Load(builtin)
	require.NoError(t, err)
	return specs
}

func TestEveryDetectedDefectNamesASpec(t *testing.T) {
	specs := loadBuiltinSpecs(t)
	for _, row := range defects.ListDetected() {
		require.True(t, slices.ContainsFunc(specs, func(s catalog.Spec) bool { return s.ID == row.Spec }), "defect %s names %s", row.Defect, row.Spec)
		require.False(t, row.Failure.MatchString(""), "defect %s would match any failure", row.Defect)
	}
}

func TestSmokeProfileIncludesTheCoreSuites(t *testing.T) {
	selection := catalog.Selection{Profile: "smoke", Suites: []string{"bootstrap", "learner", "upgrade", "watch"}}
	_, err := selection.Filter(loadBuiltinSpecs(t))
	require.NoError(t, err)
}
