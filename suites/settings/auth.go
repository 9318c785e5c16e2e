package settings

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
	"fmt"
	"os"
	"time"

	"github.com/golang-jwt/jwt/v5"
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/authpb"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/crypto/bcrypt"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const rootPassword = "the-password-of-root"

func registerAuthSpecs() {
	Describe("A member", func() {
		It("hashes passwords with --bcrypt-cost, and with 10 if that is unset or out of range", ID("settings.auth.bcrypt-cost"), func(ctx SpecContext) {
			s := newServer(ctx, fromFlags, "bcrypt-cost")
			for index, c := range []struct {
				src      source
				values   settings.Values
				expected int
			}{
				{fromFlags, nil, 10},
				{fromFlags, settings.Values{"bcrypt-cost": "3"}, 10},
				{fromFlags, settings.Values{"bcrypt-cost": "4"}, 4},
				{fromFlags, settings.Values{"bcrypt-cost": "32"}, 10},
				{fromFile, settings.Values{"bcrypt-cost": "5"}, 5},
			} {
				s.source = c.src
				s.start(ctx, c.values)
				user := fmt.Sprint("user", index)
				Must(s.Client().UserAdd(ctx, user, "password"))
				Expect(bcrypt.Cost(s.readPasswordHash(ctx, user))).To(Equal(c.expected), "the cost of a new user's hash on %s", s)
				if c.expected < 10 {
					Must(s.Client().UserChangePassword(ctx, "user0", "password"))
					Expect(bcrypt.Cost(s.readPasswordHash(ctx, "user0"))).To(Equal(c.expected), "the cost of a changed password's hash on %s", s)
				}
			}
		})
	})

	Describe("A member with auth on", NeedsMutualTLS, func() {
		DescribeTable("signs tokens with the private key of --auth-token, and only verifies them with the public key, for",
			func(ctx SpecContext, method jwt.SigningMethod, generateKey func() crypto.Signer) {
				if method == jwt.SigningMethodEdDSA {
					env.SkipUnlessSupported(fixtures.EdDSATokens)
				}
				s, key, otherKey := newServer(ctx, fromFlags, "log-level"), generateKey(), generateKey()
				privateOption := ",priv-key=" + s.writePEM("private", "PRIVATE KEY", Must(x509.MarshalPKCS8PrivateKey(key)))
				publicOption := ",pub-key=" + s.writePEM("public", "PUBLIC KEY", Must(x509.MarshalPKIXPublicKey(key.Public())))
				otherPublicOption := ",pub-key=" + s.writePEM("other", "PUBLIC KEY", Must(x509.MarshalPKIXPublicKey(otherKey.Public())))
				newValues := func(options string) settings.Values {
					return settings.Values{"bcrypt-cost": "4", "auth-token": "jwt,sign-method=" + method.Alg() + options}
				}
				s.expectRefusals(ctx, invalidSettings{newValues(""), "missing key"})
				if s.Version().Has(fixtures.TokenKeyPairCheck) {
					s.expectRefusals(ctx, invalidSettings{newValues(privateOption + otherPublicOption), "keys don't match"})
				}

				s.start(ctx, newValues(privateOption))
				s.enableAuth(ctx)
				s.expectSignedToken(ctx, method, key, 5*time.Minute)
				s.source = fromFile
				s.start(ctx, newValues(privateOption+publicOption+",ttl=90m"))
				token := s.expectSignedToken(ctx, method, key, 90*time.Minute)
				forgedToken := Must(jwt.NewWithClaims(method, token.Claims).SignedString(otherKey))
				Expect(s.readWithToken(ctx, forgedToken)).To(FailWith(rpctypes.ErrInvalidAuthToken), "a token of another key on %s", s)

				s.start(ctx, newValues(publicOption))
				Expect(s.readWithToken(ctx, token.Raw)).To(Succeed(), "an earlier token on %s", s)
				Expect(s.readWithToken(ctx, forgedToken)).To(FailWith(rpctypes.ErrInvalidAuthToken), "a token of another key on %s", s)
				Expect(GetError(s.requestToken(ctx))).To(MatchError(ContainSubstring("verify-only")), "a login on %s", s)
			},
			Entry("RS256", ID("settings.auth.jwt-rsa"), jwt.SigningMethodRS256, generateRSAKey),
			Entry("PS512", ID("settings.auth.jwt-rsa-pss"), ReleaseOnly, jwt.SigningMethodPS512, generateRSAKey),
			Entry("ES256", ID("settings.auth.jwt-ecdsa"), jwt.SigningMethodES256, func() crypto.Signer { return Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)) }),
			Entry("EdDSA", ID("settings.auth.jwt-eddsa"), ReleaseOnly, jwt.SigningMethodEdDSA, func() crypto.Signer {
				_, key, _ := ed25519.GenerateKey(nil) // The default source of randomness never fails.
				return key
			}),
		)

		It("issues and accepts no token if --auth-token is empty, and still accepts certificates", ID("settings.auth.no-tokens"), func(ctx SpecContext) {
			s := newServer(ctx, fromFlags)
			s.start(ctx, settings.Values{"bcrypt-cost": "4", "auth-token": ""})
			s.enableAuth(ctx)
			Expect(GetError(s.requestToken(ctx))).To(FailWith(rpctypes.ErrAuthFailed), "a login on %s", s)
			Expect(s.readWithToken(ctx, "token.1")).To(FailWith(rpctypes.ErrInvalidAuthToken), "a made-up token on %s", s)
			Must(s.Client().UserChangePassword(ctx, pki.RootUser, "another-password"))
			Must(s.Client().AuthDisable(ctx))
		})
	})
}

