package proxy

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// refusal is a set of flags that a proxy must refuse, and text that its output must contain.
type refusal struct {
	flags settings.Values
	cause string
}

func expectRefusals(ctx context.Context, c *framework.Cluster, command string, refusals []refusal) {
	GinkgoHelper()
	for _, r := range refusals {
		boundedCtx, cancel := context.WithTimeout(ctx, c.Config().Patience())
		output, err := c.RunTool(boundedCtx, env.BinaryUnderTest(), newProxy(c, command, r.flags).buildInvocation())
		cancel()
		_, exited := errors.AsType[*framework.Exit](err)
		Expect(exited).To(BeTrue(), "%s %s must exit with an error, but the result was: %v", command, r.flags.Flags(), err)
		Expect(output).To(ContainSubstring(r.cause), "the output of %s %s", command, r.flags.Flags())
	}
}

// expectEvents reads the watch up to the value last. The events' revisions must count up from nextRevision.
func expectEvents(ctx context.Context, watch clientv3.WatchChan, nextRevision *int64, last string) {
	GinkgoHelper()
	for value := ""; value != last; {
		var response clientv3.WatchResponse
		Eventually(ctx, watch).Should(Receive(&response), "waiting for the event with the value %q", last)
		Expect(response.Err()).To(Succeed())
		for _, event := range response.Events {
			Expect(event.Kv.ModRevision).To(Equal(*nextRevision), "the revision of the next event")
			*nextRevision, value = *nextRevision+1, string(event.Kv.Value)
		}
	}
}

