package settings

import (
	"context"
	"encoding/base64"
	"net/http"
	"runtime"
	"strconv"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// rangeRequest reads the key "key" through the JSON gateway.
var rangeRequest = httpRequest{path: "/v3/kv/range", body: `{"key": "a2V5"}`}

func registerListenerSpecs() {
	Describe("Each listener", NeedsMutualTLS, func() {
		It("serves the APIs of its flag and no others, over TLS, plaintext and Unix sockets", ID("settings.listeners.services"), func(ctx SpecContext) {
			for _, s := range listListeningServers(ctx, flagsAndFile, "enable-grpc-gateway") {
				advertisedURLs := []string{s.listeners[0].formatURL(), s.listeners[1].formatURL()}
				s.start(ctx, settings.Values{"advertise-client-urls": advertisedURLs[0] + "," + advertisedURLs[1]})
				Expect(Must(s.Membership(ctx))[0].ClientURLs).To(ConsistOf(advertisedURLs), "the client URLs in the member list of %s", s)
				for _, l := range s.listeners {
					value := l.formatURL()
					s.put(ctx, "key", value)
					if l.serves(grpcAPI) {
						l.expectGRPCServices(ctx, value)
					} else {
						Expect(l.readKey(ctx)).NotTo(Succeed(), "%s must not serve gRPC", l)
					}
					if l.services == grpcAPI {
						response, _ := l.sendHTTP(ctx, rangeRequest)
						Expect(response.Status).NotTo(Equal(http.StatusOK), "%s must not serve HTTP", l)
						continue
					}
					l.expectStatus(ctx, httpRequest{path: "/health"}, selectStatus(l.serves(httpAPI|metricsAPI)))
					l.expectStatus(ctx, httpRequest{path: "/version"}, selectStatus(l.serves(httpAPI|peerAPI)))
					l.expectStatus(ctx, httpRequest{path: "/members"}, selectStatus(l.serves(peerAPI)))
					l.expectStatus(ctx, httpRequest{path: "/debug/vars"}, selectStatus(l.serves(httpAPI)))
					if response := l.expectStatus(ctx, rangeRequest, selectStatus(l.serves(httpAPI))); l.serves(httpAPI) {
						Expect(response.Body).To(ContainSubstring(base64.StdEncoding.EncodeToString([]byte(value))), "the value from %s", l)
					}
				}
				StopGracefully(ctx, s)
			}
		})

		It("shares its TCP port with another socket only under --socket-reuse-port", ID("settings.listeners.reuse-port"), ReleaseOnly, func(ctx SpecContext) {
			const setting = "socket-reuse-port"
			env.RequireSettings(settings.Values{setting: "true"})
			if runtime.GOOS == "windows" {
				env.Skip(env.SkipTarget, "etcd for Windows has no SO_REUSEPORT")
			}
			for _, s := range listListeningServers(ctx, flagsAndFile, setting, "socket-reuse-address") {
				for _, values := range []settings.Values{{"socket-reuse-address": "true"}, {setting: "true"}} {
					s.start(ctx, values)
					isShared, _ := strconv.ParseBool(values[setting])
					for _, l := range s.listeners {
						if l.isUnixSocket() {
							continue
						}
						socket, err := transport.NewListenerWithOpts(l.address, "http", transport.WithSocketOpts(&transport.SocketOpts{ReusePort: true}))
						if err == nil {
							Expect(socket.Close()).To(Succeed())
						}
						Expect(err == nil).To(Equal(isShared), "whether a socket with SO_REUSEPORT can bind the port of %s (error: %v)", l, err)
					}
				}
			}
		})
	})
}

// readKey makes one gRPC call on a connection of its own.
func (l listener) readKey(ctx context.Context) error {
	return GetError(pb.NewKVClient(l.dialGRPC()).Range(ctx, &pb.RangeRequest{Key: []byte("key")}))
}

// expectGRPCServices makes a call to each gRPC service. expectedValue is the value of the key "key".
func (l listener) expectGRPCServices(ctx context.Context, expectedValue string) {
	GinkgoHelper()
	By("calling each gRPC service through " + l.String())
	conn, name := l.dialGRPC(), []byte("name/"+l.address)
	Expect(pb.NewKVClient(conn).Range(ctx, &pb.RangeRequest{Key: []byte("key")})).To(HaveField("Kvs", HaveExactElements(HaveField("Value", []byte(expectedValue)))))
	Expect(pb.NewClusterClient(conn).MemberList(ctx, &pb.MemberListRequest{})).To(HaveField("Members", HaveLen(1)))
	Expect(pb.NewMaintenanceClient(conn).Status(ctx, &pb.StatusRequest{})).To(HaveField("Leader", l.server.ID()))
	Expect(pb.NewAuthClient(conn).UserList(ctx, &pb.AuthUserListRequest{})).To(HaveField("Users", BeEmpty()))
	Expect(healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{})).To(HaveField("Status", healthpb.HealthCheckResponse_SERVING))
	lease := Must(pb.NewLeaseClient(conn).LeaseGrant(ctx, &pb.LeaseGrantRequest{TTL: 3600})).ID
	Expect(v3lockpb.NewLockClient(conn).Lock(ctx, &v3lockpb.LockRequest{Name: name, Lease: lease})).To(HaveField("Key", Not(BeEmpty())))
	Expect(v3electionpb.NewElectionClient(conn).Campaign(ctx, &v3electionpb.CampaignRequest{Name: append(name, 'e'), Lease: lease})).To(HaveField("Leader.Lease", lease))

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream := Must(pb.NewWatchClient(conn).Watch(ctx))
	Expect(stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{Key: name}}})).To(Succeed())
	Expect(stream.Recv()).To(HaveField("Created", true))
}
