// Package learner holds the specs on scaling and membership changes.
package learner

import (
	_ "embed"

	"github.com/etcdconform/etcdconform/runner"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the learner suite.
var Suite = runner.Suite{
	Name:         "learner",
	KnownDefects: knownDefects,
	Timings:      timingsJSON,
	RegisterSpecs: func() {
		registerCatchupSpecs()
		registerLastVoterSpecs()
		registerPersistenceSpecs()
		registerPromotionSpecs()
		registerRemovalSpecs()
		registerRemovalUnderLoadSpecs()
		registerResponseSpecs()
		registerSafetySpecs()
		registerScalingSpecs()
		registerServingSpecs()
		registerVotingSpecs()
	},
}
