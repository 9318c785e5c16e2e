// Package kubernetes holds the specs on the API server's storage layer.
package kubernetes

import (
	_ "embed"

	"github.com/etcdconform/etcdconform/runner"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the kubernetes suite.
var Suite = runner.Suite{
	Name:    "kubernetes",
	Timings: timingsJSON,
	RegisterSpecs: func() {
		registerBackendSpecs()
		registerCacheSpecs()
		registerCompactionSpecs()
		registerFaultsSpecs()
		registerListsSpecs()
		registerProgressSpecs()
		registerStorageReadsSpecs()
		registerStorageWatchesSpecs()
		registerStorageWritesSpecs()
		registerVersionsSpecs()
		registerWritesSpecs()
	},
}
