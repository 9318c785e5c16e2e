// Package chaos holds the specs on seeded schedules of faults under recorded workloads.
package chaos

import (
	_ "embed"

	"github.com/etcdconform/etcdconform/runner"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the chaos suite.
var Suite = runner.Suite{
	Name:         "chaos",
	KnownDefects: knownDefects,
	Timings:      timingsJSON,
	RegisterSpecs: func() {
		registerClientSpecs()
		registerCrashSpecs()
		registerLeaseSpecs()
		registerLinkSpecs()
		registerRaceSpecs()
		registerScheduleSpecs()
		registerStalledApplySpecs()
	},
}
