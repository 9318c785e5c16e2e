package recovery

import (
	"context"
	"os"
	"syscall"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerVerificationSpecs() {
	Describe("With ETCD_VERIFY=all, a member", Injects(framework.FaultGracefulStop), func() {
		It("passes its own assertions, and the check of its files at exit", ID("recovery.verification.passes"), func(ctx SpecContext) {
			c, m := startWithVerification(ctx, settings.Values{"corrupt-check-time": shortCheckPeriod})
			for _, prefix := range []string{"first/", "second/"} {
				populateStore(ctx, c, m, prefix)
				// Each periodic check first compares the read buffer with the database.
				countHashes := func() float64 { return Must(m.Metrics(ctx)).Sum("etcd_mvcc_hash_rev_duration_seconds") }
				Eventually(ctx, countHashes).Should(BeNumerically(">", countHashes()+2), "the periodic check must run")
				compact(ctx, c, m, putKey(ctx, c, m, "k", "v"), clientv3.WithCompactPhysical())
				Must(m.Client().Defragment(ctx, m.ClientURL()))
				expected := readContents(ctx, c, m)
				StopGracefully(ctx, m)
				// The next check at exit then begins in a segment that is not the first.
				if prefix == "first/" {
					splitLog(m)
				}
				Expect(m.Start(ctx)).To(Succeed())
				expectInService(ctx, c, expected, m)
			}
		})

		It("exits with an error if its database is ahead of its WAL or behind its raft snapshot", ID("recovery.verification.detects"), ReleaseOnly, func(ctx SpecContext) {
			env.SkipInContainers("the spec signals the member's process")
			c, m := startWithVerification(ctx, nil)
			TakeRaftSnapshot(ctx, c, m, NewWriteStep(m))
			StopGracefully(ctx, m)
			m.Settings["snapshot-count"] = "10000"
			snapshotIndex, path := readNewestRaftSnapshot(m).GetIndex(), getDatabasePath(m)
			for _, test := range []struct {
				description string
				key         []byte
				getValue    func(commitIndex, term uint64) uint64
				isValid     bool
			}{
				{"an index after the commit index", consistentIndexKey, func(commitIndex, _ uint64) uint64 { return commitIndex + 1 }, false},
				{"a term after that of the WAL", termKey, func(_, term uint64) uint64 { return term + 1 }, false},
				{"an index before the raft snapshot", consistentIndexKey, func(_, _ uint64) uint64 { return snapshotIndex - 1 }, false},
				{"the index of the raft snapshot", consistentIndexKey, func(_, _ uint64) uint64 { return snapshotIndex }, true},
			} {
				By("stopping with a database that has " + test.description)
				Expect(m.Start(ctx)).To(Succeed())
				Expect(c.AwaitClusterVersion(ctx, m.Version().MajorMinor())).To(Succeed())
				putKey(ctx, c, m, "k", "v")
				status, replacement := RetryIdempotentCall(ctx, c, m.Status), Must(m.SaveSnapshot(ctx))
				putDatabaseValue(replacement, metaBucket, test.key, encodeUint64(test.getValue(status.RaftIndex, status.RaftTerm)))
				// The member keeps its open file, and the check opens the replacement.
				Expect(os.Rename(path, path+".original")).To(Succeed())
				Expect(os.Rename(replacement, path)).To(Succeed())
				if test.isValid {
					StopGracefully(ctx, m)
				} else {
					m.AllowCrash()
					Expect(Must(os.FindProcess(m.PID())).Signal(syscall.SIGTERM)).To(Succeed())
					exit := Must(m.AwaitExit(ctx))
					Expect(exit.Code).To(BeNumerically(">", 0), "the exit status must show the failed check: %v", exit)
				}
				Expect(os.Rename(path+".original", path)).To(Succeed())
			}
		})
	})
}

func startWithVerification(ctx context.Context, overrides settings.Values) (*framework.Cluster, *framework.Member) {
	GinkgoHelper()
	// The check at exit ignores wal-dir.
	values, _ := settings.Values{"snapshot-count": "5", "wal-dir": framework.Omit}.MergeOverrides(overrides)
	c := env.StartCluster(ctx, framework.Config{Settings: values, Env: []string{"ETCD_VERIFY=all"}})
	return c, c.Member(0)
}
