package proxy

import (
	"context"
	"os"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// listMembers returns each member as its name and client URLs, joined by spaces.
func listMembers(ctx context.Context, client *clientv3.Client) (members []string) {
	GinkgoHelper()
	for _, m := range Must(client.MemberList(ctx)).Members {
		members = append(members, m.Name+" "+strings.Join(m.ClientURLs, " "))
	}
	return members
}

func registerMemberSpecs() {
	Describe("The gRPC proxy", func() {
		It("lists itself as the only member, or every live proxy under its resolver prefix", ID("proxy.members.registration"), func(ctx SpecContext) {
			alone, m := startProxiedMember(ctx, nil)
			formatMember := func(p *proxy) string { return Must(os.Hostname()) + " " + p.address }
			flags := settings.Values{"resolver-prefix": "proxies", "resolver-ttl": "6"}
			first, second := startGRPCProxy(ctx, alone.cluster, flags), startGRPCProxy(ctx, alone.cluster, flags)
			for _, p := range []*proxy{first, second} {
				Eventually(ctx, listMembers).WithArguments(p.newClient()).Should(ConsistOf(formatMember(first), formatMember(second)))
			}
			Expect(listMembers(ctx, alone.newClient())).To(ConsistOf(formatMember(alone)), "the members of a proxy without a resolver prefix")

			By("revoking the lease of a registration")
			readLease := func() clientv3.LeaseID {
				for _, kv := range Must(m.Client().Get(ctx, "proxies/"+first.address)).Kvs {
					return clientv3.LeaseID(kv.Lease)
				}
				return clientv3.NoLease
			}
			revoked := readLease()
			Expect(m.Client().TimeToLive(ctx, revoked)).To(HaveField("GrantedTTL", BeNumerically(">=", 6)), "the lease of a registration")
			Must(m.Client().Revoke(ctx, revoked))
			Eventually(ctx, readLease).ShouldNot(BeZero(), "the proxy must register again")

			By("killing the other proxy")
			Expect(second.Kill()).To(Succeed())
			Eventually(ctx, listMembers).WithArguments(first.newClient()).Should(ConsistOf(formatMember(first)))

			By("starting a proxy with the minimum --resolver-ttl")
			third := startGRPCProxy(ctx, alone.cluster, settings.Values{"resolver-prefix": "proxies", "resolver-ttl": "1"})
			Eventually(ctx, listMembers).WithArguments(first.newClient()).Should(ConsistOf(formatMember(first), formatMember(third)))
		})

		It("with an auto-sync interval learns of the members that --endpoints omits", ID("proxy.members.auto-sync"), ReleaseOnly, func(ctx SpecContext) {
			const flag = "endpoints-auto-sync-interval"
			c := newCluster(ctx, framework.Config{Members: 2})
			requireFlag(ctx, c, flag, fixtures.ProxyAutoSync)
			Expect(c.StartAll(ctx)).To(Succeed())
			client := startGRPCProxy(ctx, c, settings.Values{flag: "200ms"}).newClient()
			Eventually(ctx, func() (*clientv3.GetResponse, error) { return client.Get(ctx, "key") }).Should(HaveField("Header.MemberId", c.Member(1).ID()))
		})
	})
}
