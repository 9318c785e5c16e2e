package settings

import (
	"crypto/tls"
	"io"
	"net"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerWarningSpecs() {
	Describe("A member", func() {
		It("warns of a failed TLS handshake with the caller's address, but not of a TCP probe", ID("settings.warnings.handshakes"), NeedsMutualTLS, func(ctx SpecContext) {
			s := listListeningServers(ctx, []source{fromFlags}, "log-level", "peer-skip-client-san-verification")[0]
			misnamed := s.issueMisnamedPeerCertificate().TLS()
			s.start(ctx, nil)
			for l, certificate := range map[listener]tls.Certificate{s.listeners[0]: {}, s.selectListeners(peerAPI)[0]: misnamed} {
				probe := Must(l.dial(ctx))
				DeferCleanup(probe.Close)
				Expect(probe.(*net.TCPConn).CloseWrite()).To(Succeed())
				_, _ = io.Copy(io.Discard, probe) // The member closes or resets the connection.

				config, socket := l.cloneTLSConfig(), Must(l.dial(ctx))
				DeferCleanup(socket.Close)
				pki.SetClientCertificate(config, certificate)
				_ = tls.Client(socket, config).HandshakeContext(ctx) // In TLS 1.3, the refusal comes after the handshake.
				listWarnings := func(conn net.Conn) []string { return s.listWarnings(`"` + conn.LocalAddr().String() + `"`) }
				Eventually(ctx, listWarnings).WithArguments(socket).ShouldNot(BeEmpty(), "the warnings about a refused caller of %s", l)
				if l.serves(peerAPI) {
					Expect(listWarnings(socket)).To(ContainElement(ContainSubstring(`"`+pki.Request{}.WithWrongName().Hosts[0]+`"`)), "the address of the certificate in the warnings about a caller of %s", l)
				}
				if s.Version().Has(fixtures.QuietTCPProbes) {
					Expect(listWarnings(probe)).To(BeEmpty(), "the warnings about a caller of %s that sent nothing", l)
				}
			}
		})

		It("warns of a deprecated setting only if a flag, a variable or a file gives it", ID("settings.warnings.deprecated"), func(ctx SpecContext) {
			const setting = "max-snapshots"
			env.SkipUnlessSupported(fixtures.DeprecatedSnapshotLimit)
			s := newServer(ctx, fromFlags, "log-level", setting)
			if s.Version().Has(fixtures.RaftSnapshotsInWALOnly) {
				env.Skip(env.SkipVersion, "this minor has "+fixtures.RaftSnapshotsInWALOnly.Name)
			}
			s.start(ctx, nil)
			Expect(s.Kill()).To(Succeed())
			Expect(s.listWarnings("--"+setting)).To(BeEmpty(), "the warnings of %s", s)
			for _, s.source = range allSources {
				s.start(ctx, settings.Values{setting: "5"})
				Expect(s.Kill()).To(Succeed())
				Expect(s.listWarnings("--"+setting)).To(ContainElement(ContainSubstring("deprecated")), "the warnings of %s", s)
			}
		})
	})
}

// listWarnings returns the entries of the level warn since the latest start that contain text.
func (s *server) listWarnings(text string) []string {
	return slices.DeleteFunc(slices.Collect(strings.Lines(s.getLatestOutput())), func(line string) bool {
		return !strings.Contains(line, `"level":"warn"`) || !strings.Contains(line, text)
	})
}
