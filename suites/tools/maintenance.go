package tools

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// fragmentedBytes is how much free space fragmentDatabase leaves, at least.
const fragmentedBytes = 1 << 20

// fragmentDatabase writes large values, deletes them, and compacts the whole history.
func fragmentDatabase(ctx context.Context, m *framework.Member) {
	GinkgoHelper()
	Expect(WriteKeys(ctx, m.Client(), "large/", 8, fragmentedBytes/4)).To(Succeed())
	// A hash commits the pending writes, so that the values take space before they are freed.
	Must(pb.NewMaintenanceClient(m.Conn()).Hash(ctx, &pb.HashRequest{}))
	Must(m.Client().Delete(ctx, "large/", clientv3.WithPrefix()))
	Must(m.Client().Compact(ctx, putKey(ctx, m, "last", "v"), clientv3.WithCompactPhysical()))
}

func formatPreviousMinor() string {
	version := env.BinaryUnderTest().Version
	return fmt.Sprintf("%d.%d", version.Major, version.Minor-1)
}

func registerMaintenanceSpecs() {
	It("endpoint prints a member's status, hash and health in each format", ID("tools.endpoint.formats"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		writeSampleKeys(ctx, m)
		Expect(ctl.cluster.AwaitStorageVersion(ctx, m.Version().MajorMinor())).To(Succeed()) // No raft entry follows.
		url, status := m.ClientURL(), Must(m.Status(ctx))
		Expect(ctl.readTable("endpoint status")).To(HaveExactElements(haveCells(map[string]string{
			"endpoint": url, "id": formatID(m.ID()), "version": status.Version, "is leader": "true", "is learner": "false", "errors": "",
			"raft term": fmt.Sprint(status.RaftTerm), "raft index": fmt.Sprint(status.RaftIndex), "raft applied index": fmt.Sprint(status.RaftAppliedIndex),
		})))
		Expect(ctl.readOutput("endpoint status")).To(And(HavePrefix("%s, %x, %s, ", url, m.ID(), status.Version),
			ContainSubstring(", true, false, %d, %d, %d, ", status.RaftTerm, status.RaftIndex, status.RaftAppliedIndex)))
		ctl.expectFields([]field{newField("Version", status.Version), newField("Leader", m.ID()), newField("RaftIndex", status.RaftIndex), newField("Endpoint", url)}, "endpoint status")
		type endpointResult struct {
			Endpoint string
			Health   bool
			Status   *pb.StatusResponse
			HashKV   *pb.HashKVResponse
		}
		Expect(readJSON[[]endpointResult](ctl, "endpoint status")).To(HaveExactElements(And(
			HaveField("Endpoint", url), HaveField("Status.Header.Revision", status.Header.Revision), HaveField("Status.Leader", m.ID()), HaveField("Status.DbSize", Not(BeZero())),
		)))

		newest, past := Must(m.Client().HashKV(ctx, url, 0)).Hash, Must(m.Client().HashKV(ctx, url, 5)).Hash
		Expect(ctl.readOutput("endpoint hashkv")).To(HavePrefix("%s, %d", url, newest))
		Expect(ctl.readTable("endpoint hashkv --rev=5")).To(HaveExactElements(haveCells(map[string]string{"endpoint": url, "hash": fmt.Sprint(past)})))
		ctl.expectFields([]field{newField("Endpoint", url), newField("Hash", newest)}, "endpoint hashkv")
		Expect(readJSON[[]endpointResult](ctl, "endpoint hashkv")).To(HaveExactElements(HaveField("HashKV.Hash", newest)))
		ctl.expectFailure("future revision", "endpoint hashkv --rev=99")

		health := ctl.runCommand("endpoint health")
		health.expectExitCode(0)
		Expect(health.stdout.String() + health.stderr.String()).To(ContainSubstring(url + " is healthy"))
		Expect(readJSON[[]endpointResult](ctl, "endpoint health")).To(HaveExactElements(endpointResult{Endpoint: url, Health: true}))
		Expect(readRevision(ctx, m)).To(Equal(status.Header.Revision), "the revision after commands that only inspect")
	})

	It("alarm lists and disarms every alarm, and endpoint health fails while there is one", ID("tools.alarm.disarm"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		ctl.expectOutput("", "alarm list")
		raiseAlarm := func(id uint64) {
			Must(pb.NewMaintenanceClient(m.Conn()).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: id, Alarm: pb.AlarmType_NOSPACE}))
		}
		raiseAlarm(m.ID())
		line := fmt.Sprintf(`memberID: ?%d +alarm: ?NOSPACE ?\n`, m.ID())
		Expect(ctl.readOutput("alarm list")).To(MatchRegexp("^" + line + "$"))
		ctl.expectMessage("json", (*pb.AlarmResponse)(Must(m.Client().AlarmList(ctx))), "alarm list")
		ctl.expectFields([]field{newField("AlarmType", pb.AlarmType_NOSPACE)}, "alarm list")
		Expect(ctl.readOutput("endpoint status")).To(ContainSubstring("NOSPACE"))
		if ctl.hasFeature(fixtures.HealthWithAlarms) {
			ctl.expectFailure("NOSPACE", "endpoint health")
		}
		raiseAlarm(99)
		Expect(ctl.readOutput("alarm disarm")).To(And(MatchRegexp(line), MatchRegexp(`memberID: ?99 `)))
		Expect(ListAlarms(ctx, m)).To(BeEmpty())
	})

	It("defrag frees the space of compacted history, and keeps all else", ID("tools.defrag.frees-space"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		writeSampleKeys(ctx, m)
		fragmentDatabase(ctx, m)
		size, contents := Must(m.Status(ctx)).DbSize, Must(ReadContents(ctx, m, ContentsQuery{}))
		Expect(ctl.readOutput("defrag")).To(HavePrefix("Finished defragmenting etcd member[%s]", m.ClientURL()))
		Expect(m.Status(ctx)).To(HaveField("DbSize", BeNumerically("<", size-fragmentedBytes)), "the size of a database that had %d bytes", size)
		Expect(CompareContents(contents, Must(ReadContents(ctx, m, ContentsQuery{})))).To(Succeed())
	})

	It("snapshot save writes a private file that restores the store, and no file if it fails", ID("tools.snapshot.save"), Uses(env.RoleEtcdutl), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		c, path := ctl.cluster, filepath.Join(ctl.cluster.Dir(), "backup.db")
		writeSampleKeys(ctx, m)
		contents := Must(ReadContents(ctx, m, ContentsQuery{}))
		ctl.withEndpoints(m.ClientURL(), m.ClientURL()).expectFailure("one selected node", "snapshot save", path)
		ctl.expectFailure("absent", "snapshot save", filepath.Join(c.Dir(), "absent", "backup.db"))
		Expect(filepath.Glob(path + "*")).To(BeEmpty())

		Expect(ctl.readOutput("snapshot save", path)).To(HavePrefix("Snapshot saved at %s\n", path))
		Expect(filepath.Glob(path+"*")).To(HaveExactElements(path), "a temporary file must not remain")
		Expect(Must(os.Stat(path)).Mode().Perm()&0o077).To(BeZero(), "the permissions of others on a snapshot")
		snapshot := Must(os.ReadFile(path))
		Expect(sha256.Sum256(snapshot[:len(snapshot)-sha256.Size])).To(Equal([sha256.Size]byte(snapshot[len(snapshot)-sha256.Size:])), "the checksum at its end")
		putKey(ctx, m, "later", "v")
		Expect(c.Restore(ctx, framework.Restore{Snapshot: path, Tool: env.GetBinary(env.RoleEtcdutl)})).To(Succeed())
		Expect(CompareContents(contents, Must(ReadContents(ctx, m, ContentsQuery{})))).To(Succeed())
	})

	It("downgrade validates, enables and cancels a downgrade", ID("tools.downgrade.states"), func(ctx SpecContext) {
		env.SkipUnlessSupported(fixtures.Downgrade)
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		current, target := m.Version().MajorMinor(), formatPreviousMinor()
		Expect(ctl.cluster.AwaitStorageVersion(ctx, current)).To(Succeed())
		ctl.expectFailure("invalid downgrade target", "downgrade validate", current)
		Expect(ctl.readOutput("downgrade validate", target)).To(HavePrefix("Downgrade validate success, cluster version " + current))
		Expect(m.IsDowngradeEnabled(ctx)).To(BeFalse(), "after a validation")
		Expect(ctl.readOutput("downgrade enable", target)).To(HavePrefix("Downgrade enable success, cluster version " + current))
		Expect(m.IsDowngradeEnabled(ctx)).To(BeTrue(), "after it was enabled")
		Expect(ctl.readOutput("downgrade cancel")).To(HavePrefix("Downgrade cancel success"))
		Expect(m.IsDowngradeEnabled(ctx)).To(BeFalse(), "after it was cancelled")
	})

	It("check refuses to run over existing keys, or with an unknown load", ID("tools.check.refusals"), ReleaseOnly, func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		putKey(ctx, m, "used/key", "v")
		for _, line := range []string{"check perf", "check datascale"} {
			ctl.expectFailure("has keys", line+" --prefix=used/")
			ctl.expectFailure("unknown load", line+" --load=huge")
		}
		Expect(listPairs(ctx, m)).To(HaveExactElements("used/key=v"))
	})
}
