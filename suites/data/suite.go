// Package data holds the specs on keys, transactions, leases and limits.
package data

import (
	_ "embed"

	"github.com/etcdconform/etcdconform/runner"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the data suite.
var Suite = runner.Suite{
	Name:         "data",
	KnownDefects: knownDefects,
	Timings:      timingsJSON,
	RegisterSpecs: func() {
		registerCancellationSpecs()
		registerCompactionSpecs()
		registerDuplicateKeySpecs()
		registerGatewaySpecs()
		registerHashSpecs()
		registerHeaderSpecs()
		registerInterruptedCompactionSpecs()
		registerKeysSpecs()
		registerLeaseExpirySpecs()
		registerLeaseMemberSpecs()
		registerLeasesSpecs()
		registerLimitsSpecs()
		registerLocksSpecs()
		registerQuorumSpecs()
		registerRandomSpecs()
		registerRangeStreamSpecs()
		registerRangesSpecs()
		registerSizeSpecs()
		registerTransactionsSpecs()
		registerValidationSpecs()
	},
}
