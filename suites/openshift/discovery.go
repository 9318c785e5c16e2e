package openshift

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework/openshift"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// stubSleep makes the operator's sleeps return immediately, and counts them. The third calls onThirdSleep, if that is
// not nil.
func stubSleep(p *openshift.ControlPlane, onThirdSleep func() error) (sleeps *int) {
	sleeps = new(int)
	p.Sleep = func(ctx context.Context, _ time.Duration) error {
		if *sleeps++; *sleeps == 3 && onThirdSleep != nil {
			return onThirdSleep()
		}
		return context.Cause(ctx)
	}
	return sleeps
}

func expectArchived(n *openshift.Node) {
	GinkgoHelper()
	Expect(n.HasData()).To(BeFalse(), "the old data of %s is still in place", n)
	Expect(filepath.Glob(filepath.Join(n.DataDir, "member-removed-archive-*", "snap", "db"))).To(HaveLen(1), "the archived databases of %s", n)
}

func registerDiscoverySpecs() {
	Describe("A node under OpenShift's initial-cluster discovery", NeedsMutualTLS, func() {
		It("starts from its data, and only then, when no member answers", ID("openshift.discovery.unreachable"), func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 2)
			writeKey(ctx, p, "key")
			newNode := Must(p.CreateNode(ctx))
			Expect(p.Cluster.KillAll()).To(Succeed())
			Expect(p.LaunchEtcd(ctx, newNode)).To(MatchError(openshift.ErrUnreachable))

			By("starting both members with no initial cluster")
			Expect(p.Discover(ctx, p.Nodes[1])).To(BeEmpty())
			Expect(p.LaunchEtcd(ctx, p.Nodes[0])).To(Succeed())
			Expect(p.Nodes[1].Start(ctx)).To(Succeed())
			expectKeys(ctx, p.Nodes[1], "key", 1)
			Expect(p.Cluster.Membership(ctx)).To(HaveVoters(2))
		})

		It("waits to be added, and then joins the started members", ID("openshift.discovery.new-member"), Smoke, func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 1)
			writeKey(ctx, p, "key")
			first, n := p.Nodes[0], Must(p.CreateNode(ctx))
			sleeps := stubSleep(p, nil)
			Expect(p.LaunchEtcd(ctx, n)).To(MatchError(openshift.ErrNotAdded))
			Expect(*sleeps).To(Equal(openshift.DiscoveryAttempts), "the member lists that %s answered", first)

			By("having no record of a cluster id")
			Expect(os.Remove(n.RevisionFile())).To(Succeed())
			Expect(p.LaunchEtcd(ctx, n)).To(MatchError(openshift.ErrNoClusterID))
			Expect(p.RecordRevision(ctx, n)).To(Succeed())

			By("being added while it waits")
			stubSleep(p, func() error { return GetError(p.AddLearner(ctx)) })
			Expect(p.Discover(ctx, n)).To(Equal("master-0=" + first.PeerURL() + ",master-1=" + n.PeerURL()))
			Expect(n.Start(ctx)).To(Succeed())
			expectKeys(ctx, n, "key", 1)
		})

		It("rejoins from its data, but not once that is lost", ID("openshift.discovery.started-member"), func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 1)
			n := startLearner(ctx, p)
			Expect(n.Kill()).To(Succeed())
			writeKey(ctx, p, "key")
			Expect(p.Discover(ctx, n)).To(BeEmpty())
			Expect(n.Start(ctx)).To(Succeed())
			expectKeys(ctx, n, "key", 1)

			By("losing its disk")
			Expect(n.Wipe()).To(Succeed())
			Expect(p.RecordRevision(ctx, n)).To(Succeed())
			Expect(p.LaunchEtcd(ctx, n)).To(MatchError(openshift.ErrDataLost))
		})

		It("keeps its data when removed, and archives it when added anew", ID("openshift.discovery.removed-member"), func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 1)
			n := startLearner(ctx, p)
			Expect(p.Cluster.Remove(ctx, n.Member)).To(Succeed())
			writeKey(ctx, p, "key")
			stubSleep(p, nil)

			By("telling the cluster by the WAL alone")
			Expect(os.Remove(n.RevisionFile())).To(Succeed())
			Expect(p.LaunchEtcd(ctx, n)).To(MatchError(openshift.ErrNotAdded))
			Expect(n.HasData()).To(BeTrue(), "%s lost its data", n)

			By("adding it again")
			Expect(p.AddLearner(ctx)).To(selectNode(n))
			Expect(p.LaunchEtcd(ctx, n)).To(MatchError(openshift.ErrStaleData))
			expectArchived(n)
			Expect(p.RecordRevision(ctx, n)).To(Succeed())
			Expect(p.StartEtcd(ctx, n)).To(Succeed())
			expectKeys(ctx, n, "key", 1)
		})

		It("archives another cluster's data, and founds no cluster of its own", ID("openshift.discovery.other-cluster"), func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 1)
			writeKey(ctx, p, "old/key")
			first, n := p.Nodes[0], startLearner(ctx, p)
			expectKeys(ctx, n, "old/", 1)

			By("founding another cluster at the same address")
			Expect(p.Cluster.ReduceTo(first.Member)).To(Succeed())
			Expect(first.Wipe()).To(Succeed())
			first.Settings["initial-cluster-token"] = "another"
			Expect(p.Cluster.StartAll(ctx)).To(Succeed())
			writeKey(ctx, p, "new/key")

			Expect(p.Discover(ctx, n)).To(BeEmpty())
			expectArchived(n)
			Expect(GetError(n.StartRefused(ctx))).To(Succeed())
			Expect(p.Join(ctx, n)).To(Succeed())
			expectKeys(ctx, n, "new/", 1)
			expectKeys(ctx, n, "old/", 0)
		})

		It("starts as soon as its client, peer and metrics ports are released", ID("openshift.discovery.port-release"), func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 1)
			n := startLearner(ctx, p)
			startsAfter := func(release func() error) {
				sleeps := stubSleep(p, release)
				Expect(p.StartEtcd(ctx, n)).To(Succeed())
				Expect(*sleeps).To(BeNumerically(">=", 3), "the waits of %s", n)
			}
			By("waiting for the etcd of the last revision")
			startsAfter(func() error { return n.Stop(ctx) })
			for _, url := range []string{n.ClientURL(), n.PeerURL(), n.SecureMetricsURL} {
				By("waiting for another holder of " + url)
				Expect(n.Kill()).To(Succeed())
				holder := Must(net.Listen("tcp", strings.TrimPrefix(url, "https://")))
				startsAfter(holder.Close)
			}
			writeKey(ctx, p, "key")
			expectKeys(ctx, n, "key", 1)
		})
	})
}
