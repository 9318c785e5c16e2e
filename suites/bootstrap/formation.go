package bootstrap

import (
	"context"
	"net"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerFormationSpecs() {
	Describe("A new cluster", func() {
		newFormationSpec := func(config framework.Config) func(SpecContext) {
			config.NaturalElection = true
			return func(ctx SpecContext) { expectConsistentCluster(ctx, env.StartCluster(ctx, config)) }
		}

		It("of one elects its member and serves", ID("bootstrap.forming.one"), newFormationSpec(framework.Config{Members: 1}))

		It("of three agrees on its identity, members and leader", ID("bootstrap.forming.three"), Smoke, newFormationSpec(framework.Config{Members: 3}))

		It("of five agrees on its identity, members and leader", ID("bootstrap.forming.five"), newFormationSpec(framework.Config{Members: 5}))

		It("forms when its URLs and certificates carry a DNS name", ID("bootstrap.forming.dns-name"),
			newFormationSpec(framework.Config{Members: 2, Host: "localhost"}))

		It("forms without TLS", ID("bootstrap.forming.plain"),
			newFormationSpec(framework.Config{Members: 2, Shape: settings.Shape{Client: settings.Plain, Peer: settings.Plain}}))

		It("forms with RSA keys", ID("bootstrap.forming.rsa"), NeedsMutualTLS, ReleaseOnly,
			newFormationSpec(framework.Config{Members: 2, Shape: settings.Shape{RSA: true}}))

		It("forms over IPv6", ID("bootstrap.forming.ipv6"), func(ctx SpecContext) {
			newFormationSpec(framework.Config{Members: 2, Host: requireIPv6Loopback()})(ctx)
		})

		It("takes two spellings of an IPv6 address for one address", ID("bootstrap.forming.ipv6-spellings"), func(ctx SpecContext) {
			c := env.NewCluster(ctx, framework.Config{Host: requireIPv6Loopback()})
			m := c.Member(0)
			expandedURL := strings.Replace(m.PeerURL(), "[::1]", "[0:0:0:0:0:0:0:1]", 1)
			if expandedURL == m.PeerURL() {
				env.Skip(env.SkipTarget, "peers reach each other by name here, not by an IPv6 address")
			}
			m.Settings["initial-advertise-peer-urls"] = expandedURL
			Expect(c.StartAll(ctx)).To(Succeed())
			expectData(ctx, c, writeRandomValues(ctx, c, m, "key"), m)
		})

		It("forms when all members start at the same moment", ID("bootstrap.forming.simultaneous"), ReleaseOnly, func(ctx SpecContext) {
			c := env.NewCluster(ctx, framework.Config{Members: 3, NaturalElection: true})
			for _, m := range c.Members() {
				Expect(m.Spawn(ctx)).To(Succeed())
			}
			expectConsistentCluster(ctx, c)
		})

		It("serves with a majority, and brings a late starter up to date", ID("bootstrap.forming.late-starter"), func(ctx SpecContext) {
			c := env.NewCluster(ctx, framework.Config{Members: 3, NaturalElection: true})
			Expect(c.Member(0).Launch(ctx)).To(Succeed())
			Expect(c.Member(1).Start(ctx)).To(Succeed())
			written := writeRandomValues(ctx, c, c.Member(0), "a", "b", "c")

			late := c.Member(2)
			expectUnstarted(ctx, c, late)
			Expect(late.Start(ctx)).To(Succeed())
			expectData(ctx, c, written, late)
			expectConsistentCluster(ctx, c)
		})

		It("waits for a majority, in whatever order its members start and are listed", ID("bootstrap.forming.out-of-order"), func(ctx SpecContext) {
			c := env.NewCluster(ctx, withInfoLogging(framework.Config{Members: 3, NaturalElection: true}))
			a, b, last := c.Member(0), c.Member(1), c.Member(2)
			b.Settings["initial-cluster"] = formatInitialCluster(b, last, a)
			last.Settings["initial-cluster"] = formatInitialCluster(last, b, a)

			By("starting the last member alone, until it has stood for election")
			Expect(last.Launch(ctx)).To(Succeed())
			awaitLog(ctx, c, last, "is starting a new election")
			expectNoWrite(ctx, c, last)

			By("starting the others, from last to first")
			Expect(b.Start(ctx)).To(Succeed())
			Expect(a.Start(ctx)).To(Succeed())
			expectConsistentCluster(ctx, c)
		})

		It("gets other ids from another token, and the same ids from the same", ID("bootstrap.forming.token-sets-identity"), ReleaseOnly, func(ctx SpecContext) {
			c := env.NewCluster(ctx, framework.Config{})
			m := c.Member(0)
			bootstrapWithToken := func(token string) clusterIdentity {
				Expect(m.Wipe()).To(Succeed())
				m.Settings["initial-cluster-token"] = token
				Expect(m.Start(ctx)).To(Succeed())
				return expectConsistentCluster(ctx, c)
			}
			first, other := bootstrapWithToken("first"), bootstrapWithToken("other")
			Expect(other.Cluster).NotTo(Equal(first.Cluster), "two tokens gave one cluster id")
			Expect(other.Members).NotTo(Equal(first.Members), "two tokens gave one member id")
			Expect(bootstrapWithToken("first")).To(Equal(first), "one token gave two identities")
		})

		It("forms with peer certificates that its members make for themselves", ID("bootstrap.forming.peer-auto-tls"), ReleaseOnly, NeedsMutualTLS, func(ctx SpecContext) {
			c := env.NewCluster(ctx, withOwnTLSPolicy(framework.Config{Members: 2, Settings: settings.Values{"peer-auto-tls": "true"}}))
			for _, m := range c.Members() {
				for _, name := range []string{"peer-cert-file", "peer-key-file", "peer-trusted-ca-file", "peer-client-cert-auth"} {
					m.Settings[name] = framework.Omit
				}
				// Launch would probe the peer port, whose self-signed certificate cannot be verified.
				Expect(m.Spawn(ctx)).To(Succeed())
			}
			expectConsistentCluster(ctx, c)
		})
	})
}

func requireIPv6Loopback() string {
	listener, err := net.Listen("tcp6", "[::1]:0")
	if err != nil {
		env.Skip(env.SkipPlatform, "this machine has no IPv6 loopback: "+err.Error())
	}
	listener.Close()
	return "::1"
}

// expectUnstarted checks that the first member lists m, an initial member, without client URLs.
func expectUnstarted(ctx context.Context, c *framework.Cluster, m *framework.Member) {
	GinkgoHelper()
	list := RetryIdempotentCall(ctx, c, c.Member(0).Membership)
	Expect(list).To(HaveVoters(len(c.Members())))
	Expect(list).To(ContainElement(And(HaveField("PeerURLs", ConsistOf(m.PeerURL())), HaveField("ClientURLs", BeEmpty()))),
		"%s should be listed as not started", m)
}
