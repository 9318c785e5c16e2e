// Package runner is the engine of etcdconform. RunMain turns suites into a program with every command, flag and
// report of etcdconform, and RunSuite runs them under go test or the Ginkgo CLI. It imports no suite: package suites
// lists the built-in ones, and packages env and spec hold what a spec's author uses.
package runner

import (
	"context"
	"os"

	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/container"
	_ "github.com/etcdconform/etcdconform/framework/embedded" // The default subject.
	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/cli"
	"github.com/etcdconform/etcdconform/runner/internal/rerun"
	"github.com/etcdconform/etcdconform/runner/internal/session"
	"github.com/etcdconform/etcdconform/runner/internal/specprocess"
)

// Suite is a named set of Ginkgo specs.
type Suite struct {
	// Name is the value for --suite, and the first component of each spec's id. It consists of lower-case letters,
	// digits and hyphens.
	Name string
	// RegisterSpecs declares the specs with Ginkgo's Describe and It. Each spec needs a spec.ID. It is called in the
	// main process and again in the process of each spec, so it must be quick and declare the same specs each time.
	RegisterSpecs func()
	// KnownDefects are the defects of etcd that the specs can meet. The default is none.
	KnownDefects []defects.Known
	// Timings is a JSON object that gives the expected cost of each spec, as in
	// {"acme.size.three": {"seconds": 0.3, "cpuSeconds": 0.25}}. It orders and shards the work, and never decides
	// a result. The default for a spec is 2 s, with 0.6 s of CPU time.
	Timings []byte
	// Reruns add the client-side specs of other suites, each run through a proxy. RerunThrough returns an entry.
	// The default is none.
	Reruns []Rerun
}

// Proxy describes a program that stands between clients and a cluster, such as etcd's grpc-proxy.
type Proxy struct {
	// Name is the second component of each rerun's id, as in "proxy.NAME.data.key.metadata". It consists of lower-case
	// letters, digits and hyphens.
	Name string
	// Text precedes each spec's guarantee, as in "Through the gateway:". The default is none.
	Text string
	// Start runs the proxy in front of a spec's cluster, until that closes. It returns the URL to which clients connect
	// with the cluster's ClientFiles, and options for each of their connections.
	Start func(context.Context, *framework.Cluster) (endpoint string, options []grpc.DialOption)
	// DefaultSpecs and ExcludedSpecs are patterns for original ids, in the syntax of path.Match. A rerun is in the
	// default profile if it matches DefaultSpecs, and otherwise only in the release profile. A spec that matches
	// ExcludedSpecs is not rerun.
	DefaultSpecs, ExcludedSpecs []string
}

// Rerun is an entry of Suite.Reruns.
type Rerun = catalog.Rerun

// RerunThrough returns the suite's spec.ClientSide and spec.Disposable specs, with proxy in front of their clusters.
// env.Connect gives them the proxy as it would give them the store of --endpoints. They keep their known defects, and
// gain those of the suite that lists the Rerun.
func (s Suite) RerunThrough(proxy Proxy) Rerun {
	return Rerun{Source: catalog.Suite(s), Proxy: rerun.Proxy(proxy)}
}

// RunMain runs the etcdconform command line on the suites, and exits. Call it first in main: the program starts
// itself again for each spec.
func RunMain(suites ...Suite) {
	os.Exit(cli.Main(initializeProcess(suites)))
}

// initializeProcess does not return in the process of a spec.
func initializeProcess(suites []Suite) []catalog.Suite {
	container.DisableLogging()
	converted, served := make([]catalog.Suite, len(suites)), make([]catalog.Suite, len(suites))
	for i, suite := range suites {
		converted[i] = catalog.Suite(suite)
		served[i] = catalog.Suite{Name: suite.Name, RegisterSpecs: func() { converted[i].RegisterSpec(session.Current().Labels) }}
	}
	specprocess.Serve(served)
	return converted
}