func generateRSAKey() crypto.Signer { return Must(rsa.GenerateKey(rand.Reader, 2048)) }

func (s *server) writePEM(extension, blockType string, content []byte) string {
	GinkgoHelper()
	return s.writeFile(extension, pem.EncodeToMemory(&pem.Block{Type: blockType, Bytes: content}))
}

// enableAuth adds root and turns auth on. With mutual TLS, the member's own client is then root.
func (s *server) enableAuth(ctx context.Context) {
	GinkgoHelper()
	Must(s.Client().UserAdd(ctx, pki.RootUser, rootPassword))
	Must(s.Client().RoleAdd(ctx, pki.RootUser))
	Must(s.Client().UserGrantRole(ctx, pki.RootUser, pki.RootUser))
	Must(s.Client().AuthEnable(ctx))
}

func (s *server) requestToken(ctx context.Context) (string, error) {
	response, err := pb.NewAuthClient(s.Conn()).Authenticate(ctx, &pb.AuthenticateRequest{Name: pki.RootUser, Password: rootPassword})
	return response.GetToken(), err
}

func (s *server) readWithToken(ctx context.Context, token string) error {
	ctx = metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, token)
	return GetError(pb.NewKVClient(s.Conn()).Range(ctx, &pb.RangeRequest{Key: []byte("key")}))
}

// expectSignedToken logs in, and checks the token's signature and lifetime, and that the member accepts it.
func (s *server) expectSignedToken(ctx context.Context, method jwt.SigningMethod, key crypto.Signer, ttl time.Duration) *jwt.Token {
	GinkgoHelper()
	startTime := time.Now().Truncate(time.Second)
	token, err := jwt.Parse(Must(s.requestToken(ctx)), func(*jwt.Token) (any, error) { return key.Public(), nil }, jwt.WithValidMethods([]string{method.Alg()}))
	Expect(err).To(Succeed(), "verifying a token from %s", s)
	Expect(token.Claims.GetExpirationTime()).To(HaveField("Time", And(BeTemporally(">=", startTime.Add(ttl)), BeTemporally("<=", time.Now().Add(ttl)))), "the expiry of a token from %s", s)
	Expect(s.readWithToken(ctx, token.Raw)).To(Succeed(), "its own token on %s", s)
	return token
}

// readPasswordHash reads a user's hash from a snapshot of the database.
func (s *server) readPasswordHash(ctx context.Context, name string) []byte {
	GinkgoHelper()
	path := Must(s.SaveSnapshot(ctx))
	defer os.Remove(path)
	db := Must(bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true}))
	defer db.Close()
	user := &authpb.User{}
	Expect(db.View(func(tx *bbolt.Tx) error {
		return proto.Unmarshal(tx.Bucket([]byte("authUsers")).Get([]byte(name)), user)
	})).To(Succeed())
	return user.Password
}
