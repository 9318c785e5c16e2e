package settings

import (
	"context"
	"errors"
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	discoveryToken   = "token"
	clusterSizeKey   = "/_etcd/registry/" + discoveryToken + "/_config/size"
	memberKeysPrefix = "/_etcd/registry/" + discoveryToken + "/members/"
)

// discoveryService is a cluster of one that holds the registry of another cluster.
type discoveryService struct{ *server }

func registerDiscoverySpecs() {
	Describe("Through a discovery service,", NeedsMutualTLS, func() {
		It("the expected number of members form a cluster, which refuses one more and restarts without the service", ID("settings.discovery.forms-cluster"), func(ctx SpecContext) {
			service := startDiscoveryService(ctx, settings.MutualTLS)
			service.put(ctx, clusterSizeKey, "3")
			servers := service.newClients(ctx, 3)
			c := servers[0].cluster
			var registrations []string
			for index, s := range servers {
				s.source = allSources[index]
				s.configure(nil)
				Expect(s.Spawn(ctx)).To(Succeed())
				registrations = append(registrations, s.Name+"="+s.PeerURL())
				Eventually(ctx, func() []string { return service.listRegistrations(ctx) }).Should(Equal(registrations), "the registry after the start of %s", s)
			}
			for _, s := range servers {
				Expect(s.AwaitReady(ctx)).To(Succeed())
			}
			Expect(CheckListedMembers(ctx, c)).To(Succeed())

			Expect(service.newClients(ctx, 1)[0].checkRefusal(ctx, nil, "cluster is full")).To(Succeed())
			Expect(service.listRegistrations(ctx)).To(Equal(registrations), "the registry after a refusal")

			Expect(errors.Join(PutWithRetry(ctx, c, servers[0].Member, "key", ""), service.Kill())).To(Succeed())
			servers[1].start(ctx, nil)
			servers[1].expectContents(ctx, servers[0].readContents(ctx))
		})

		It("a member needs a valid size, and joins the earliest valid registrations", ID("settings.discovery.registry"), func(ctx SpecContext) {
			service := startDiscoveryService(ctx, settings.Plain)
			s := service.newClients(ctx, 1)[0]
			Expect(s.checkRefusal(ctx, nil, "size key not found")).To(Succeed())
			for _, size := range []string{"0", "-1", "one"} {
				service.put(ctx, clusterSizeKey, size)
				Expect(s.checkRefusal(ctx, nil, "size key is bad")).To(Succeed(), "with the size %q", size)
			}
			Expect(service.listRegistrations(ctx)).To(BeEmpty())

			service.put(ctx, clusterSizeKey, "1")
			service.put(ctx, memberKeysPrefix+"0", "no name and URL")
			s.start(ctx, nil)
			Expect(service.Client().Get(ctx, fmt.Sprintf("%s%x", memberKeysPrefix, s.ID()))).To(HaveField("Count", int64(1)), "the registration under the ID of %s", s)

			By("registering another member later, under a key that sorts first")
			service.put(ctx, memberKeysPrefix+"00", "late="+Must(s.cluster.Prepare()).PeerURL())
			Expect(s.Wipe()).To(Succeed())
			s.start(ctx, nil)
			Expect(CheckListedMembers(ctx, s.cluster)).To(Succeed())
		})

		It("a waiting member counts each valid registration of its token once, across a restart", ID("settings.discovery.waiting"), func(ctx SpecContext) {
			service := startDiscoveryService(ctx, settings.Plain)
			service.put(ctx, clusterSizeKey, "2")
			servers := service.newClients(ctx, 2)
			first, second, c := servers[0], servers[1], servers[0].cluster
			otherRegistration := "other=" + Must(c.Prepare()).PeerURL()
			getWatcherCount := func() float64 { return service.getMetric(ctx, "etcd_debugging_mvcc_watcher_total") }
			for range 2 {
				first.configure(nil)
				Eventually(ctx, getWatcherCount).Should(BeZero(), "the watchers on the service while no member runs")
				Expect(first.Spawn(ctx)).To(Succeed())
				Eventually(ctx, getWatcherCount).Should(BeEquivalentTo(1), "the watchers on the service while %s waits", first)
			}

			By("repeating the registration, and writing an invalid one and one for another token")
			registrations := Must(service.Client().Get(ctx, memberKeysPrefix, clientv3.WithPrefix())).Kvs
			Expect(registrations).To(HaveLen(1), "the registrations after two starts of %s", first)
			service.put(ctx, string(registrations[0].Key), string(registrations[0].Value))
			service.put(ctx, memberKeysPrefix+"0", "no name and URL")
			service.put(ctx, strings.Replace(memberKeysPrefix, discoveryToken, discoveryToken+"2", 1)+"0", otherRegistration)
			second.configure(nil)
			Expect(second.Spawn(ctx)).To(Succeed())
			Expect(errors.Join(first.AwaitReady(ctx), second.AwaitReady(ctx))).To(Succeed())
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
			Eventually(ctx, getWatcherCount).Should(BeZero(), "the watchers on the service after the cluster has formed")
		})

		It("a member refuses an invalid or duplicate URL in the registry, and does not join an existing cluster", ID("settings.discovery.refusals"), ReleaseOnly, func(ctx SpecContext) {
			service := startDiscoveryService(ctx, settings.Plain)
			service.put(ctx, clusterSizeKey, "2")
			s := service.newClients(ctx, 1)[0]
			s.expectRefusals(ctx, invalidSettings{settings.Values{"initial-cluster-state": "existing"}, "should not be set when joining|cannot fetch cluster info"})
			Expect(service.listRegistrations(ctx)).To(BeEmpty())
			for url, reasonPattern := range map[string]string{"no-scheme": "invalid peer URL", s.PeerURL(): "duplicate url"} {
				service.put(ctx, memberKeysPrefix+"0", "other="+url)
				s.expectRefusals(ctx, invalidSettings{nil, reasonPattern})
			}
		})

		It("a member verifies the service unless told not to, logs in, and retries until it is allowed to register", ID("settings.discovery.credentials"), ReleaseOnly, func(ctx SpecContext) {
			service := startDiscoveryService(ctx, settings.ServerTLS)
			service.put(ctx, clusterSizeKey, "1")
			s := service.newClients(ctx, 1)[0]
			s.baseValues["discovery-cacert"] = framework.Omit
			s.configure(settings.Values{"discovery-insecure-transport": "false"})
			Expect(s.Spawn(ctx)).To(Succeed())
			Eventually(ctx, service.Logs).Should(ContainSubstring("tls: bad certificate"), "the log of the service, which %s must not trust", s)
			Expect(s.Kill()).To(Succeed())
			Expect(service.listRegistrations(ctx)).To(BeEmpty())

			By("turning on auth in the service, with a user that has no permission")
			Must(service.Client().UserAdd(ctx, "member", "password"))
			Must(service.Client().RoleAdd(ctx, "member"))
			Must(service.Client().UserGrantRole(ctx, "member", "member"))
			service.enableAuth(ctx)
			root := Must(service.cluster.NewClient(clientv3.Config{Username: "root", Password: rootPassword}))
			values := settings.Values{"discovery-insecure-skip-tls-verify": "true", "discovery-user": "member", "discovery-password": "wrong"}
			Expect(s.checkRefusal(ctx, values, "authentication failed")).To(Succeed())
			values["discovery-password"] = "password"
			s.configure(values)
			Expect(s.Spawn(ctx)).To(Succeed())
			for index, step := range []string{"cluster status check", "register member itself"} {
				Eventually(ctx, s.getLatestOutput).Should(ContainSubstring(step), "the log of %s, which must retry", s)
				permission := []clientv3.PermissionType{clientv3.PermissionType(clientv3.PermRead), clientv3.PermissionType(clientv3.PermReadWrite)}[index]
				Must(root.RoleGrantPermission(ctx, "member", "/", "0", permission))
			}
			Expect(s.AwaitReady(ctx)).To(Succeed())

			Expect(s.Wipe()).To(Succeed())
			s.source = fromFile
			s.start(ctx, values)
		})
	})
}

