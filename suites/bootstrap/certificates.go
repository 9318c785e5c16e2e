package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerCertificateSpecs() {
	Describe("A member with mutual TLS", NeedsMutualTLS, func() {
		newPerPortSpec := func(check func(context.Context, port)) func(SpecContext) {
			return func(ctx SpecContext) {
				c := env.StartCluster(ctx, withInfoLogging(framework.Config{}))
				for _, p := range listAllPorts(c, c.Member(0)) {
					check(ctx, p)
				}
			}
		}

		It("refuses clients and peers that show no certificate", ID("bootstrap.tls.no-certificate"), Smoke, newPerPortSpec(func(ctx context.Context, p port) {
			p.expectRefuses(ctx, "a caller without a certificate", p.newAnonymousTLS(), noCertificate)
		}))

		It("refuses clients and peers of another authority", ID("bootstrap.tls.foreign"), newPerPortSpec(func(ctx context.Context, p port) {
			p.expectRefuses(ctx, "a caller of another authority", p.newTLSWithCertificate(p.issueUntrustedCertificate()), unknownAuthority)
		}))

		It("refuses certificates that have expired or are not yet valid", ID("bootstrap.tls.expired"), newPerPortSpec(func(ctx context.Context, p port) {
			p.expectRefuses(ctx, "a caller with an expired certificate", p.newTLSWithCertificate(p.issueCertificate(p.validRequest.Expired())), outsideValidity)
			futureRequest := p.validRequest
			futureRequest.NotBefore = time.Now().Add(time.Hour)
			p.expectRefuses(ctx, "a caller whose certificate is not yet valid", p.newTLSWithCertificate(p.issueCertificate(futureRequest)), outsideValidity)
		}))

		It("refuses callers whose certificate is only for servers", ID("bootstrap.tls.wrong-usage"), newPerPortSpec(func(ctx context.Context, p port) {
			request := p.validRequest
			request.Usage = pki.ServerOnly
			p.expectRefuses(ctx, "a caller with a certificate only for servers", p.newTLSWithCertificate(p.issueCertificate(request)), wrongUsage)
		}))

		It("refuses callers that do not speak TLS", ID("bootstrap.tls.plain-text"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, withInfoLogging(framework.Config{}))
			for _, p := range []port{newHTTPPort(c, c.Member(0)), newPeerPort(c, c.Member(0))} {
				p.expectRefuses(ctx, "a caller without TLS", nil, "first record does not look like a TLS handshake")
			}
		})

		It("refuses a peer whose certificate names another address", ID("bootstrap.tls.wrong-name"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, withOwnTLSPolicy(framework.Config{}))
			p := newPeerPort(c, c.Member(0))
			p.expectRefuses(ctx, "a peer with a certificate for another address", p.newTLSWithCertificate(p.issueCertificate(p.validRequest.WithWrongName())), wrongAddress)
		})

		It("told to skip the check of a peer's address still checks its authority", ID("bootstrap.tls.skip-name-check"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, withOwnTLSPolicy(framework.Config{Settings: settings.Values{"peer-skip-client-san-verification": "true"}}))
			p := newPeerPort(c, c.Member(0))
			p.expectServes(ctx, "a peer with a certificate for another address", p.newTLSWithCertificate(p.issueCertificate(p.validRequest.WithWrongName())))
			p.expectRefuses(ctx, "a peer of another authority", p.newTLSWithCertificate(p.issueUntrustedCertificate()), unknownAuthority)
		})

		It("trusts on each port only the authority of that port", ID("bootstrap.tls.separate-authorities"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, withInfoLogging(framework.Config{Members: 2, Shape: settings.Shape{SeparateAuthorities: true}}))
			for _, p := range listAllPorts(c, c.Member(0)) {
				otherAuthority := c.PKI.PeerCA
				if p.authority == otherAuthority {
					otherAuthority = c.PKI.ClientCA
				}
				p.expectRefuses(ctx, "a caller of the other port's authority", p.newTLSWithCertificate(Must(otherAuthority.Issue(p.validRequest))), unknownAuthority)
			}
		})

		expectRevokedRefused := func(ctx context.Context, shape settings.Shape) {
			c := env.NewCluster(ctx, withInfoLogging(framework.Config{Shape: shape}))
			m := c.Member(0)
			client, peer := newGRPCPort(c, m), newPeerPort(c, m)
			clientPair, peerPair := client.issueCertificate(client.validRequest), peer.issueCertificate(peer.validRequest)
			client.revokeCertificate("client-crl-file", clientPair)
			peer.revokeCertificate("peer-crl-file", peerPair)
			Expect(c.StartAll(ctx)).To(Succeed())

			for _, p := range listClientPorts(c, m) {
				p.expectRefuses(ctx, "a client with a revoked certificate", p.newTLSWithCertificate(clientPair), revoked)
			}
			peer.expectRefuses(ctx, "a peer with a revoked certificate", peer.newTLSWithCertificate(peerPair), revoked)
		}

		It("refuses revoked certificates", ID("bootstrap.tls.revoked"), func(ctx SpecContext) { expectRevokedRefused(ctx, settings.Shape{}) })

		It("refuses revoked certificates when HTTP has a listener of its own", ID("bootstrap.tls.revoked-split-listeners"), func(ctx SpecContext) {
			requireHTTPListener()
			expectRevokedRefused(ctx, settings.Shape{HTTPListener: true})
		})

		It("drops a caller that never finishes its handshake", ID("bootstrap.tls.stalled-handshake"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			// A gRPC-only listener has a handshake timeout of two minutes, so it is not tested.
			ports := []port{newHTTPPort(c, c.Member(0)), newPeerPort(c, c.Member(0))}
			var stalled []net.Conn
			for _, p := range ports {
				conn := Must((&net.Dialer{}).DialContext(ctx, "tcp", p.address()))
				context.AfterFunc(ctx, func() { conn.Close() })
				Expect(conn.SetDeadline(time.Now().Add(c.Config().Patience()))).To(Succeed())
				const startOfClientHello = "\x16\x03\x01\x01\x00\x01"
				Must(io.WriteString(conn, startOfClientHello))
				stalled = append(stalled, conn)
				p.expectServes(ctx, "a good caller beside a stalled one", p.newValidTLS())
			}
			for i, conn := range stalled {
				if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) || ctx.Err() != nil {
					Fail(fmt.Sprintf("%s still holds a stalled handshake after %s", ports[i], c.Config().Patience()))
				}
				ports[i].expectServes(ctx, "a good certificate", ports[i].newValidTLS())
			}
		})
	})

	Describe("A member", NeedsMutualTLS, func() {
		It("with a server certificate alone serves clients that show none", ID("bootstrap.tls.server-only"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, withOwnTLSPolicy(framework.Config{Shape: settings.Shape{Client: settings.ServerTLS}}))
			for _, p := range listClientPorts(c, c.Member(0)) {
				p.expectServes(ctx, "a client without a certificate", p.newAnonymousTLS())
			}
			p := newPeerPort(c, c.Member(0))
			p.expectRefuses(ctx, "a peer without a certificate", p.newAnonymousTLS(), noCertificate)
		})

		It("demands certificates as soon as it is given an authority to trust", ID("bootstrap.tls.authority-implies-check"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, withInfoLogging(framework.Config{Settings: settings.Values{"client-cert-auth": "false", "peer-client-cert-auth": "false"}}))
			for _, p := range listAllPorts(c, c.Member(0)) {
				p.expectRefuses(ctx, "a caller without a certificate", p.newAnonymousTLS(), noCertificate)
			}
		})
	})
}

// revokeCertificate writes a revocation list with pair, and sets it as `setting` for the next start of the port's
// member.
func (p port) revokeCertificate(setting string, pair pki.Pair) {
	GinkgoHelper()
	path := filepath.Join(p.cluster.Dir(), setting)
	Expect(p.authority.Revoke(path, pair)).To(Succeed())
	p.member.Settings[setting] = path
}
