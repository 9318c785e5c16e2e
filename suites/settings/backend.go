package settings

import (
	"context"
	"fmt"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/internal/sleep"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const commitMetric = "etcd_disk_backend_commit_duration_seconds"

func registerBackendSpecs() {
	Describe("A member", func() {
		It("commits its database after --backend-batch-limit writes or --backend-batch-interval, and not before", ID("settings.backend.batching"), func(ctx SpecContext) {
			const batchLimit, batchCount = 3, 12
			for _, src := range flagsAndFile {
				s := newServer(ctx, src, "backend-batch-interval", "backend-batch-limit", retentionSetting)
				s.baseValues["snapshot-count"] = rareSnapshotCount
				s.start(ctx, nil)
				// Setting the versions commits too, which must be over before commits are counted.
				Expect(s.cluster.AwaitClusterVersion(ctx, s.Version().MajorMinor())).To(Succeed())
				if s.Version().Has(fixtures.StorageVersion) {
					Expect(s.cluster.AwaitStorageVersion(ctx, s.Version().MajorMinor())).To(Succeed())
				}
				for range 2 {
					commitCount := s.getMetric(ctx, commitMetric)
					s.writeRevisions(ctx, 1)
					Eventually(ctx, func() float64 { return s.getMetric(ctx, commitMetric) }).WithPolling(100*time.Millisecond).Should(BeNumerically(">", commitCount), "the commits of %s after a write", s)
				}
				StopGracefully(ctx, s)

				s.start(ctx, settings.Values{"backend-batch-interval": "1h", "backend-batch-limit": strconv.Itoa(batchLimit)})
				commitCount := s.getMetric(ctx, commitMetric)
				for range batchLimit * batchCount {
					s.writeRevisions(ctx, 1)
					Expect(sleep.For(ctx, 40*time.Millisecond)).To(Succeed()) // The writes span many default intervals.
				}
				// The start leaves a batch that is not empty, which can add one commit.
				Expect(s.getMetric(ctx, commitMetric)-commitCount).To(BeElementOf(float64(batchCount), float64(batchCount+1)), "the commits of %s during %d writes", s, batchLimit*batchCount)
			}
		})

		It("defragments at its start only if that frees --bootstrap-defrag-threshold-megabytes", ID("settings.backend.defragment-at-start"), func(ctx SpecContext) {
			// The margin is for the few pages that each start frees or uses.
			const setting, mebibyte, margin = "bootstrap-defrag-threshold-megabytes", 1 << 20, 256 << 10
			env.RequireSettings(settings.Values{setting: "1"})
			for _, src := range listSourcesForRenamedSettings() {
				s := newServer(ctx, src, setting, retentionSetting, "max-request-bytes")
				getFreeBytes := func() int64 {
					status := Must(s.Status(ctx))
					return status.DbSize - status.DbSizeInUse
				}
				s.start(ctx, nil)
				// The next write copies the value's page, so the compaction frees 2.5 MiB, which is midway between two thresholds.
				Expect(putValueOfSize(ctx, s.Conn(), 5*mebibyte/4)).To(Succeed())
				Must(s.Client().Defragment(ctx, s.ClientURL()))
				Must(s.Client().Compact(ctx, s.put(ctx, "key", "kept"), clientv3.WithCompactPhysical()))
				contents := s.readContents(ctx)
				StopGracefully(ctx, s)

				s.start(ctx, nil)
				freeBytes := getFreeBytes()
				Expect(freeBytes).To(BeNumerically(">", mebibyte+margin/2), "the free bytes in the database of %s", s)
				s.start(ctx, settings.Values{setting: fmt.Sprint((freeBytes+margin)/mebibyte + 1)})
				Expect(getFreeBytes()).To(BeNumerically("~", freeBytes, margin), "the free bytes in the database of %s", s)
				s.start(ctx, settings.Values{setting: fmt.Sprint(max(1, (freeBytes-margin)/mebibyte))})
				Expect(getFreeBytes()).To(BeNumerically("<", margin), "the free bytes in the database of %s, which had %d", s, freeBytes)
				s.expectContents(ctx, contents)
				s.writeRevisions(ctx, 1)
				contents = s.readContents(ctx)
				s.start(ctx, nil)
				s.expectContents(ctx, contents)
			}
		})

		It("reports NOT_SERVING to gRPC health checks during a defragmentation only under StopGRPCServiceOnDefrag", ID("settings.backend.health-during-defragmentation"), Injects(framework.FaultSlowDisk), func(ctx SpecContext) {
			gate := settings.Values{"feature-gates": "StopGRPCServiceOnDefrag=true"}
			env.RequireSettings(gate)
			for _, src := range listSourcesForRenamedSettings() {
				s := newServers(ctx, src, framework.Config{DiskFaults: true, Settings: omitSettings("experimental-stop-grpc-service-on-defrag")})[0]
				s.start(ctx, nil)
				s.expectHealthDuringDefragmentation(ctx, healthpb.HealthCheckResponse_SERVING)
				s.start(ctx, gate)
				s.expectHealthDuringDefragmentation(ctx, healthpb.HealthCheckResponse_NOT_SERVING)
			}
		})

		It("gives the same answers under settings that only tune it, and takes 0 for a default and a negative quota for none", ID("settings.backend.same-answers"), func(ctx SpecContext) {
			s := newServer(ctx, fromFlags, retentionSetting)
			var contents *Contents
			for _, values := range []settings.Values{
				{"quota-backend-bytes": "-1"},
				{"quota-backend-bytes": "0", "snapshot-count": "0", "compaction-batch-limit": "0", "backend-batch-limit": "0", "backend-batch-interval": "0s"},
				{"backend-bbolt-freelist-type": "array"},
				{"backend-bbolt-freelist-type": "map"},
				{"feature-gates": "TxnModeWriteWithSharedBuffer=false"},
				{"feature-gates": "AllAlpha=true,AllBeta=false"},
			} {
				if !s.Version().Has(fixtures.FeatureGates) && !env.AcceptsSettings(s.Binary, values) {
					continue
				}
				if s.start(ctx, values); contents != nil {
					s.expectContents(ctx, *contents)
				}
				s.expectCorrectAnswers(ctx)
				contents = new(s.readContents(ctx))
			}
		})
	})
}

// expectHealthDuringDefragmentation checks the gRPC health status while a defragmentation is stalled, and after it.
func (s *server) expectHealthDuringDefragmentation(ctx context.Context, expected healthpb.HealthCheckResponse_ServingStatus) {
	GinkgoHelper()
	getStatus := func() string {
		return Must(healthpb.NewHealthClient(s.Conn()).Check(ctx, &healthpb.HealthCheckRequest{})).Status.String()
	}
	Expect(getStatus()).To(Equal("SERVING"), "the health of %s before a defragmentation", s)
	fault := Must(s.InjectDiskLatency(framework.DiskSelector{Operations: framework.DiskSync, Files: framework.FileDefragmentationCopy}, time.Hour))
	result := make(chan error, 1)
	go func() { result <- GetError(pb.NewMaintenanceClient(s.Conn()).Defragment(ctx, &pb.DefragmentRequest{})) }()
	Expect(fault.AwaitEffect(ctx)).To(Succeed())
	Expect(getStatus()).To(Equal(expected.String()), "the health of %s during a defragmentation", s)
	Expect(fault.Remove()).To(Succeed())
	Expect(<-result).To(Succeed(), "defragmenting %s", s)
	Expect(getStatus()).To(Equal("SERVING"), "the health of %s after a defragmentation", s)
}

// expectCorrectAnswers uses transactions, a lease, a compaction and a defragmentation, and checks each result.
func (s *server) expectCorrectAnswers(ctx context.Context) {
	GinkgoHelper()
	client := s.Client()
	lease := Must(client.Grant(ctx, 3600)).ID
	revision := s.put(ctx, "key", "old")
	for _, isCurrent := range []bool{true, false} {
		response := Must(client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision("key"), "=", revision)).
			Then(clientv3.OpPut("key", "new", clientv3.WithLease(lease)), clientv3.OpGet("key")).Else(clientv3.OpPut("other", ""), clientv3.OpGet("key")).Commit())
		Expect(response.Succeeded).To(Equal(isCurrent), "the result of a comparison on %s", s)
		Expect(response.Responses[1].GetResponseRange().Kvs).To(HaveExactElements(HaveField("Value", []byte("new"))), "a read in a transaction on %s", s)
	}
	Expect(client.KeepAliveOnce(ctx, lease)).To(HaveField("TTL", int64(3600)), "a renewal on %s", s)
	Must(client.Compact(ctx, Must(client.Revoke(ctx, lease)).Header.Revision, clientv3.WithCompactPhysical()))
	Must(client.Defragment(ctx, s.ClientURL()))
	Expect(s.isCompacted(ctx, revision)).To(BeTrue(), "whether %s has compacted revision %d", s, revision)
	Expect(client.Get(ctx, "key")).To(And(HaveField("Kvs", BeEmpty()), HaveField("Header.Revision", revision+3)), "the key of a revoked lease on %s", s)
}
