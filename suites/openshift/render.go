package openshift

import (
	"context"
	"net"
	"net/netip"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework/openshift"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// newDualStackNetwork describes a machine with one usable address of each family, listed after addresses that
// BootstrapIP must reject. Nothing listens on or dials the rejected ones.
func newDualStackNetwork(serviceCIDRs ...string) *openshift.Network {
	prefix := netip.MustParsePrefix
	network := &openshift.Network{
		ClusterCIDRs: []netip.Prefix{prefix("10.128.0.0/14"), prefix("fd01::/48")},
		MachineCIDRs: []netip.Prefix{prefix("192.0.2.0/24"), prefix("127.0.0.0/24"), prefix("::/120")},
		VIPs:         []netip.Addr{netip.MustParseAddr("127.0.0.5")},
		Addresses: []openshift.Address{
			{Interface: "other", Prefix: prefix("127.1.0.1/24")},
			{Interface: "other", Prefix: prefix("::3/128")},
			{Interface: "lo", Prefix: prefix("127.0.0.5/24")},
			{Interface: "lo", Prefix: prefix("::2/120"), Deprecated: true},
			{Interface: "lo", Prefix: prefix("127.0.0.1/24")},
			{Interface: "lo", Prefix: prefix("::1/128")},
		},
		Routes: []openshift.Route{{Interface: "lo", Destination: prefix("::/120"), RouterAdvertised: true}},
	}
	for _, cidr := range serviceCIDRs {
		network.ServiceCIDRs = append(network.ServiceCIDRs, prefix(cidr))
	}
	return network
}

func registerRenderSpecs() {
	Describe("OpenShift's bootstrap member", NeedsMutualTLS, func() {
		expectBootsOn := func(ctx context.Context, network *openshift.Network, host string) {
			p := startInstallation(ctx, openshift.InstallConfig{Network: network, Hostname: "bootstrap.example", ECDSA: true}, nil)
			Expect(p.Cluster.Membership(ctx)).To(ConsistOf(And(
				HaveField("Name", openshift.BootstrapName),
				HaveField("PeerURLs", ConsistOf(HavePrefix("https://"+host+":"))),
				HaveField("ClientURLs", ConsistOf(p.Bootstrap.ClientURL())))))
			writeKey(ctx, p, "bootstrap/key")

			By("restarting it from the same Pod, with the initial corruption check")
			Expect(p.Bootstrap.Kill()).To(Succeed())
			Expect(p.Bootstrap.Start(ctx)).To(Succeed())
			expectKeys(ctx, joinNewNode(ctx, p), "bootstrap/", 1)
		}

		It("boots from its rendered Pod on IPv4, and takes a first node", ID("openshift.render.ipv4"), Smoke, func(ctx SpecContext) {
			expectBootsOn(ctx, newDualStackNetwork("172.30.0.0/16", "fd02::/112"), "127.0.0.1")
		})

		It("boots from its rendered Pod on IPv6, and takes a first node", ID("openshift.render.ipv6"), func(ctx SpecContext) {
			if listener, err := net.Listen("tcp6", "[::1]:0"); err != nil || listener.Close() != nil {
				env.Skip(env.SkipPlatform, "this machine cannot listen on IPv6 loopback")
			}
			expectBootsOn(ctx, newDualStackNetwork("fd02::/112", "172.30.0.0/16"), "[::1]")
		})

		It("opens its ports to the data signer's RSA certificates alone", ID("openshift.render.certificates"), func(ctx SpecContext) {
			p := startInstallation(ctx, openshift.InstallConfig{}, nil)
			n, scraper := p.Bootstrap, p.Certificates.MetricClient()
			writeKey(ctx, p, "key")
			expectAcceptsOnly(ctx, n.HTTPURL()+"/version", p.Certificates.Client(), scraper)
			expectAcceptsOnly(ctx, n.PeerURL()+"/version", n.PeerFiles, scraper)
			expectAcceptsOnly(ctx, n.SecureMetricsURL+"/metrics", n.PeerFiles, scraper)
		})

		It("runs at the slower timing on Azure", ID("openshift.render.slower-timing"), func(ctx SpecContext) {
			p := startInstallation(ctx, openshift.InstallConfig{Platform: openshift.Azure, ECDSA: true}, openshift.Azure.Timing())
			// etcd's minimum lease TTL is 1.5 election timeouts, which lets a client observe the timing.
			lease := RetryIdempotentCall(ctx, p.Cluster, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
				return p.Cluster.Client().Grant(ctx, 1)
			})
			granted := time.Duration(lease.TTL) * time.Second
			Expect(granted).To(Equal(4*time.Second), "the shortest lease at an election timeout of 2.5 s")
		})

		It("takes as many learners as there are replicas, and no more", ID("openshift.render.learner-limit"), func(ctx SpecContext) {
			if !env.AcceptsSettings(env.BinaryUnderTest(), settings.Values{"experimental-max-learners": "3"}) {
				env.RequireSettings(settings.Values{"max-learners": "3"})
			}
			p := startBootstrapMember(ctx, openshift.Topology{Replicas: 3})
			for range 3 {
				startLearner(ctx, p)
			}
			fourth := &pb.MemberAddRequest{PeerURLs: []string{Must(p.CreateNode(ctx)).PeerURL()}, IsLearner: true}
			addFourth := func(ctx context.Context) error {
				return GetError(pb.NewClusterClient(p.Bootstrap.Conn()).MemberAdd(ctx, fourth))
			}
			Expect(RetryOnTransientError(ctx, p.Cluster, addFourth)).To(FailWith(rpctypes.ErrTooManyLearners))
			Expect(p.Cluster.Membership(ctx)).To(HaveMembers(1, 3))
		})
	})
}
