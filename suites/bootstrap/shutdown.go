package bootstrap

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

func registerShutdownSpecs() {
	Describe("On SIGTERM, a member", Injects(framework.FaultGracefulStop), func() {
		DescribeTable("exits cleanly with clients of every kind attached, and starts again",
			func(ctx SpecContext, config framework.Config, choose func(context.Context, *framework.Cluster) *framework.Member) {
				if config.Shape.HTTPListener {
					requireHTTPListener()
				}
				c := env.StartCluster(ctx, calls.WithRequiredSettings(config))
				calls.WriteDataset(ctx, c)
				m := choose(ctx, c)
				expectClientsEnded := attachClients(ctx, c, m, calls.ListActiveStreams())
				StopGracefully(ctx, m)
				expectClientsEnded()
				expectRestartWithDataset(ctx, c, m)
			},
			Entry("if it is the only one", ID("bootstrap.shutdown.single"), framework.Config{}, chooseLeader),
			Entry("if it has no TLS", ID("bootstrap.shutdown.plain"), framework.Config{Shape: settings.Shape{Client: settings.Plain, Peer: settings.Plain}}, chooseLeader),
			Entry("if it has separate listeners for gRPC, HTTP and metrics", ID("bootstrap.shutdown.listeners"),
				framework.Config{Shape: settings.Shape{HTTPListener: true, MetricsListener: true}}, chooseLeader),
			Entry("if it is the leader", ID("bootstrap.shutdown.leader"), framework.Config{Members: 3}, chooseLeader),
			Entry("if it is a follower", ID("bootstrap.shutdown.follower"), ReleaseOnly, framework.Config{Members: 3}, func(ctx context.Context, c *framework.Cluster) *framework.Member {
				return Must(c.Followers(ctx))[0]
			}),
		)

		It("exits cleanly if it is a learner", ID("bootstrap.shutdown.learner"), ReleaseOnly, func(ctx SpecContext) {
			c := env.StartCluster(ctx, calls.WithRequiredSettings(framework.Config{}))
			calls.WriteDataset(ctx, c)
			m := Must(c.AddLearner(ctx))
			Expect(calls.Status.Invoke(ctx, calls.NewClient(c, m))).To(Succeed())
			StopGracefully(ctx, m)
			expectRestartWithDataset(ctx, c, m)
		})

		It("exits cleanly without a quorum, and before it is ready", ID("bootstrap.shutdown.without-quorum"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, calls.WithRequiredSettings(framework.Config{Members: 2}))
			calls.WriteDataset(ctx, c)
			m, followers := WaitForLeaderAndFollowers(ctx, c)
			expectClientsEnded := attachClients(ctx, c, m, calls.ListActiveStreams())
			Expect(followers[0].Kill()).To(Succeed())
			StopGracefully(ctx, m)
			expectClientsEnded()

			By("stopping it while it waits for a quorum to become ready")
			Expect(m.Launch(ctx)).To(Succeed())
			StopGracefully(ctx, m)
			expectRestartWithDataset(ctx, c, m)
		})

		It("refuses new connections, but lets a call in progress finish", ID("bootstrap.shutdown.drains"), NeedsMutualTLS, func(ctx SpecContext) {
			env.SkipInContainers("the engine's port forwarding accepts connections to a closed port")
			// etcd waits for 5 s plus two election timeouts.
			c := env.StartCluster(ctx, calls.WithRequiredSettings(calls.WithStableLeader(framework.Config{})))
			calls.WriteDataset(ctx, c)
			m := c.Member(0)
			stream := Must(pb.NewMaintenanceClient(Must(m.Dial(grpc.WithStaticStreamWindowSize(64<<10)))).Snapshot(ctx, &pb.SnapshotRequest{}))
			content := Must(stream.Recv()).Blob
			stopped := make(chan error, 1)
			go func() { stopped <- m.Stop(ctx) }()
			awaitPortClosed(ctx, c, m.ClientURL())
			for {
				response, err := stream.Recv()
				if errors.Is(err, io.EOF) {
					break
				}
				Expect(err).To(Succeed(), "a snapshot that began before SIGTERM, after %d bytes", len(content))
				content = append(content, response.Blob...)
			}
			checksum := sha256.Sum256(content[:len(content)-sha256.Size])
			Expect(content[len(content)-sha256.Size:]).To(Equal(checksum[:]), "the checksum of the snapshot")
			Expect(<-stopped).To(Succeed())
		})

		It("commits its database, so that the file has every acknowledged write", ID("bootstrap.shutdown.commits"), func(ctx SpecContext) {
			expectCommitOnStop(ctx, (*framework.Member).Stop)
		})

		Describe("exits cleanly and loses nothing", Injects(framework.FaultSlowDisk), func() {
			It("during a defragmentation", ID("bootstrap.shutdown.during-defragmentation"), func(ctx SpecContext) {
				c := env.StartCluster(ctx, calls.WithRequiredSettings(framework.Config{DiskFaults: true}))
				calls.WriteDataset(ctx, c)
				m := c.Member(0)
				fault := Must(m.InjectDiskLatency(framework.DiskSelector{Operations: framework.DiskSync, Files: framework.FileDefragmentationCopy}, time.Second))
				callCtx, cancel := context.WithCancel(ctx)
				defer cancel()
				go func() { _, _ = pb.NewMaintenanceClient(m.Conn()).Defragment(callCtx, &pb.DefragmentRequest{}) }()
				Expect(fault.AwaitEffect(ctx)).To(Succeed())
				cancel() // The member then does not wait for the call.
				StopGracefully(ctx, m)
				Expect(fault.Remove()).To(Succeed())
				expectRestartWithDataset(ctx, c, m)
			})

			DescribeTable("during the transfer of a raft snapshot",
				func(ctx SpecContext, stopsSender bool) {
					c := env.StartCluster(ctx, calls.WithRequiredSettings(WithFrequentSnapshots(framework.Config{DiskFaults: true})))
					calls.WriteDataset(ctx, c)
					Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())
					receiver := Must(c.Prepare())
					Expect(c.RegisterLearner(ctx, receiver)).To(Succeed())
					fault := Must(receiver.InjectDiskLatency(framework.DiskSelector{Operations: framework.DiskSync, Files: framework.FileReceivedSnapshot}, 3*time.Second))
					Expect(receiver.Launch(ctx)).To(Succeed())
					Expect(fault.AwaitEffect(ctx)).To(Succeed())
					stopped := receiver
					if stopsSender {
						stopped = c.Member(0)
					}
					StopGracefully(ctx, stopped)
					Expect(fault.Remove()).To(Succeed())
					expectRestartWithDataset(ctx, c, stopped)
					Expect(receiver.AwaitReady(ctx)).To(Succeed())
					expectDataset(ctx, receiver)
				},
				Entry("that it sends", ID("bootstrap.shutdown.sending-snapshot"), true),
				Entry("that it receives", ID("bootstrap.shutdown.receiving-snapshot"), false),
			)
		})
	})
}

