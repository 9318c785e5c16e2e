// Package tools holds the specs on etcdctl and etcdutl. Each compares a command's output and effect with the API.
package tools

import (
	_ "embed"

	. "github.com/onsi/ginkgo/v2"

	"github.com/etcdconform/etcdconform/runner"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the tools suite.
var Suite = runner.Suite{
	Name:         "tools",
	KnownDefects: knownDefects,
	Timings:      timingsJSON,
	RegisterSpecs: func() {
		Describe("etcdctl", Uses(env.RoleEtcdctl), func() {
			registerAuthSpecs()
			registerConcurrencySpecs()
			registerGlobalSpecs()
			registerKeySpecs()
			registerLeaseSpecs()
			registerMaintenanceSpecs()
			registerMemberSpecs()
			registerMirrorSpecs()
			registerTransactionSpecs()
			registerWatchSpecs()
		})
		Describe("etcdutl", Uses(env.RoleEtcdutl), func() {
			registerDataDirectorySpecs()
			registerSnapshotSpecs()
		})
	},
}