func registerLifecycleSpecs() {
	for command, subject := range map[string]string{grpcProxyCommand: "The gRPC proxy", gatewayCommand: "The gateway"} {
		Describe(subject, func() {
			It("serves writes and a watch without a gap while each member fails in turn", ID("proxy.failover."+command), func(ctx SpecContext) {
				c := startCluster(ctx, framework.Config{Members: 3})
				p := newProxy(c, command, settings.Values{"endpoints": strings.Join(c.Endpoints(), ",")})
				if command == gatewayCommand {
					p.flags["retry-delay"] = "100ms"
				}
				client := p.startProcess(ctx).newClient()
				putValue := func(value string) int64 {
					return RetryIdempotentCall(ctx, c, func(ctx context.Context) (*clientv3.PutResponse, error) { return client.Put(ctx, "key", value) }).Header.Revision
				}
				nextRevision := putValue("first")
				watch := client.Watch(ctx, "key", clientv3.WithRev(nextRevision))
				for i, m := range c.Members() {
					By("killing " + m.String())
					Expect(c.MoveLeader(ctx, c.Member((i+1)%3))).To(Succeed())
					Expect(m.Kill()).To(Succeed())
					putValue(m.Name)
					expectEvents(ctx, watch, &nextRevision, m.Name)
					Expect(m.Start(ctx)).To(Succeed())
				}
			})

			It("ends its streams on SIGTERM, and its clients resume when it is started again", ID("proxy.shutdown."+command), func(ctx SpecContext) {
				c := startCluster(ctx, framework.Config{})
				p, m := newProxy(c, command, nil).startProcess(ctx), c.Member(0)
				client, stream := p.newClient(), p.createWatch(ctx, &pb.WatchCreateRequest{Key: []byte("other")})
				nextRevision := putKey(ctx, client, "key", "before")
				watch := client.Watch(ctx, "key", clientv3.WithRev(nextRevision))
				expectEvents(ctx, watch, &nextRevision, "before")
				StopGracefully(ctx, p)
				Expect(framework.GetErrorCode(GetError(stream.receiveResponse()))).To(Equal(codes.Unavailable), "the end of a stream, which tells a client to retry")
				pollWatcherCount(ctx, m).Should(BeZero(), "the watchers that remain on the member")

				putKey(ctx, m.Client(), "key", "meanwhile")
				p.startProcess(ctx)
				expectEvents(ctx, watch, &nextRevision, "meanwhile")
			})

			It("uses --endpoints if --discovery-srv is empty, whatever the other discovery flags say", ID("proxy.flags.unused-discovery."+command), func(ctx SpecContext) {
				c := startCluster(ctx, framework.Config{})
				p := newProxy(c, command, settings.Values{"discovery-srv": "", "discovery-srv-name": "unused", "insecure-discovery": "true"})
				if command == gatewayCommand {
					p.flags["trusted-ca-file"] = filepath.Join(c.Dir(), "absent.pem") // It verifies only discovered endpoints.
				}
				Expect(p.startProcess(ctx).readWithTLS(p.withTimeout(ctx), p.tls)).To(Succeed())
			})

			It("reports to systemd that it is ready, and then serves calls", ID("proxy.systemd."+command), func(ctx SpecContext) {
				if runtime.GOOS != "linux" {
					env.Skip(env.SkipPlatform, "systemd and abstract sockets exist only on Linux")
				}
				c := startCluster(ctx, framework.Config{})
				address := &net.UnixAddr{Net: "unixgram", Name: "@etcdconform-" + rand.Text()}
				socket := Must(net.ListenUnixgram(address.Net, address))
				defer socket.Close()
				p := newProxy(c, command, nil)
				p.variables = []string{"NOTIFY_SOCKET=" + address.Name}
				p.startProcess(ctx)
				Expect(socket.SetDeadline(time.Now().Add(c.Config().Patience()))).To(Succeed())
				notification := make([]byte, 4096)
				size, err := socket.Read(notification)
				Expect(err).To(Succeed(), "waiting for the notification of the %s", command)
				Expect(string(notification[:size])).To(ContainSubstring("READY=1"))
				Expect(p.readWithTLS(p.withTimeout(ctx), p.tls)).To(Succeed(), "a read after the notification")
			})
		})
	}

	It("The gRPC proxy and the gateway refuse flags that cannot work, and name the cause", ID("proxy.flags.refusals"), NeedsMutualTLS, func(ctx SpecContext) {
		// Without a member, a proxy that ignored a flag's error would still exit, because it cannot connect.
		c := startCluster(ctx, framework.Config{})
		unused, named := leaseAddress(c), c.ClientFiles()
		absent := filepath.Join(c.Dir(), "absent.pem")
		expectRefusals(ctx, c, grpcProxyCommand, []refusal{
			{settings.Values{"resolver-prefix": "proxies"}, "resolver-ttl"},
			{settings.Values{"resolver-ttl": "5"}, "resolver-prefix"},
			{settings.Values{"resolver-prefix": "proxies", "resolver-ttl": "5", "advertise-client-url": ""}, "advertise-client-url"},
			{settings.Values{"listen-cipher-suites": "unknown"}, "cipher suite"},
			{settings.Values{"cert": named.Cert, "key": named.Key}, "Common Name"},
			{settings.Values{"listen-addr": c.Config().Host}, "missing port"},
			{settings.Values{"metrics-addr": "https://" + net.JoinHostPort(c.Config().Host, "65536")}, "invalid port"},
			{settings.Values{"metrics-addr": "%invalid"}, "%invalid"},
			{settings.Values{"cacert": absent}, "absent.pem"},
			{settings.Values{"cert-file": absent}, "absent.pem"},
			{settings.Values{"auto-tls": "true", "self-signed-cert-validity": "0"}, "greater than 0"},
			{settings.Values{"auto-tls": "true", "data-dir": named.Cert, "cert-file": "", "key-file": "", "trusted-ca-file": ""}, filepath.Base(named.Cert)},
			{settings.Values{"unknown-flag": "true"}, "unknown-flag"},
		})
		expectRefusals(ctx, c, gatewayCommand, []refusal{
			{settings.Values{"listen-addr": unused, "endpoints": "http://" + unused}, "should not resolve to the gateway"},
			{settings.Values{"endpoints": c.Config().Host}, "error parsing endpoint"},
			{settings.Values{"endpoints": ""}, "no endpoints"},
			{settings.Values{"listen-addr": c.Config().Host}, "listen address"},
			{settings.Values{"listen-addr": net.JoinHostPort(c.Config().Host, "65536")}, "invalid port"},
		})
	})
}
