package bootstrap

import (
	"context"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// invalidPeerFixture is a cluster of one voter and one learner. The learner is registered but not started, and has
// both a valid and an invalid peer certificate.
type invalidPeerFixture struct {
	cluster                  *framework.Cluster
	voter, learner           *framework.Member
	validFiles, invalidFiles pki.Files
	reason                   string
}

// newInvalidPeerFixture calls issueInvalid with the voter's peer port, whose validRequest is that of the learner.
func newInvalidPeerFixture(ctx context.Context, values settings.Values, reason string, issueInvalid func(port) pki.Pair) invalidPeerFixture {
	GinkgoHelper()
	c := env.NewCluster(ctx, withOwnTLSPolicy(framework.Config{Settings: values}))
	fixture := invalidPeerFixture{cluster: c, voter: c.Member(0), learner: Must(c.Prepare()), reason: reason}
	fixture.validFiles = fixture.learner.PeerFiles
	fixture.invalidFiles = pki.Files{CA: fixture.validFiles.CA, Cert: filepath.Join(c.Dir(), "bad.crt"), Key: filepath.Join(c.Dir(), "bad.key")}
	p := newPeerPort(c, fixture.voter)
	p.validRequest = newPeerPort(c, fixture.learner).validRequest
	Expect(issueInvalid(p).Write(fixture.invalidFiles)).To(Succeed())
	Expect(c.StartAll(ctx)).To(Succeed())
	Expect(c.RegisterLearner(ctx, fixture.learner)).To(Succeed())
	return fixture
}

func (fixture invalidPeerFixture) expectJoinRejected(ctx context.Context) {
	GinkgoHelper()
	By("joining with the bad certificate")
	fixture.learner.PeerFiles = fixture.invalidFiles
	expectStartRefused(ctx, fixture.learner, "cannot fetch cluster info")
	awaitRejection(ctx, fixture.cluster, fixture.voter, 0, fixture.reason)

	By("joining with a good one")
	fixture.learner.PeerFiles = fixture.validFiles
	Expect(fixture.learner.Start(ctx)).To(Succeed())
}

func (fixture invalidPeerFixture) expectRejoinRejected(ctx context.Context) {
	GinkgoHelper()
	By("restarting with the bad certificate")
	Expect(fixture.learner.Kill()).To(Succeed())
	logOffset := len(fixture.voter.Logs())
	fixture.learner.PeerFiles = fixture.invalidFiles
	Expect(fixture.learner.Spawn(ctx)).To(Succeed())
	marker := expectMemberRejected(ctx, fixture.cluster, fixture.learner, fixture.voter, "rejected connection")
	awaitRejection(ctx, fixture.cluster, fixture.voter, logOffset, fixture.reason)

	By("restarting with a good one")
	Expect(fixture.learner.Kill()).To(Succeed())
	fixture.learner.PeerFiles = fixture.validFiles
	Expect(fixture.learner.Start(ctx)).To(Succeed())
	awaitLocalKey(ctx, fixture.cluster, fixture.learner, marker)
}

func registerPeerCertificateSpecs() {
	Describe("A member", NeedsMutualTLS, func() {
		newPeerRejectionSpec := func(values settings.Values, reason string, issueInvalid func(port) pki.Pair) func(SpecContext) {
			return func(ctx SpecContext) {
				fixture := newInvalidPeerFixture(ctx, values, reason, issueInvalid)
				fixture.expectJoinRejected(ctx)
				fixture.expectRejoinRejected(ctx)
			}
		}

		It("with a peer certificate of another authority can neither join nor return", ID("bootstrap.peers.foreign"),
			newPeerRejectionSpec(nil, unknownAuthority, port.issueUntrustedCertificate))

		It("with an expired peer certificate can neither join nor return", ID("bootstrap.peers.expired"),
			newPeerRejectionSpec(nil, outsideValidity, func(p port) pki.Pair { return p.issueCertificate(p.validRequest.Expired()) }))

		It("with a peer certificate for another address can neither join nor return", ID("bootstrap.peers.wrong-name"), ReleaseOnly,
			newPeerRejectionSpec(nil, wrongAddress, func(p port) pki.Pair { return p.issueCertificate(p.validRequest.WithWrongName()) }))

		It("without the allowed common name can neither join nor return", ID("bootstrap.peers.name-not-allowed"), ReleaseOnly,
			newPeerRejectionSpec(settings.Values{"peer-cert-allowed-cn": "peer"}, nameNotAllowed, func(p port) pki.Pair {
				p.validRequest.CommonName = "stranger"
				return p.issueCertificate(p.validRequest)
			}))

		// etcd applies a revocation list to the connections that it accepts, not to those that it makes. So it
		// promises nothing about a revoked member that has already joined.
		It("with a revoked peer certificate cannot join", ID("bootstrap.peers.revoked"), func(ctx SpecContext) {
			fixture := newInvalidPeerFixture(ctx, nil, revoked, func(p port) pki.Pair {
				pair := p.issueCertificate(p.validRequest)
				p.revokeCertificate("peer-crl-file", pair)
				return pair
			})
			fixture.expectJoinRejected(ctx)
		})
	})
}
