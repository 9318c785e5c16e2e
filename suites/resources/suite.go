// Package resources holds the specs on what calls cost a member, on what the member releases after them, and on its metrics.
package resources

import (
	_ "embed"

	"github.com/etcdconform/etcdconform/runner"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the resources suite.
var Suite = runner.Suite{
	Name:         "resources",
	KnownDefects: knownDefects,
	Timings:      timingsJSON,
	RegisterSpecs: func() {
		registerCallSpecs()
		registerCostSpecs()
		registerDatabaseSpecs()
		registerDroppedMessageSpecs()
		registerMemberMetricSpecs()
		registerMessageMetricSpecs()
		registerPeerMetricSpecs()
		registerPeerSpecs()
		registerRequestMetricSpecs()
		registerStorageMetricSpecs()
		registerStreamSpecs()
		registerWatchMetricSpecs()
	},
}
