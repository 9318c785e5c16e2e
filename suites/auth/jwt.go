package auth

import (
	"context"
	"crypto/rand"
	"maps"
	"os"
	"path/filepath"
	"time"

	"github.com/golang-jwt/jwt/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// signingKey is an HMAC key for JSON web tokens.
type signingKey []byte

func (s signingKey) signClaims(claims jwt.MapClaims) string {
	GinkgoHelper()
	return Must(jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString([]byte(s)))
}

func startWithJWT(ctx context.Context, memberCount int) (authCluster, signingKey) {
	GinkgoHelper()
	c, key := newAuthCluster(ctx, framework.Config{Members: memberCount}), signingKey(rand.Text()+rand.Text())
	path := filepath.Join(c.Dir(), "jwt.key")
	Expect(os.WriteFile(path, key, 0o600)).To(Succeed())
	for _, m := range c.Members() {
		m.Settings["auth-token"] = "jwt,sign-method=HS256,ttl=1h,priv-key=" + path
	}
	Expect(c.StartAll(ctx)).To(Succeed())
	c.addUsersAndEnableAuth(ctx, owner)
	return c, key
}

// getLoginClaims logs in, checks that the token is signed with key, and returns its claims.
func (c authCluster) getLoginClaims(ctx context.Context, key signingKey) jwt.MapClaims {
	GinkgoHelper()
	claims, token := jwt.MapClaims{}, Must(c.requestToken(ctx, c.Member(0), owner.name, owner.password()))
	Must(jwt.ParseWithClaims(token, claims, func(*jwt.Token) (any, error) { return []byte(key), nil }))
	c.connectWithToken(c.Member(0), "a token signed anew with the cluster's key", key.signClaims(claims)).expectAllowed(ctx, get.bindRange(grantedKey))
	return claims
}

func registerJWTSpecs() {
	Describe("A JSON web token", NeedsMutualTLS, func() {
		It("works on every member and across a restart, until users or roles change", ID("auth.jwt.lifetime"), func(ctx SpecContext) {
			c, _ := startWithJWT(ctx, 2)
			token := Must(c.requestToken(ctx, c.Member(0), owner.name, owner.password()))
			Expect(c.KillAll()).To(Succeed())
			Expect(c.StartAll(ctx)).To(Succeed())
			for _, m := range c.Members() {
				c.connectWithToken(m, "a token from before a restart", token).expectDecisions(ctx, owner.grants, toRequests(get, put), grantedKey, ungrantedKey)
			}

			c.applyChanges(ctx, changePassword(owner.name, owner.password()))
			for _, m := range c.Members() {
				c.connectWithToken(m, "a token from before a change of password", token).expectRefused(ctx, "revision", get.bindRange(grantedKey), put.bindRange(grantedKey))
				c.connectWithPassword(ctx, m, owner).expectAllowed(ctx, get.bindRange(grantedKey), put.bindRange(grantedKey))
			}
		})

		It("is refused if it has expired or lacks the cluster's signature", ID("auth.jwt.forged"), func(ctx SpecContext) {
			c, key := startWithJWT(ctx, 1)
			claims := c.getLoginClaims(ctx, key)
			Expect(Must(claims.GetExpirationTime())).To(HaveField("Time", BeTemporally("~", time.Now().Add(time.Hour), 10*time.Minute)), "the expiry of a token for one hour")
			expired := maps.Clone(claims)
			expired["exp"] = time.Now().Add(-time.Minute).Unix()
			for description, token := range map[string]string{
				"an expired token":                key.signClaims(expired),
				"a token signed with another key": signingKey(rand.Text() + rand.Text()).signClaims(claims),
				"a token signed in another way":   Must(jwt.NewWithClaims(jwt.SigningMethodHS512, claims).SignedString([]byte(key))),
				"an unsigned token":               Must(jwt.NewWithClaims(jwt.SigningMethodNone, claims).SignedString(jwt.UnsafeAllowNoneSignatureType)),
				"a token that is no JWT":          "a.b.c",
			} {
				c.connectWithToken(c.Member(0), description, token).expectRefused(ctx, reasonInvalidToken, get.bindRange(grantedKey), put.bindRange(grantedKey))
			}
		})

		It("is refused, and does no harm, if a claim is missing or mistyped", ID("auth.jwt.bad-claims"), func(ctx SpecContext) {
			c, key := startWithJWT(ctx, 1)
			claims := c.getLoginClaims(ctx, key)
			for _, name := range []string{"username", "revision"} {
				missing, mistyped := maps.Clone(claims), maps.Clone(claims)
				delete(missing, name)
				mistyped[name] = true
				c.connectWithToken(c.Member(0), "a token without a "+name, key.signClaims(missing)).expectRefused(ctx, reasonInvalidToken, get.bindRange(grantedKey))
				c.connectWithToken(c.Member(0), "a token with a mistyped "+name, key.signClaims(mistyped)).expectRefused(ctx, reasonInvalidToken, get.bindRange(grantedKey))
			}
		})

		It("does not keep leases from expiring", ID("auth.jwt.leases-expire"), ReleaseOnly, func(ctx SpecContext) {
			c, _ := startWithJWT(ctx, 1)
			c.expectLeasesExpire(ctx)
		})
	})
}
