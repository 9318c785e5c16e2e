package recovery

import (
	"context"
	"errors"
	"fmt"
	"maps"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerCompactionSpecs() {
	Describe("A crash around a compaction", func() {
		It("does not lower the revision", ID("recovery.compaction.keeps-revision"), func(ctx SpecContext) {
			values := getDeferredCommitSettings()
			values["compaction-batch-limit"] = "1"
			c := env.StartCluster(ctx, framework.Config{Settings: values})
			m := c.Member(0)
			populateStore(ctx, c, m, "")
			deleteKeys(ctx, c, m, "rewritten")
			before := readContents(ctx, c, m)
			// Each batch of deletions is committed, but the mark that the compaction has finished is not.
			compact(ctx, c, m, before.Revision)
			waitForCompaction(ctx, c, m)
			killAndRestart(ctx, m)
			expectInService(ctx, c, before, m)
		})

		It("does not lose the delete at the compacted revision", ID("recovery.compaction.keeps-delete"), func(ctx SpecContext) {
			c := env.NewCluster(ctx, framework.Config{})
			m := c.Member(0)
			configureSlowCompaction(m)
			Expect(c.StartAll(ctx)).To(Succeed())
			putKey(ctx, c, m, "k", "first")
			Expect(WriteKeys(ctx, m.Client(), "filler/", slowCompactionRevisionCount, 1)).To(Succeed())
			revision := deleteKeys(ctx, c, m, "k")
			crashWhileCompacting(ctx, c, m, revision)

			putKey(ctx, c, m, "k", "again")
			var response clientv3.WatchResponse
			Eventually(ctx, m.Client().Watch(ctx, "k", clientv3.WithRev(revision))).Should(Receive(&response))
			Expect(response.Events).NotTo(BeEmpty(), "the watch from revision %d ended: %v", revision, response.Err())
			if first := response.Events[0]; first.Type != mvccpb.Event_DELETE || first.Kv.ModRevision != revision {
				Fail(fmt.Sprintf("a watch from revision %d must begin with the delete there, but began with a %s at %d", revision, first.Type, first.Kv.ModRevision))
			}
		})

		It("leaves a member that finishes it and agrees with the others", ID("recovery.compaction.resumes"), func(ctx SpecContext) {
			c := env.NewCluster(ctx, framework.Config{Members: 3})
			writer, target := c.Member(0), c.Member(2)
			configureSlowCompaction(target)
			Expect(c.StartAll(ctx)).To(Succeed())
			putKey(ctx, c, writer, "rewritten", "first")
			populateStore(ctx, c, writer, "")
			Expect(WriteKeys(ctx, writer.Client(), "filler/", slowCompactionRevisionCount, 1)).To(Succeed())
			before := readContents(ctx, c, target)
			crashWhileCompacting(ctx, c, target, before.Revision)

			expectInService(ctx, c, before, target)
			Expect(GetError(target.Client().Get(ctx, "rewritten", clientv3.WithRev(before.Revision-1)))).To(FailWith(rpctypes.ErrCompacted))
			expectSameHashes(ctx, c)

			// This is the comparison by which the check of compaction hashes raises an alarm.
			waitForCompaction(ctx, c, writer)
			complete, resumed := Must(requestHash(ctx, writer, before.Revision)), Must(requestHash(ctx, target, before.Revision))
			if resumed.CompactRevision == complete.CompactRevision && resumed.Hash != complete.Hash {
				Fail(fmt.Sprintf("the resumed compaction makes %s look corrupt: for revision %d it gives hash %d, and %s gives %d",
					target, before.Revision, resumed.Hash, writer, complete.Hash))
			}
		})
	})
}

// slowCompactionRevisionCount keep a slow compaction busy for seconds on releases that always pause 10 ms between batches.
const slowCompactionRevisionCount = 300

// configureSlowCompaction makes the member compact one revision at a time and, where it can, stop after the first.
func configureSlowCompaction(m *framework.Member) {
	m.Settings["compaction-batch-limit"] = "1"
	if pauseSettings := (settings.Values{"compaction-sleep-interval": "1h"}); env.AcceptsSettings(m.Binary, pauseSettings) {
		maps.Copy(m.Settings, pauseSettings)
	}
}

// crashWhileCompacting kills a slow member once its compaction has dropped the oldest revision, which must be an
// outdated one. It returns when the restarted member has finished that compaction.
func crashWhileCompacting(ctx context.Context, c *framework.Cluster, m *framework.Member, revision int64) {
	GinkgoHelper()
	complete, _ := readCompactionProgress(Must(m.SaveSnapshot(ctx)))
	compact(ctx, c, m, revision)
	Eventually(ctx, func() int {
		remainingCount, _ := readCompactionProgress(Must(m.SaveSnapshot(ctx)))
		return remainingCount
	}).Should(BeNumerically("<", complete), "the compaction must drop some of the revisions stored on %s", m)
	Expect(m.Kill()).To(Succeed())
	if _, finished := readCompactionProgress(Must(m.Files(framework.Database))[0]); finished {
		env.AbortAsInconclusive("the compaction finished before the member was killed")
	}

	By("restarting " + m.String() + " in mid-compaction")
	m.Settings["compaction-batch-limit"] = "1000"
	delete(m.Settings, "compaction-sleep-interval")
	Expect(m.Start(ctx)).To(Succeed())
	waitForCompaction(ctx, c, m)
}

// readCompactionProgress reads from a database file how many revisions it stores, and whether any compaction has finished.
func readCompactionProgress(path string) (revisions int, finished bool) {
	GinkgoHelper()
	viewDatabase(path, func(tx *bbolt.Tx) {
		revisions = tx.Bucket(keyBucket).Stats().KeyN
		finished = tx.Bucket(metaBucket).Get(finishedCompactionKey) != nil
	})
	return revisions, finished
}

// waitForCompaction waits until the member has finished a compaction since it started, without making it commit.
func waitForCompaction(ctx context.Context, c *framework.Cluster, m *framework.Member) {
	GinkgoHelper()
	Expect(c.Await(ctx, m.String()+" to finish its compaction", func(ctx context.Context) error {
		metrics, err := m.Metrics(ctx)
		if err == nil && metrics.Sum("etcd_debugging_mvcc_db_compaction_total_duration_milliseconds") == 0 {
			return errors.New("its metrics count none")
		}
		return err
	})).To(Succeed())
}
