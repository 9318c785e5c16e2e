// Package durability holds the specs on power loss, crash points and failing disks.
package durability

import (
	_ "embed"

	"github.com/etcdconform/etcdconform/runner"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the durability suite.
var Suite = runner.Suite{
	Name:         "durability",
	KnownDefects: knownDefects,
	Timings:      timingsJSON,
	RegisterSpecs: func() {
		registerPowerLossSpecs()
		registerClusterStateSpecs()
		registerVersionChangeSpecs()
		registerAcknowledgementSpecs()
		registerCrashPointSpecs()
		registerDiskFaultSpecs()
		registerFailedOperationSpecs()
		registerUnsafeNoFsyncSpecs()
	},
}
