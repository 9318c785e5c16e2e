// Package recovery holds the specs on crashes, maintenance and restores.
package recovery

import (
	_ "embed"

	"github.com/etcdconform/etcdconform/runner"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the recovery suite.
var Suite = runner.Suite{
	Name:         "recovery",
	KnownDefects: knownDefects,
	Timings:      timingsJSON,
	RegisterSpecs: func() {
		registerAlarmSpecs()
		registerCompactionSpecs()
		registerCorruptionSpecs()
		registerCorruptionAlarmSpecs()
		registerCrashSpecs()
		registerDamagedLogSpecs()
		registerDiskSpecs()
		registerFileSpecs()
		registerForceNewClusterSpecs()
		registerHashSpecs()
		registerLargeLogSpecs()
		registerLargeStoreSpecs()
		registerMaintenanceSpecs()
		registerRestoreSpecs()
		registerStateSpecs()
		registerVerificationSpecs()
	},
}
