package auth

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerLoginSpecs() {
	Describe("A login", NeedsMutualTLS, func() {
		It("needs the user's exact, current password", ID("auth.login.password"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{}, owner)
			m := c.Member(0)
			expectLoginFails := func(name, password string) {
				Expect(GetError(c.requestToken(ctx, m, name, password))).To(FailWith(rpctypes.ErrAuthFailed), "logging in as %q with %q", name, password)
			}
			for _, wrongPassword := range []string{"", root.password(), owner.password() + " ", strings.ToUpper(owner.password())} {
				expectLoginFails(owner.name, wrongPassword)
			}
			expectLoginFails("unknown", owner.password())
			expectLoginFails("", "")
			c.connectWithPassword(ctx, m, owner).expectAllowed(ctx, get.bindRange(grantedKey))

			const newPassword = "пароль with: spaces, and 密码"
			c.applyChanges(ctx, changePassword(owner.name, newPassword))
			expectLoginFails(owner.name, owner.password())
			c.connectWithToken(m, "a caller with the new password", Must(c.requestToken(ctx, m, owner.name, newPassword))).expectAllowed(ctx, get.bindRange(grantedKey))
		})

		It("by password is closed to a user made without one", ID("auth.login.no-password"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{}, owner)
			const name = "certified"
			c.applyChanges(ctx, addUserWithoutPassword(name), grantRole(name, owner.name))
			for _, password := range []string{"", "guess"} {
				Expect(GetError(c.requestToken(ctx, c.Member(0), name, password))).To(MatchError(ContainSubstring("authentication failed")), "logging in with %q", password)
			}
			c.connectWithCertificate(c.Member(0), name).expectDecisions(ctx, owner.grants, toRequests(get, put), grantedKey, ungrantedKey)

			By("changing the user's roles and password")
			c.applyChanges(ctx, addRole("spare"), grantRole(name, "spare"), revokeRole(name, owner.name), deleteRole("spare"))
			// etcd may refuse or ignore the new password.
			_ = changePassword(name, "guess")(ctx, c.Client())
			Expect(GetError(c.requestToken(ctx, c.Member(0), name, "guess"))).To(MatchError(ContainSubstring("authentication failed")), "logging in after a change of password")
		})

		It("by certificate makes the caller the user of exactly that name, unless it shows a token", ID("auth.login.certificate"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{}, reader)
			m, requests := c.Member(0), append(toRequests(get, put), watch)
			c.connectWithCertificate(m, reader.name).expectDecisions(ctx, reader.grants, requests, grantedKey, ungrantedKey)
			for _, name := range []string{"unknown", "Reader", "reader ", "ROOT", ""} {
				c.connectWithCertificate(m, name).expectDecisions(ctx, nil, requests, grantedKey)
			}

			token := Must(c.requestToken(ctx, m, reader.name, reader.password()))
			c.dialMember(m, root.name, "root's certificate with a reader's token", grpc.WithPerRPCCredentials(tokenCredentials(token))).
				expectDecisions(ctx, reader.grants, requests, grantedKey, ungrantedKey)
			c.dialMember(m, root.name, "root's certificate with a bad token", grpc.WithPerRPCCredentials(tokenCredentials("bad"))).
				expectRefused(ctx, reasonInvalidToken, get.bindRange(grantedKey), put.bindRange(grantedKey))
		})

		It("by certificate needs --client-cert-auth", ID("auth.login.certificate-needs-setting"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{Settings: settings.Values{"client-cert-auth": "false"}})
			c.connectWithCertificate(c.Member(0), root.name).expectRefused(ctx, reasonNoUser, get.bindRange(grantedKey), put.bindRange(grantedKey))
			c.connectWithPassword(ctx, c.Member(0), root).expectAllowed(ctx, get.bindRange(grantedKey), put.bindRange(grantedKey))
		})
	})

	Describe("A simple token", NeedsMutualTLS, func() {
		It("works on every member, until its user's password changes, the user goes or auth is turned off", ID("auth.tokens.withdrawn"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{Members: 2}, owner, reader)
			for _, step := range []struct {
				name    string
				changes []authChange
			}{
				{"changing the password", []authChange{changePassword(owner.name, owner.password())}},
				{"deleting and adding the user", []authChange{deleteUser(owner.name), addUser(owner), grantRole(owner.name, owner.name)}},
				{"turning auth off and on", []authChange{disableAuth, enableAuth}},
			} {
				By(step.name)
				var callers []caller
				// Every token of the user must be invalidated, so each member issues one.
				for _, issuer := range c.Members() {
					token := Must(c.requestToken(ctx, issuer, owner.name, owner.password()))
					for _, m := range c.Members() {
						tokenCaller := c.connectWithToken(m, "a token from before "+step.name, token)
						tokenCaller.expectAllowed(ctx, get.bindRange(grantedKey))
						callers = append(callers, tokenCaller)
					}
				}
				c.applyChanges(ctx, step.changes...)
				for _, tokenCaller := range callers {
					tokenCaller.expectRefused(ctx, reasonInvalidToken, get.bindRange(grantedKey), put.bindRange(grantedKey))
				}
			}
		})

		It("is refused if it was made up or altered", ID("auth.tokens.forged"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{})
			m := c.Member(0)
			token := Must(c.requestToken(ctx, m, root.name, root.password()))
			for _, forged := range []string{"", "root", ".", "root.1", token[1:], "x" + token, token + "x", token + "."} {
				c.connectWithToken(m, fmt.Sprintf("the token %q", forged), forged).expectRefused(ctx, reasonInvalidToken, get.bindRange(grantedKey), put.bindRange(grantedKey))
			}
			c.connectWithToken(m, "the real token", token).expectAllowed(ctx, get.bindRange(grantedKey))
		})

		It("expires when it is not used", ID("auth.tokens.expire"), func(ctx SpecContext) {
			const tokenTTL = 3 * time.Second
			shortTTLSettings := settings.Values{"auth-token-ttl": fmt.Sprint(tokenTTL.Seconds())}
			env.RequireSettings(shortTTLSettings)
			c := startAuthCluster(ctx, framework.Config{Settings: shortTTLSettings}, owner)
			var idleCaller caller
			Eventually(ctx, func() error {
				idleCaller = c.connectWithPassword(ctx, c.Member(0), owner)
				return idleCaller.runAction(ctx, get.bindRange(grantedKey))
			}).Should(Succeed(), "a fresh token")
			// Each use renews the token, and etcd deletes expired tokens once a second.
			Eventually(ctx, func() error { return idleCaller.runAction(ctx, get.bindRange(grantedKey)) }).WithPolling(tokenTTL+2*time.Second).
				Should(FailWith(rpctypes.ErrInvalidAuthToken), "a token that was left unused for longer than its %s", tokenTTL)
		})
	})

	Describe("A member that logs everything", NeedsMutualTLS, func() {
		useSecrets := func(ctx context.Context) (c authCluster, token string) {
			c = startAuthCluster(ctx, framework.Config{Settings: settings.Values{"log-level": "debug"}}, owner)
			m := c.Member(0)
			token = Must(c.requestToken(ctx, m, owner.name, owner.password()))
			tokenCaller := c.connectWithToken(m, "a token", token)
			tokenCaller.expectAllowed(ctx, put.bindRange(grantedKey))
			c.applyChanges(ctx, changePassword(owner.name, owner.password()))
			tokenCaller.expectRefused(ctx, reasonInvalidToken, put.bindRange(grantedKey))
			return c, token
		}
		killAndReadLog := func(m *framework.Member) string {
			Expect(m.Kill()).To(Succeed()) // Kill returns after all output has been read.
			return m.Logs()
		}

		It("keeps passwords out of its log and its files", ID("auth.secrets.passwords"), func(ctx SpecContext) {
			c, _ := useSecrets(ctx)
			m := c.Member(0)
			contentsByName := map[string]string{"its log": killAndReadLog(m)}
			files := slices.Concat(Must(filepath.Glob(filepath.Join(m.DataDir, "member", "wal", "*.wal"))), []string{filepath.Join(m.DataDir, "member", "snap", "db")})
			for _, path := range files {
				// A WAL file is preallocated with 64 MB of zeros.
				contentsByName[filepath.Base(path)] = string(bytes.TrimRight(Must(os.ReadFile(path)), "\x00"))
				Expect(strings.Contains(contentsByName[filepath.Base(path)], owner.name)).To(BeTrue(), "%s should hold the user's name", path)
			}
			for name, content := range contentsByName {
				Expect(strings.Contains(content, owner.password())).To(BeFalse(), "%s shows a password in %s", m, name)
			}
		})

		It("keeps tokens out of its log", ID("auth.secrets.tokens"), func(ctx SpecContext) {
			c, token := useSecrets(ctx)
			for line := range strings.Lines(killAndReadLog(c.Member(0))) {
				if strings.Contains(line, token) {
					Fail(fmt.Sprintf("%s logged a token: %s", c.Member(0), line))
				}
			}
		})
	})
}
