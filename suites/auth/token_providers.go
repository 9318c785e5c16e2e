package auth

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"os"
	"time"

	"github.com/golang-jwt/jwt/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerTokenProviderSpecs() {
	Describe("A JSON web token is signed with the private key, and accepted by a member that has only the public key, for", NeedsMutualTLS, func() {
		for _, method := range []struct {
			id, name    string
			generateKey func() crypto.Signer
		}{
			{"rsa", "RS256", func() crypto.Signer { return Must(rsa.GenerateKey(rand.Reader, 2048)) }},
			{"ecdsa", "ES256", func() crypto.Signer { return Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }},
			{"ed25519", "EdDSA", func() crypto.Signer {
				env.SkipUnlessSupported(fixtures.Ed25519Tokens)
				_, key, err := ed25519.GenerateKey(nil)
				return Must(key, err)
			}},
		} {
			It(method.name, ID("auth.jwt.key-pair."+method.id), func(ctx SpecContext) {
				key, otherKey := method.generateKey(), method.generateKey()
				c := newAuthCluster(ctx, framework.Config{})
				m, provider := c.Member(0), "jwt,sign-method="+method.name
				privateOption := ",priv-key=" + c.writePEMFile("PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(key)))
				formatPublicOption := func(key crypto.Signer) string {
					return ",pub-key=" + c.writePEMFile("PUBLIC KEY", Must(x509.MarshalPKIXPublicKey(key.Public())))
				}
				m.Settings["auth-token"] = provider + privateOption + formatPublicOption(key)
				Expect(c.StartAll(ctx)).To(Succeed())
				c.addUsersAndEnableAuth(ctx, owner)
				c.applyChanges(ctx, disableAuth, enableAuth)
				claims, token := jwt.MapClaims{}, Must(c.requestToken(ctx, m, owner.name, owner.password()))
				Must(jwt.ParseWithClaims(token, claims, func(*jwt.Token) (any, error) { return key.Public(), nil }, jwt.WithValidMethods([]string{method.name})))
				Expect(Must(claims.GetExpirationTime())).To(HaveField("Time", BeTemporally("~", time.Now().Add(5*time.Minute), 2*time.Minute)), "the expiry of a token with the default TTL")
				otherToken := Must(jwt.NewWithClaims(jwt.GetSigningMethod(method.name), claims).SignedString(otherKey))

				for _, options := range []string{privateOption, formatPublicOption(key)} {
					Expect(m.Kill()).To(Succeed())
					m.Settings["auth-token"] = provider + options
					Expect(m.Start(ctx)).To(Succeed())
					c.connectWithToken(m, "a token from before a restart", token).expectDecisions(ctx, owner.grants, toRequests(get, put), grantedKey, ungrantedKey)
					c.connectWithToken(m, "a token signed with another key", otherToken).expectRefused(ctx, reasonInvalidToken, get.bindRange(grantedKey))
				}
				Expect(GetError(c.requestToken(ctx, m, owner.name, owner.password()))).To(MatchError(ContainSubstring("verify-only")), "a login without a private key")

				Expect(m.Kill()).To(Succeed())
				m.Settings["auth-token"] = provider + privateOption + formatPublicOption(otherKey)
				Expect(m.Spawn(ctx)).To(Succeed())
				if m.AwaitReady(ctx) == nil {
					FailWithCode(codeKeyMismatch, "%s serves with a public key that does not belong to its private key", m)
				}
				Expect(Must(m.AwaitExit(ctx)).Code).NotTo(BeZero(), "the exit code of a start with keys that are not a pair")
				Expect(m.Logs()).To(ContainSubstring("public and private keys don't match"))
			})
		}
	})

	It("A simple token that was withdrawn is refused by every member that has caught up", ID("auth.tokens.withdrawn-everywhere"), NeedsMutualTLS,
		Injects(framework.FaultPartition), func(ctx SpecContext) {
			c := startAuthCluster(ctx, WithFrequentSnapshots(framework.Config{Members: 3, Faults: true}), owner)
			lagging := Must(c.Followers(ctx))[0]
			token := Must(c.requestToken(ctx, lagging, owner.name, owner.password()))
			c.connectWithToken(lagging, "a new token", token).expectAllowed(ctx, get.bindRange(grantedKey))
			Expect(c.Isolate(ctx, lagging)).To(Succeed())
			leader := Must(c.Leader(ctx))
			Expect(RetryOnTransientError(ctx, c.Cluster, func(ctx context.Context) error {
				return changePassword(owner.name, "another password")(ctx, leader.Client())
			})).To(Succeed())
			Expect(WriteUntilLogCompacted(ctx, c.Cluster)).To(Succeed())
			Expect(c.Heal(ctx)).To(Succeed())
			Expect(AwaitSnapshot(ctx, c.Cluster, lagging)).To(Succeed())
			c.waitUntilApplied(ctx)
			for _, m := range c.Members() {
				err := c.connectWithToken(m, "a withdrawn token", token).checkRefused(ctx, reasonInvalidToken, get.bindRange(grantedKey))
				if m == lagging && errors.Is(err, errAllowed) {
					err = NewViolation(codeWithdrawnToken, err)
				}
				env.RecordFinding(err)
			}
		})

	It("A member without a token provider refuses logins and tokens, and authorizes by certificate", ID("auth.tokens.no-provider"), NeedsMutualTLS, func(ctx SpecContext) {
		c := startAuthCluster(ctx, framework.Config{Settings: settings.Values{"auth-token": ""}}, owner)
		m := c.Member(0)
		c.applyChanges(ctx, disableAuth, enableAuth, changePassword(owner.name, owner.password()))
		Expect(GetError(c.requestToken(ctx, m, owner.name, owner.password()))).To(MatchError(ContainSubstring("authentication failed")))
		c.connectWithToken(m, "a token", "token.1").expectRefused(ctx, reasonInvalidToken, get.bindRange(grantedKey), put.bindRange(grantedKey))
		c.connectWithCertificate(m, owner.name).expectDecisions(ctx, owner.grants, toRequests(get, put), grantedKey, ungrantedKey)
	})
}

// writePEMFile writes a new file in the cluster's directory, and returns its path.
func (c authCluster) writePEMFile(blockType string, content []byte) string {
	GinkgoHelper()
	file := Must(os.CreateTemp(c.Dir(), "jwt-*.pem"))
	defer file.Close()
	Expect(pem.Encode(file, &pem.Block{Type: blockType, Bytes: content})).To(Succeed())
	return file.Name()
}
