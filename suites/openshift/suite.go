// Package openshift holds the specs on etcd as OpenShift runs it.
package openshift

import (
	_ "embed"

	"github.com/etcdconform/etcdconform/runner"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the openshift suite.
var Suite = runner.Suite{
	Name:    "openshift",
	Timings: timingsJSON,
	RegisterSpecs: func() {
		registerDiscoverySpecs()
		registerMaintenanceSpecs()
		registerRenderSpecs()
		registerRestoreSpecs()
		registerScalingSpecs()
		registerSidecarsSpecs()
		registerTeardownSpecs()
	},
}
