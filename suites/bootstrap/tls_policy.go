package bootstrap

import (
	"crypto/tls"
	"fmt"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// secondAllowedAddress is used in place of a second host name, for which etcd might query DNS.
const secondAllowedAddress = "127.255.255.253"

func registerTLSPolicySpecs() {
	Describe("A member with mutual TLS", NeedsMutualTLS, func() {
		It("lets in only peers with the allowed common name", ID("bootstrap.tls.allowed-common-name"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, withOwnTLSPolicy(framework.Config{Members: 2, Settings: settings.Values{"peer-cert-allowed-cn": "peer"}}))
			p := newPeerPort(c, c.Member(0))
			for _, name := range []string{"stranger", "peer2", "pee", "PEER", ""} {
				p.expectRefuses(ctx, fmt.Sprintf("a peer with the common name %q", name), p.newTLSWithCommonName(name), nameNotAllowed)
			}
			for _, p := range listClientPorts(c, c.Member(0)) {
				p.expectServes(ctx, "a client, to which the peers' name does not apply", p.newTLSWithCommonName("stranger"))
			}
		})

		It("lets in only clients and peers with the allowed host name", ID("bootstrap.tls.allowed-host-name"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, withOwnTLSPolicy(framework.Config{Members: 2, Settings: settings.Values{
				"client-cert-allowed-hostname": "localhost", "peer-cert-allowed-hostname": "localhost",
			}}))
			for _, p := range listAllPorts(c, c.Member(0)) {
				p.validRequest.CommonName = "localhost" // It must not count as a host name.
				p.expectRefuses(ctx, "a caller without the allowed host name", p.newTLSWithHosts(), nameNotAllowed)
			}
		})

		newAllowedListSpec := func(style framework.Style) func(SpecContext) {
			return func(ctx SpecContext) {
				// Late patch releases of 3.5 accept lists too, but no flag distinguishes them from earlier ones.
				env.SkipUnlessSupported(fixtures.AllowedNameLists)
				c := env.NewCluster(ctx, withOwnTLSPolicy(framework.Config{Settings: settings.Values{
					"peer-cert-allowed-cn": "first,second", "client-cert-allowed-hostname": "localhost," + secondAllowedAddress,
				}}))
				c.Member(0).Style = style
				Expect(c.StartAll(ctx)).To(Succeed())

				peer := newPeerPort(c, c.Member(0))
				peer.expectServes(ctx, "the second allowed name", peer.newTLSWithCommonName("second"))
				peer.expectRefuses(ctx, "a peer named after the whole list", peer.newTLSWithCommonName("first,second"), nameNotAllowed)
				for _, p := range listClientPorts(c, c.Member(0)) {
					p.expectServes(ctx, "the second allowed name", p.newTLSWithHosts(secondAllowedAddress))
					p.expectRefuses(ctx, "a client with no allowed name", p.newTLSWithHosts(), nameNotAllowed)
				}
			}
		}

		It("lets in each name of an allowed list, and no other", ID("bootstrap.tls.allowed-lists"), newAllowedListSpec(framework.Flags))

		It("takes allowed names from a configuration file too", ID("bootstrap.tls.allowed-lists-in-file"), newAllowedListSpec(framework.ConfigFile))

		newTLSVersionSpec := func(memberCount int, values settings.Values, versions ...uint16) func(SpecContext) {
			return func(ctx SpecContext) {
				env.RequireSettings(values)
				c := env.StartCluster(ctx, withOwnTLSPolicy(framework.Config{Members: memberCount, Settings: values}))
				for _, p := range listAllPorts(c, c.Member(0)) {
					for version := uint16(tls.VersionTLS10); version <= tls.VersionTLS13; version++ {
						caller, config := "a caller that speaks only "+tls.VersionName(version), p.newValidTLS()
						config.MinVersion, config.MaxVersion = version, version
						switch {
						case slices.Contains(versions, version):
							p.expectServes(ctx, caller, config)
						case len(values) > 0 || version < tls.VersionTLS12:
							p.expectRefuses(ctx, caller, config, wrongVersion)
						}
					}
				}
			}
		}

		// Whether TLS 1.3 is on by default differs between minors, so this spec does not check it.
		It("refuses TLS before 1.2 by default", ID("bootstrap.tls.default-versions"), newTLSVersionSpec(1, nil, tls.VersionTLS12))

		It("refuses TLS below its minimum version", ID("bootstrap.tls.minimum-version"),
			newTLSVersionSpec(2, settings.Values{"tls-min-version": "TLS1.3"}, tls.VersionTLS13))

		It("refuses TLS above its maximum version", ID("bootstrap.tls.maximum-version"), ReleaseOnly,
			newTLSVersionSpec(2, settings.Values{"tls-max-version": "TLS1.2"}, tls.VersionTLS12))

		It("refuses to start on TLS settings that cannot work", ID("bootstrap.tls.refuses-nonsense"), func(ctx SpecContext) {
			env.RequireSettings(settings.Values{"tls-min-version": "TLS1.3"})
			for reason, values := range map[string]settings.Values{
				"is greater than max version":        {"tls-min-version": "TLS1.3", "tls-max-version": "TLS1.2"},
				"cipher suites cannot be configured": {"tls-min-version": "TLS1.3", "cipher-suites": "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"},
				"unexpected TLS version":             {"tls-min-version": "TLS1.1"},
				"unexpected TLS cipher suite":        {"cipher-suites": "TLS_NO_SUCH_SUITE"},
			} {
				expectStartRefused(ctx, env.NewCluster(ctx, withOwnTLSPolicy(framework.Config{Settings: values})).Member(0), reason)
			}
		})

		It("uses only the cipher suites of its list", ID("bootstrap.tls.cipher-suites"), func(ctx SpecContext) {
			// Each list has one suite for ECDSA keys and one for RSA keys.
			listed := []uint16{tls.TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, tls.TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256}
			unlisted := [][]uint16{
				{tls.TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, tls.TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384},
				{tls.TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, tls.TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256},
			}
			c := env.StartCluster(ctx, withOwnTLSPolicy(framework.Config{Members: 2, Settings: settings.Values{
				"cipher-suites": tls.CipherSuiteName(listed[0]) + "," + tls.CipherSuiteName(listed[1]),
			}}))
			for _, p := range listAllPorts(c, c.Member(0)) {
				newTLSWithSuites := func(suites []uint16) *tls.Config {
					config := p.newValidTLS()
					config.MaxVersion, config.CipherSuites = tls.VersionTLS12, suites // The suites of TLS 1.3 are not configurable.
					return config
				}
				p.expectServes(ctx, "a listed cipher suite", newTLSWithSuites(listed))
				for _, suites := range unlisted {
					p.expectRefuses(ctx, "a caller that offers "+tls.CipherSuiteName(suites[0]), newTLSWithSuites(suites), noCommonCipher)
				}
			}
		})
	})
}

// newTLSWithCommonName is newValidTLS with another common name.
func (p port) newTLSWithCommonName(commonName string) *tls.Config {
	GinkgoHelper()
	p.validRequest.CommonName = commonName
	return p.newValidTLS()
}

// newTLSWithHosts is newValidTLS with the member's addresses and hosts in place of the allowed host name.
func (p port) newTLSWithHosts(hosts ...string) *tls.Config {
	GinkgoHelper()
	p.validRequest.Hosts = append(p.member.Hosts(), hosts...)
	return p.newValidTLS()
}
