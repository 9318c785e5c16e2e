// Package auth holds the specs on users, roles and permissions.
package auth

import (
	_ "embed"

	"github.com/etcdconform/etcdconform/runner"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the auth suite.
var Suite = runner.Suite{
	Name:         "auth",
	KnownDefects: knownDefects,
	Timings:      timingsJSON,
	RegisterSpecs: func() {
		registerAdministrationSpecs()
		registerGatewaySpecs()
		registerGrantSpecs()
		registerJWTSpecs()
		registerPersistenceSpecs()
		registerLeaseSpecs()
		registerLoginSpecs()
		registerManagementSpecs()
		registerPermissionSpecs()
		registerPromotionSpecs()
		registerResponseSpecs()
		registerTokenProviderSpecs()
		registerTokenSpecs()
		registerUserRecordSpecs()
	},
}
