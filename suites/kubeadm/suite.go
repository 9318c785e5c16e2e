// Package kubeadm holds the specs on etcd as kubeadm runs it.
package kubeadm

import (
	_ "embed"
	"time"

	"github.com/onsi/ginkgo/v2"

	"github.com/etcdconform/etcdconform/runner"
	"github.com/etcdconform/etcdconform/runner/spec"
)

//go:embed timings.json
var timingsJSON []byte

// Suite is the kubeadm suite.
var Suite = runner.Suite{
	Name:         "kubeadm",
	KnownDefects: knownDefects,
	Timings:      timingsJSON,
	RegisterSpecs: func() {
		// These specs have many steps, each with its own timeout. On a slow machine their sum exceeds the default.
		ginkgo.Describe("", spec.WithTimeout(5*time.Minute), func() {
			registerCertificatesSpecs()
			registerJoinSpecs()
			registerPodSpecs()
			registerResetSpecs()
			registerRollbackSpecs()
			registerUpgradeSpecs()
		})
	},
}
