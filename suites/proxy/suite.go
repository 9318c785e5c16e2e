// Package proxy holds the specs on `etcd grpc-proxy` and `etcd gateway`, and runs other suites' client-side specs
// through both.
package proxy

import (
	_ "embed"

	"github.com/etcdconform/etcdconform/runner"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the proxy suite.
var Suite = runner.Suite{
	Name:         "proxy",
	KnownDefects: knownDefects,
	Timings:      timingsJSON,
	Reruns:       listReruns(),
	RegisterSpecs: func() {
		registerAuthSpecs()
		registerCacheSpecs()
		registerConnectionSpecs()
		registerForwardingSpecs()
		registerGatewaySpecs()
		registerHTTPSpecs()
		registerLeaseSpecs()
		registerLifecycleSpecs()
		registerMemberSpecs()
		registerMergingSpecs()
		registerOptionSpecs()
		registerResourceSpecs()
		registerServerStreamSpecs()
		registerTLSSpecs()
		registerWatchSpecs()
	},
}
