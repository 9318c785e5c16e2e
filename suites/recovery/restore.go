package recovery

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerRestoreSpecs() {
	Describe("A snapshot", func() {
		It("restores as a new cluster with the keys, history and leases of its moment", ID("recovery.restore.cluster"), Uses(env.RoleEtcdutl), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 3, Settings: getDeferredCommitSettings()})
			source := Must(c.Followers(ctx))[0]
			old := putKey(ctx, c, source, "rewritten", "oldest")
			populateStore(ctx, c, source, "")
			saved, clusterID := readContents(ctx, c, source), Must(source.Status(ctx)).Header.ClusterId
			snapshot := Must(source.SaveSnapshot(ctx))
			populateStore(ctx, c, source, "later/")

			Expect(c.Restore(ctx, newRestore(snapshot))).To(Succeed())
			expectContents(ctx, c, saved, c.Members()...)
			Expect(Must(source.Status(ctx)).Header.ClusterId).NotTo(Equal(clusterID), "the restored cluster must have a new id")
			Expect(CheckListedMembers(ctx, c)).To(Succeed())
			Expect(CheckStoredMembers(ctx, c)).To(Succeed())
			Expect(Must(source.Client().Get(ctx, "rewritten", clientv3.WithRev(old))).Kvs).
				To(HaveExactElements(HaveField("Value", BeEquivalentTo("oldest"))), "the history at revision %d", old)

			By("revoking a restored lease")
			Must(source.Client().Revoke(ctx, clientv3.LeaseID(Must(source.Client().Get(ctx, "leased")).Kvs[0].Lease)))
			Expect(Must(source.Client().Get(ctx, "leased")).Kvs).To(BeEmpty(), "a restored lease must take its key with it")
			expectSameHashes(ctx, c)
		})

		It("taken under writes holds exactly one revision, with all that was acknowledged before", ID("recovery.restore.under-writes"), Uses(env.RoleEtcdutl), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m := c.Member(0)
			traffic := StartTraffic(c)
			Expect(traffic.Flows(ctx)).To(Succeed())
			acknowledged := putKey(ctx, c, m, "marker", "v")
			snapshot := Must(m.SaveSnapshot(ctx))
			Expect(traffic.Flows(ctx)).To(Succeed())
			Expect(traffic.Verify(ctx)).To(Succeed())

			revision := readSnapshotRevision(ctx, c, snapshot)
			Expect(revision).To(BeNumerically(">=", acknowledged), "the revision of the snapshot")
			expected := Must(requestHash(ctx, m, revision)).Hash
			Expect(c.Restore(ctx, newRestore(snapshot))).To(Succeed())
			Expect(Must(requestHash(ctx, m, revision)).Hash).To(Equal(expected), "the hash of the restored history up to revision %d", revision)
		})

		It("restored with a revision bump never reuses a revision, and tells watchers to start again", ID("recovery.restore.bump-revision"), Uses(env.RoleEtcdutl), func(ctx SpecContext) {
			const bump = 1000
			c := env.StartCluster(ctx, framework.Config{})
			env.RequireFeature(strings.Contains(Must(runEtcdutl(ctx, c, "snapshot", "restore", "--help")), "--bump-revision"), fixtures.RestoreBumpRevision)
			m := c.Member(0)
			populateStore(ctx, c, m, "")
			saved, restore := readContents(ctx, c, m), newRestore(Must(m.SaveSnapshot(ctx)))
			lost := putKey(ctx, c, m, "lost", "v")
			restore.BumpRevision = bump
			Expect(c.Restore(ctx, restore)).To(Succeed())

			saved.Revision += bump
			expectContents(ctx, c, saved, m)
			Expect(GetError(m.Client().Get(ctx, "lost", clientv3.WithRev(lost)))).To(FailWith(rpctypes.ErrCompacted))
			var response clientv3.WatchResponse
			Eventually(ctx, m.Client().Watch(ctx, "lost", clientv3.WithRev(lost+1))).Should(Receive(&response), "a watch from before the restore must be ended")
			Expect(response.Err()).To(FailWith(rpctypes.ErrCompacted))
			killAndRestart(ctx, m)
			expectInService(ctx, c, saved, m)
		})

		It("that is damaged is refused", ID("recovery.restore.damaged"), Uses(env.RoleEtcdutl), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			putKey(ctx, c, c.Member(0), "k", "the saved value")
			original := Must(os.ReadFile(Must(c.Member(0).SaveSnapshot(ctx))))
			database, checksum := original[:len(original)-sha256.Size], sha256.Sum256(original[:len(original)-sha256.Size])
			Expect(original[len(database):]).To(Equal(checksum[:]), "a snapshot must end with the SHA-256 of its database")
			restore := func(content []byte) error {
				dir := Must(os.MkdirTemp(c.Dir(), "restore"))
				Expect(os.WriteFile(filepath.Join(dir, "snapshot.db"), content, 0o600)).To(Succeed())
				return GetError(runEtcdutl(ctx, c, "snapshot", "restore", filepath.Join(dir, "snapshot.db"), "--data-dir", filepath.Join(dir, "data")))
			}
			Expect(restore(original)).To(Succeed())
			for damage, content := range map[string][]byte{
				"a changed value":         bytes.ReplaceAll(original, []byte("the saved value"), []byte("a changed value")),
				"its checksum cut off":    database,
				"its second half cut off": original[:len(original)/2],
				"nothing in it":           nil,
			} {
				expectToolFailure(restore(content), "a snapshot with "+damage)
			}
		})

		It("is not restored over existing data", ID("recovery.restore.keeps-existing"), Uses(env.RoleEtcdutl), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			m := c.Member(0)
			snapshot := Must(m.SaveSnapshot(ctx))
			populateStore(ctx, c, m, "")
			before := readContents(ctx, c, m)
			Expect(m.Kill()).To(Succeed())
			expectToolFailure(GetError(runEtcdutl(ctx, c, "snapshot", "restore", snapshot, "--data-dir", m.DataDir)), "a restore into a member's data folder")
			Expect(m.Start(ctx)).To(Succeed())
			expectContents(ctx, c, before, m)
		})
	})
}

func newRestore(snapshot string) framework.Restore {
	return framework.Restore{Snapshot: snapshot, Tool: env.GetBinary(env.RoleEtcdutl)}
}

func readSnapshotRevision(ctx context.Context, c *framework.Cluster, snapshot string) int64 {
	GinkgoHelper()
	output := Must(runEtcdutl(ctx, c, "snapshot", "status", snapshot, "--write-out=json"))
	for line := range strings.Lines(output) {
		var status struct{ Revision int64 }
		if json.Unmarshal([]byte(line), &status) == nil && status.Revision != 0 {
			return status.Revision
		}
	}
	Fail("the status of a snapshot gives no revision: " + output)
	return 0
}

// expectToolFailure tells a tool that ended with an error from one that could not be run.
func expectToolFailure(err error, description string) {
	GinkgoHelper()
	if err == nil {
		Fail(description + " must be refused, but was accepted")
	}
	if errors.Is(err, framework.ErrCannotJudge) || !errors.As(err, new(*framework.Exit)) {
		Expect(err).To(Succeed())
	}
}