func chooseLeader(ctx context.Context, c *framework.Cluster) *framework.Member {
	return Must(c.Leader(ctx))
}

// attachClients opens the streams on m. The function that it returns checks that each has ended with an error.
func attachClients(ctx context.Context, c *framework.Cluster, m *framework.Member, streams []calls.Stream) (expectEnded func()) {
	GinkgoHelper()
	client := calls.NewClient(c, m)
	waitFuncs := map[string]calls.WaitFunc{}
	for _, stream := range streams {
		wait, err := stream.Open(ctx, client)
		Expect(err).To(Succeed(), "opening %s", stream.Name)
		waitFuncs[stream.Name] = wait
	}
	return func() {
		GinkgoHelper()
		for name, wait := range waitFuncs {
			result := make(chan error, 1)
			go func() { result <- wait() }()
			Eventually(ctx, result).Should(Receive(HaveOccurred()), "%s must end with an error when %s exits", name, m)
		}
	}
}

// expectRestartWithDataset starts the members that are down, which need the ports and file locks of their last process.
func expectRestartWithDataset(ctx context.Context, c *framework.Cluster, m *framework.Member) {
	GinkgoHelper()
	Expect(c.StartAll(ctx)).To(Succeed())
	expectDataset(ctx, m)
}

func expectDataset(ctx context.Context, m *framework.Member) {
	GinkgoHelper()
	Eventually(ctx, func() (*clientv3.GetResponse, error) {
		return m.Client().Get(ctx, calls.DatasetPrefix, clientv3.WithPrefix(), clientv3.WithCountOnly(), clientv3.WithSerializable())
	}).Should(HaveField("Count", BeEquivalentTo(calls.DatasetKeyCount)), "the keys of %s", m)
}

// expectCommitOnStop checks that stop commits writes that neither etcd's timer nor its batch limit has committed.
func expectCommitOnStop(ctx context.Context, stop func(*framework.Member, context.Context) error) {
	GinkgoHelper()
	c := env.StartCluster(ctx, framework.Config{Settings: settings.Values{"backend-batch-interval": "1h", "auto-compaction-retention": "0"}})
	m := c.Member(0)
	writeRandomValues(ctx, c, m, "a", "b", "c")
	revision := Must(m.Status(ctx)).Header.Revision
	Expect(stop(m, ctx)).To(Succeed())
	db := Must(bbolt.Open(Must(m.Files(framework.Database))[0], 0o600, &bbolt.Options{ReadOnly: true, Timeout: c.Config().Patience()}))
	defer db.Close()
	tx := Must(db.Begin(false))
	defer tx.Rollback() //nolint:errcheck // The transaction only reads.
	// A new store is at revision 1, and each put adds one record.
	Expect(tx.Bucket([]byte("key")).Stats().KeyN).To(BeEquivalentTo(revision-1), "the revisions in the database file of %s", m)
}

func awaitPortClosed(ctx context.Context, c *framework.Cluster, rawURL string) {
	GinkgoHelper()
	address := Must(url.Parse(rawURL)).Host
	Expect(c.Await(ctx, address+" to refuse connections", func(ctx context.Context) error {
		conn, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
		if err != nil {
			return ctx.Err()
		}
		return errors.Join(fmt.Errorf("%s accepts them", address), conn.Close())
	})).To(Succeed())
}
