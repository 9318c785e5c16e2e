package spec

import (
	"context"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"golang.org/x/sync/errgroup"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/internal/session"
)

// StopGracefully stops a member or a sidecar with SIGTERM, and fails the spec if that fails. Where etcd has no graceful
// stop, which is on Windows, it skips the spec.
func StopGracefully(ctx context.Context, process interface{ Stop(context.Context) error }) {
	ginkgo.GinkgoHelper()
	gomega.Expect(framework.FaultGracefulStop.CheckAvailable(session.Current().Job.Runtime())).To(gomega.Succeed())
	gomega.Expect(process.Stop(ctx)).To(gomega.Succeed())
}

// StopClusterGracefully is StopGracefully for all members, which must be running: the others together, and then the
// leader. A leader that stopped earlier would wait to transfer its leadership to a member without a quorum.
func StopClusterGracefully(ctx context.Context, c *framework.Cluster) {
	ginkgo.GinkgoHelper()
	gomega.Expect(framework.FaultGracefulStop.CheckAvailable(session.Current().Job.Runtime())).To(gomega.Succeed())
	leader := Must(c.Leader(ctx))
	var stops errgroup.Group
	for _, m := range c.Members() {
		if m != leader {
			stops.Go(func() error { return m.Stop(ctx) })
		}
	}
	gomega.Expect(stops.Wait()).To(gomega.Succeed())
	StopGracefully(ctx, leader)
}