func startDiscoveryService(ctx context.Context, security settings.Security) discoveryService {
	GinkgoHelper()
	env.SkipUnlessSupported(fixtures.V3Discovery)
	env.SkipInContainers("a container cannot reach the members of another cluster")
	defaults := omitSettings("log-level", "auth-token-ttl")
	s := newServers(ctx, fromFlags, framework.Config{Shape: settings.Shape{Client: security}, Settings: defaults})[0]
	s.start(ctx, settings.Values{"bcrypt-cost": "4"})
	return discoveryService{s}
}

// newClients prepares a cluster whose members find each other through the service.
func (service discoveryService) newClients(ctx context.Context, memberCount int) []*server {
	GinkgoHelper()
	servers := newServers(ctx, fromFlags, framework.Config{Members: memberCount, Settings: omitSettings("initial-cluster", "log-level")})
	for _, s := range servers {
		s.baseValues = settings.Values{"discovery-token": discoveryToken, "discovery-endpoints": service.ClientURL(), "discovery-dial-timeout": service.cluster.Config().Patience().String()}
		if files := service.cluster.ClientFiles(); strings.HasPrefix(service.ClientURL(), "https:") {
			s.baseValues["discovery-cacert"] = files.CA
			if service.cluster.Config().Shape.Client == settings.MutualTLS {
				s.baseValues["discovery-cert"], s.baseValues["discovery-key"] = files.Cert, files.Key
			}
		}
	}
	return servers
}

// listRegistrations returns the members' records, oldest first.
func (service discoveryService) listRegistrations(ctx context.Context) (registrations []string) {
	GinkgoHelper()
	for _, kv := range Must(service.Client().Get(ctx, memberKeysPrefix, clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend))).Kvs {
		registrations = append(registrations, string(kv.Value))
	}
	return registrations
}
