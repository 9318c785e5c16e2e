// Package settings holds the specs on etcd's flags and feature gates: each has its effect, and invalid values are refused.
package settings

import (
	_ "embed"

	"github.com/etcdconform/etcdconform/runner"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the settings suite.
var Suite = runner.Suite{
	Name:         "settings",
	Timings:      timingsJSON,
	KnownDefects: knownDefects,
	RegisterSpecs: func() {
		registerAuthSpecs()
		registerBackendSpecs()
		registerCompactionSpecs()
		registerConfigFileSpecs()
		registerConnectionSpecs()
		registerDescriptorSpecs()
		registerDiscoverySpecs()
		registerFileSpecs()
		registerHelpSpecs()
		registerHTTPSpecs()
		registerInvalidValueSpecs()
		registerLeaseSpecs()
		registerLimitSpecs()
		registerListenerSpecs()
		registerLockedMemorySpecs()
		registerLogSpecs()
		registerRaftSpecs()
		registerSourceSpecs()
		registerTLSSpecs()
		registerTracingSpecs()
		registerURLSpecs()
		registerWarningSpecs()
	},
}
