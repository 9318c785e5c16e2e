// Package suites lists the built-in suites. Each is a package below this one.
package suites

import (
	"github.com/etcdconform/etcdconform/runner"
	"github.com/etcdconform/etcdconform/suites/auth"
	"github.com/etcdconform/etcdconform/suites/bootstrap"
	"github.com/etcdconform/etcdconform/suites/chaos"
	"github.com/etcdconform/etcdconform/suites/data"
	"github.com/etcdconform/etcdconform/suites/durability"
	"github.com/etcdconform/etcdconform/suites/kubeadm"
	"github.com/etcdconform/etcdconform/suites/kubernetes"
	"github.com/etcdconform/etcdconform/suites/learner"
	"github.com/etcdconform/etcdconform/suites/openshift"
	"github.com/etcdconform/etcdconform/suites/proxy"
	"github.com/etcdconform/etcdconform/suites/recovery"
	"github.com/etcdconform/etcdconform/suites/resources"
	"github.com/etcdconform/etcdconform/suites/settings"
	"github.com/etcdconform/etcdconform/suites/tools"
	"github.com/etcdconform/etcdconform/suites/upgrade"
	"github.com/etcdconform/etcdconform/suites/watch"
)

// ListBuiltin returns the suites of the etcdconform program, for runner.RunMain.
func ListBuiltin() []runner.Suite {
	return []runner.Suite{
		bootstrap.Suite,
		learner.Suite,
		upgrade.Suite,
		watch.Suite,
		data.Suite,
		recovery.Suite,
		durability.Suite,
		auth.Suite,
		chaos.Suite,
		kubernetes.Suite,
		kubeadm.Suite,
		openshift.Suite,
		resources.Suite,
		settings.Suite,
		proxy.Suite,
		tools.Suite,
	}
}
