package bootstrap

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerRotationSpecs() {
	Describe("A cluster under traffic", NeedsMutualTLS, func() {
		It("takes up new certificates without a restart, and loses nothing", ID("bootstrap.rotation.leaves"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 3})
			traffic := StartTraffic(c, WithWriters(2), WithRate(40))
			Expect(traffic.Flows(ctx)).To(Succeed())
			renewLeafCertificates(ctx, c, traffic)

			By("restarting a follower, whose links must be made anew")
			follower := Must(c.Followers(ctx))[0]
			Expect(follower.Kill()).To(Succeed())
			Expect(follower.Start(ctx)).To(Succeed())
			Expect(traffic.Flows(ctx)).To(Succeed())
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		It("moves to new authorities, loses nothing, and then refuses the old ones", ID("bootstrap.rotation.authority"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, withInfoLogging(framework.Config{Members: 3}))
			oldPorts := listAllPorts(c, c.Member(0))
			clientCA, peerCA := Must(pki.NewAuthority(pki.Request{CommonName: "next-ca"})), Must(pki.NewAuthority(pki.Request{CommonName: "next-peer-ca"}))
			clientBundle, peerBundle := c.Member(0).ServerFiles.CA, c.Member(0).PeerFiles.CA
			// The harness's connections keep their initial certificates, so each stage has traffic of its own.
			rollUnderTraffic := func(prefix string) *Traffic {
				Expect(c.Reconnect()).To(Succeed())
				traffic := StartTraffic(c, WithWriters(2), WithRate(40), UnderPrefix(prefix))
				Expect(traffic.Flows(ctx)).To(Succeed())
				Expect(c.Roll(ctx, env.BinaryUnderTest(), framework.Quickly(), framework.AfterStep(func(ctx context.Context, _ *framework.Member) error {
					return traffic.Flows(ctx)
				}))).To(Succeed())
				return traffic
			}

			By("trusting the old and the new authorities")
			Expect(pki.WriteBundle(clientBundle, c.PKI.ClientCA, clientCA)).To(Succeed())
			Expect(pki.WriteBundle(peerBundle, c.PKI.PeerCA, peerCA)).To(Succeed())
			traffic := rollUnderTraffic("/both/")
			c.PKI.ClientCA, c.PKI.PeerCA = clientCA, peerCA
			renewLeafCertificates(ctx, c, traffic)
			for _, old := range oldPorts {
				old.expectServes(ctx, "a caller of the old authority, which it still trusts", old.newValidTLS())
			}
			Expect(traffic.Verify(ctx)).To(Succeed())
			written := writeRandomValues(ctx, c, c.Member(0), "between")

			By("trusting only the new ones")
			Expect(Must(clientCA.Issue(c.PKI.ClientRequest(pki.RootUser))).Write(c.ClientFiles())).To(Succeed())
			Expect(pki.WriteBundle(clientBundle, clientCA)).To(Succeed())
			Expect(pki.WriteBundle(peerBundle, peerCA)).To(Succeed())
			Expect(rollUnderTraffic("/new/").Verify(ctx)).To(Succeed())
			expectData(ctx, c, written, c.Members()...)
			for i, p := range listAllPorts(c, c.Member(0)) {
				p.expectRefuses(ctx, "a caller of the old authority", oldPorts[i].newValidTLS(), unknownAuthority)
			}
		})
	})
}

// renewLeafCertificates replaces each member's certificates on disk, and checks that its ports present the new ones
// immediately.
func renewLeafCertificates(ctx context.Context, c *framework.Cluster, traffic *Traffic) {
	GinkgoHelper()
	for _, m := range c.Members() {
		By("replacing the certificates of " + m.String())
		Expect(m.RenewCertificates()).To(Succeed())
		for _, p := range listAllPorts(c, m) {
			conn := Must(p.dialTLS(ctx, p.newValidTLS()))
			conn.Close()
			presented, renewed := conn.ConnectionState().PeerCertificates[0], Must(p.files.LoadCertificate()).Leaf
			Expect(presented.SerialNumber.Text(16)).To(Equal(renewed.SerialNumber.Text(16)), "%s does not show its new certificate", p)
		}
		Expect(traffic.Flows(ctx)).To(Succeed())
	}
}
