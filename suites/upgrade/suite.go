// Package upgrade holds the specs on upgrades and rollbacks.
package upgrade

import (
	_ "embed"
	"time"

	"github.com/onsi/ginkgo/v2"

	"github.com/etcdconform/etcdconform/runner"
	"github.com/etcdconform/etcdconform/runner/spec"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the upgrade suite.
var Suite = runner.Suite{
	Name:    "upgrade",
	Timings: timingsJSON,
	RegisterSpecs: func() {
		// These specs have many steps, each with its own timeout. On a slow machine their sum exceeds the default.
		ginkgo.Describe("", spec.WithTimeout(5*time.Minute), func() {
			registerClientsSpecs()
			registerDowngradeSpecs()
			registerLegacySpecs()
			registerMigrateSpecs()
			registerMinorsSpecs()
			registerMixedSpecs()
			registerHistorySpecs()
			registerRaftSnapshotSpecs()
			registerRollbackSpecs()
			registerRollingSpecs()
			registerStoredVersionSpecs()
		})
	},
}
