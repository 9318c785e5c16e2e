package bootstrap

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerSettingsSpecs() {
	Describe("A member", func() {
		It("behaves alike whether flags, variables or a file configure it", ID("bootstrap.settings.styles-agree"), NeedsMutualTLS, func(ctx SpecContext) {
			const quota, requestLimit = 96 << 20, 16 << 10
			c := env.NewCluster(ctx, withInfoLogging(framework.Config{Members: 3, Settings: settings.Values{
				"max-txn-ops": "5", "max-request-bytes": strconv.Itoa(requestLimit), "quota-backend-bytes": strconv.Itoa(quota),
			}}))
			styles := []string{framework.Flags: "flags", framework.Variables: "variables", framework.ConfigFile: "a file"}
			for i, m := range c.Members() {
				m.Style = framework.Style(i)
			}
			Expect(c.StartAll(ctx)).To(Succeed())
			expectConsistentCluster(ctx, c)

			for _, m := range c.Members() {
				By(fmt.Sprintf("checking %s, configured by %s", m, styles[m.Style]))
				expectTxnLimit(ctx, m, 5)
				Expect(GetError(m.Client().Put(ctx, "large", strings.Repeat("x", requestLimit)))).To(FailWith(rpctypes.ErrRequestTooLarge), "on %s", m)
				Expect(Must(m.Metrics(ctx)).Sum("etcd_server_quota_backend_bytes")).To(BeEquivalentTo(quota), "the quota of %s", m)
				for _, p := range listAllPorts(c, m) {
					p.expectRefuses(ctx, "a caller without a certificate", p.newAnonymousTLS(), noCertificate)
				}
			}
		})

		It("ignores flags and variables when it is given a file", ID("bootstrap.settings.file-wins"), func(ctx SpecContext) {
			c := env.NewCluster(ctx, framework.Config{Settings: settings.Values{"max-txn-ops": "5"}})
			m := c.Member(0)
			path := filepath.Join(c.Dir(), "etcd.yaml")
			Expect(os.WriteFile(path, Must(m.EffectiveSettings().FormatConfigFile()), 0o600)).To(Succeed())
			m.Invocation = &framework.Invocation{
				Args: []string{"--config-file=" + path, "--max-txn-ops=3"},
				Env:  []string{"ETCD_NAME=from-a-variable"},
			}
			Expect(c.StartAll(ctx)).To(Succeed())
			expectConsistentCluster(ctx, c)
			expectTxnLimit(ctx, m, 5)
		})

		It("takes flags and variables together, but never lets a variable override a flag", ID("bootstrap.settings.flag-wins"), func(ctx SpecContext) {
			c := env.NewCluster(ctx, framework.Config{})
			m := c.Member(0)
			m.Settings["max-txn-ops"] = framework.Omit
			m.Invocation = &framework.Invocation{Args: m.EffectiveSettings().Flags(), Env: []string{"ETCD_MAX_TXN_OPS=3"}}
			Expect(m.Start(ctx)).To(Succeed())
			expectTxnLimit(ctx, m, 3)

			By("giving one setting both ways")
			Expect(m.Kill()).To(Succeed())
			m.Invocation.Args = append(m.Invocation.Args, "--max-txn-ops=5")
			Expect(m.Spawn(ctx)).To(Succeed())
			// etcd documents that the flag wins, and its releases refuse to start. In both cases the variable has no effect.
			if err := m.AwaitReady(ctx); err != nil {
				Expect(err).To(MatchError(ContainSubstring("conflicting environment variable")))
			} else {
				expectTxnLimit(ctx, m, 5)
			}
		})

		It("refuses to start on settings that cannot work, and names the cause", ID("bootstrap.settings.refuses-nonsense"), NeedsMutualTLS, func(ctx SpecContext) {
			c := env.NewCluster(ctx, framework.Config{})
			m, other := c.Member(0), Must(c.Prepare())
			for _, invalid := range []struct {
				settings settings.Values
				reason   string
			}{
				{settings.Values{"initial-cluster": formatInitialCluster(other)}, "couldn't find local name"},
				{settings.Values{"initial-cluster": formatInitialCluster(m) + ",twin=" + m.PeerURL()}, "has duplicate url"},
				{settings.Values{"initial-advertise-peer-urls": m.PeerURL() + "," + other.PeerURL()}, "but missing from --initial-cluster"},
				{settings.Values{"initial-cluster-state": "existing"}, "cannot fetch cluster info"},
				{settings.Values{"heartbeat-interval": "100", "election-timeout": "499"}, "should be at least as 5 times"},
				{settings.Values{"election-timeout": "50001"}, "is too long"},
				{settings.Values{"peer-key-file": m.ServerFiles.Key}, "private key does not match public key"},
				{settings.Values{"peer-trusted-ca-file": filepath.Join(c.Dir(), "absent.crt")}, `absent\.crt`},
				{settings.Values{"no-such-setting": "1"}, "flag provided but not defined: -no-such-setting"},
			} {
				By("starting with " + strings.Join(invalid.settings.Flags(), " "))
				m.Settings = invalid.settings
				expectStartRefused(ctx, m, invalid.reason)
			}
			By("starting with none of these")
			m.Settings = settings.Values{}
			Expect(m.Start(ctx)).To(Succeed())
		})
	})
}

func expectTxnLimit(ctx context.Context, m *framework.Member, limit int) {
	GinkgoHelper()
	sendReads := func(count int) error {
		return GetError(m.Client().Txn(ctx).Then(slices.Repeat([]clientv3.Op{clientv3.OpGet("key", clientv3.WithSerializable())}, count)...).Commit())
	}
	Expect(sendReads(limit)).To(Succeed(), "%s should allow %d operations in a transaction", m, limit)
	Expect(sendReads(limit+1)).To(FailWith(rpctypes.ErrTooManyOps), "%s should allow only %d operations in a transaction", m, limit)
}
