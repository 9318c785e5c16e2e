package recovery

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerMaintenanceSpecs() {
	Describe("Defragmentation", func() {
		It("frees the space of compacted history, and keeps all else", ID("recovery.defrag.frees-space"), Smoke, func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m := c.Member(0)
			before := fragmentDatabase(ctx, c, m)
			Must(m.Client().Defragment(ctx, m.ClientURL()))
			expectDefragmented(ctx, m)
			expectInService(ctx, c, before, m)
			Expect(GetError(m.Client().Get(ctx, "k", clientv3.WithRev(2)))).To(FailWith(rpctypes.ErrCompacted))
		})

		It("by etcdutl does the same for a member that is down", ID("recovery.defrag.offline"), Uses(env.RoleEtcdutl), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m := c.Member(0)
			before := fragmentDatabase(ctx, c, m)
			Expect(m.Kill()).To(Succeed())
			Must(runEtcdutl(ctx, c, "defrag", "--data-dir", m.DataDir))
			Expect(m.Start(ctx)).To(Succeed())
			expectDefragmented(ctx, m)
			expectInService(ctx, c, before, m)
		})

		It("followed by a crash applies no write twice", ID("recovery.defrag.then-crash"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Settings: getDeferredCommitSettings()})
			m := c.Member(0)
			populateStore(ctx, c, m, "")
			before := readContents(ctx, c, m)
			Must(m.Client().Defragment(ctx, m.ClientURL()))
			killAndRestart(ctx, m)
			expectInService(ctx, c, before, m)
		})

		It("cut short by a crash leaves the old database in force, and its copy is cleared away", ID("recovery.defrag.interrupted"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m := c.Member(0)
			populateStore(ctx, c, m, "")
			before := readContents(ctx, c, m)
			Expect(m.Kill()).To(Succeed())
			// Until its last step, a defragmentation changes nothing but a temporary file like this one.
			database := Must(m.Files(framework.Database))[0]
			partial, content := database+".tmp.12345", Must(os.ReadFile(database))
			Expect(os.WriteFile(partial, content[:len(content)/2], 0o600)).To(Succeed())
			Expect(m.Start(ctx)).To(Succeed())
			if _, err := os.Stat(partial); err == nil {
				env.RecordFinding(NewViolation(defragLeftoverCode, fmt.Errorf("%s started, but left the copy of an interrupted defragmentation on its disk", m)))
			}
			Must(m.Client().Defragment(ctx, m.ClientURL()))
			expectInService(ctx, c, before, m)
		})

		It("that fails leaves the member in service", ID("recovery.defrag.failed"), func(ctx SpecContext) {
			config := framework.Config{}
			// Otherwise the job that purges old snapshots could find the directory gone, and end the member.
			if noPurge := (settings.Values{"max-snapshots": "0"}); env.AcceptsSettings(env.BinaryUnderTest(), noPurge) {
				config.Settings = noPurge
			}
			c := env.StartCluster(ctx, config)
			m := c.Member(0)
			populateStore(ctx, c, m, "")
			before := readContents(ctx, c, m)

			By("defragmenting with no directory for the new file")
			directory := filepath.Dir(Must(m.Files(framework.Database))[0])
			if err := os.Rename(directory, directory+".away"); err != nil {
				env.Skip(env.SkipPlatform, "a directory with open files cannot be moved here: "+err.Error())
			}
			_, err := pb.NewMaintenanceClient(m.Conn()).Defragment(ctx, &pb.DefragmentRequest{})
			Expect(os.Rename(directory+".away", directory)).To(Succeed())
			if err == nil {
				env.AbortAsInconclusive("the defragmentation succeeded")
			}
			expectInService(ctx, c, before, m)
			Must(m.Client().Defragment(ctx, m.ClientURL()))
		})

		It("of each member in turn, under writes and with a crash after it, loses nothing", ID("recovery.defrag.under-writes"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 3, Settings: getDeferredCommitSettings()})
			traffic := StartTraffic(c, WithCompaction())
			for _, m := range c.Members() {
				Expect(traffic.Flows(ctx)).To(Succeed())
				Must(m.Client().Defragment(ctx, m.ClientURL()))
			}
			Expect(c.KillAll()).To(Succeed())
			Expect(c.StartAll(ctx)).To(Succeed())
			Expect(traffic.Flows(ctx)).To(Succeed())
			Expect(traffic.Verify(ctx)).To(Succeed())
		})
	})

	Describe("A snapshot that its client abandons", func() {
		It("holds up neither writes nor defragmentation", ID("recovery.snapshot.abandoned"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m := c.Member(0)
			fragmentDatabase(ctx, c, m)
			// The database is far larger than this window, so the member has to wait for the reader.
			conn := Must(m.Dial(grpc.WithStaticStreamWindowSize(64<<10), grpc.WithStaticConnWindowSize(64<<10)))
			stream := Must(pb.NewMaintenanceClient(conn).Snapshot(ctx, &pb.SnapshotRequest{}))
			Expect(Must(stream.Recv()).RemainingBytes).To(BeNumerically(">", unusedBytes/2), "the bytes of the snapshot still to come")

			timeoutCtx, cancel := context.WithTimeout(ctx, c.Config().Patience())
			defer cancel()
			By("writing while the snapshot is stalled")
			putKey(timeoutCtx, c, m, "meanwhile", "v")
			before := readContents(timeoutCtx, c, m)
			By("defragmenting after the client has gone")
			conn.Close()
			Must(m.Client().Defragment(timeoutCtx, m.ClientURL()))
			expectInService(ctx, c, before, m)
		})
	})
}

// unusedBytes is how many bytes fragment leaves unused.
const unusedBytes = 1 << 20

// fragmentDatabase leaves a database that is mostly free space.
func fragmentDatabase(ctx context.Context, c *framework.Cluster, m *framework.Member) Contents {
	GinkgoHelper()
	Expect(WriteKeys(ctx, m.Client(), "garbage/", 32, unusedBytes/32)).To(Succeed())
	// A snapshot commits the garbage, which could otherwise be dropped before it reaches the file.
	Must(m.SaveSnapshot(ctx))
	deleteKeys(ctx, c, m, "garbage/", clientv3.WithPrefix())
	compact(ctx, c, m, putKey(ctx, c, m, "k", "v"), clientv3.WithCompactPhysical())
	populateStore(ctx, c, m, "")
	if size := Must(m.Status(ctx)).DbSize; size < unusedBytes {
		env.AbortAsInconclusive(fmt.Sprintf("the database has only %d bytes before defragmentation", size))
	}
	return readContents(ctx, c, m)
}

func expectDefragmented(ctx context.Context, m *framework.Member) {
	GinkgoHelper()
	status := Must(m.Status(ctx))
	Expect(status.DbSize).To(BeNumerically("<", unusedBytes/2), "the bytes in the database of %s after defragmentation", m)
	Expect(status.DbSizeInUse).To(And(BeNumerically(">", 0), BeNumerically("<=", status.DbSize)), "the bytes in use in the database of %s after defragmentation", m)
}
