// Package bootstrap holds the specs on how clusters form, stop, report their state and protect their ports.
package bootstrap

import (
	_ "embed"

	"github.com/etcdconform/etcdconform/runner"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the bootstrap suite.
var Suite = runner.Suite{
	Name:         "bootstrap",
	KnownDefects: knownDefects,
	Timings:      timingsJSON,
	RegisterSpecs: func() {
		registerArtifactSpecs()
		registerBackgroundSpecs()
		registerCertificateSpecs()
		registerClusterVersionSpecs()
		registerCounterSpecs()
		registerElectionSpecs()
		registerFormationSpecs()
		registerHandlerSpecs()
		registerHandoverSpecs()
		registerHealthSpecs()
		registerHTTPResponseSpecs()
		registerInterruptSpecs()
		registerJoiningSpecs()
		registerLeadershipSpecs()
		registerPeerCertificateSpecs()
		registerPeerConnectionSpecs()
		registerPeerServerSpecs()
		registerRestartSpecs()
		registerRoleSpecs()
		registerRotationSpecs()
		registerSettingsSpecs()
		registerShutdownSpecs()
		registerStalledClientSpecs()
		registerStreamSpecs()
		registerSystemdSpecs()
		registerTLSPolicySpecs()
		registerUnregisteredMemberSpecs()
	},
}
