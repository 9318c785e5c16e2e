package openshift

import (
	"context"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/openshift"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const keysBefore, keysAfter = 10, 40

// restoreFixture is a cluster that has accepted more writes since the backup of its first node.
type restoreFixture struct {
	*openshift.ControlPlane
	recovery openshift.Recovery
	// backupContents is the whole store at the time of the backup.
	backupContents Contents
	// lastRevision is the highest revision that clients have seen.
	lastRevision int64
}

func newRestoreFixture(ctx context.Context, replicas int, path openshift.RestorePath) restoreFixture {
	GinkgoHelper()
	p, etcdutl := startInstalledCluster(ctx, replicas), env.GetBinary(env.RoleEtcdutl)
	if path == openshift.BumpedRestore {
		usage := Must(p.Cluster.RunTool(ctx, etcdutl, framework.Invocation{Args: []string{"snapshot", "restore", "--help"}}))
		env.RequireFeature(strings.Contains(usage, "--bump-revision"), fixtures.RestoreBumpRevision)
	}
	n := p.Nodes[0]
	writeKeys(ctx, p, n, "before/", keysBefore)
	backupContents := readContents(ctx, p, n, "")
	p.RollingOut = true
	Expect(GetError(p.Backup(ctx, n, etcdutl, false))).To(MatchError(openshift.ErrRollingOut))
	backup := Must(p.Backup(ctx, n, etcdutl, true))
	p.RollingOut = false
	writeKeys(ctx, p, n, "after/", keysAfter)
	return restoreFixture{p, openshift.Recovery{Path: path, Backup: backup, Etcdutl: etcdutl}, backupContents, getHeader(ctx, p, n).Revision}
}

func (b restoreFixture) restoreFirstNode(ctx context.Context) (bump int64) {
	GinkgoHelper()
	n := b.Nodes[0]
	By("restoring " + n.Name)
	bump = Must(b.Restore(ctx, n, b.recovery))
	Expect(getHeader(ctx, b.ControlPlane, n).Revision).To(Equal(b.backupContents.Revision+bump), "the revision after restoring revision %d with a bump of %d", b.backupContents.Revision, bump)
	Expect(b.Cluster.Membership(ctx)).To(HaveVoters(1))
	b.expectBackupOn(ctx, n)
	return bump
}

func (b restoreFixture) expectBackupOn(ctx context.Context, n *openshift.Node) {
	GinkgoHelper()
	expectKeys(ctx, n, "before/", keysBefore)
	expectKeys(ctx, n, "after/", 0)
	expectContents(ctx, b.ControlPlane, n, "before/", Contents{KeyValues: b.backupContents.KeyValues})
}

func readContents(ctx context.Context, p *openshift.ControlPlane, n *openshift.Node, prefix string) Contents {
	GinkgoHelper()
	return RetryIdempotentCall(ctx, p.Cluster, func(ctx context.Context) (Contents, error) {
		return ReadContents(ctx, n.Member, ContentsQuery{Prefix: prefix})
	})
}

// expectContents checks the values, revisions and versions of the keys under prefix.
func expectContents(ctx context.Context, p *openshift.ControlPlane, n *openshift.Node, prefix string, expected Contents) {
	GinkgoHelper()
	Expect(CompareContents(expected, readContents(ctx, p, n, prefix))).To(Succeed(), "the keys under %q on %s", prefix, n)
}

// expectRelist checks that reads and watches at lastRevision fail, which forces the clients from before the restore to
// list again.
func (b restoreFixture) expectRelist(ctx context.Context, n *openshift.Node) {
	GinkgoHelper()
	Expect(getHeader(ctx, b.ControlPlane, n).Revision).To(BeNumerically(">", b.lastRevision), "the revision of %s went back", n)
	Expect(GetError(n.Client().Get(ctx, "before/", clientv3.WithRev(b.lastRevision)))).To(FailWith(rpctypes.ErrCompacted), "a read of %s at revision %d", n, b.lastRevision)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var response clientv3.WatchResponse
	Eventually(ctx, n.Client().Watch(ctx, "before/", clientv3.WithPrefix(), clientv3.WithRev(b.lastRevision))).
		Should(Receive(&response), "%s kept a watch from revision %d open", n, b.lastRevision)
	Expect(response.Err()).To(FailWith(rpctypes.ErrCompacted), "a watch on %s from revision %d", n, b.lastRevision)
}

func rejoinNodes(ctx context.Context, p *openshift.ControlPlane) {
	GinkgoHelper()
	traffic := startLightTraffic(ctx, p)
	for _, n := range p.Nodes[1:] {
		By("rejoining " + n.Name)
		Expect(p.Join(ctx, n)).To(Succeed())
		Expect(filepath.Glob(filepath.Join(n.DataDir, "member-removed-archive-*"))).To(HaveLen(1), "the archives of %s", n)
	}
	expectFullMembership(ctx, p, traffic)
}

func registerRestoreSpecs() {
	Describe("OpenShift's restore", NeedsMutualTLS, func() {
		It("brings back the backup above every revision that clients saw, on all nodes", ID("openshift.restore.bumped"), Uses(env.RoleEtcdutl), func(ctx SpecContext) {
			b := newRestoreFixture(ctx, 2, openshift.BumpedRestore)
			Expect(b.RecordRevision(ctx, b.Nodes[0])).To(Succeed())
			index := Must(b.Nodes[0].ReadRevisionRecord()).MaxRaftIndex
			Expect(b.restoreFirstNode(ctx)).To(BeEquivalentTo(index*12/10), "the bump for raft index %d", index)
			b.expectRelist(ctx, b.Nodes[0])
			rejoinNodes(ctx, b.ControlPlane)
			for _, n := range b.Nodes[1:] {
				b.expectBackupOn(ctx, n)
				b.expectRelist(ctx, n)
			}
		})

		It("bumps the revision by a billion when the revision file is lost too", ID("openshift.restore.no-revision-file"), Uses(env.RoleEtcdutl), func(ctx SpecContext) {
			b := newRestoreFixture(ctx, 1, openshift.BumpedRestore)
			Expect(b.Nodes[0].Wipe()).To(Succeed())
			Expect(b.restoreFirstNode(ctx)).To(BeEquivalentTo(1_000_000_000))
			b.expectRelist(ctx, b.Nodes[0])
		})

		It("brings back the backup at its own revision on the plain path", ID("openshift.restore.plain"), Uses(env.RoleEtcdutl), func(ctx SpecContext) {
			Expect(newRestoreFixture(ctx, 1, openshift.PlainRestore).restoreFirstNode(ctx)).To(BeZero(), "the bump")
		})

		It("regains a quorum from one survivor's data, and gives the others every write in it", ID("openshift.restore.quorum"), func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 2)
			survivor := p.Nodes[0]
			writeKeys(ctx, p, survivor, "key/", keysBefore)
			lastRevision, expected := getHeader(ctx, p, survivor).Revision, readContents(ctx, p, survivor, "key/")
			// A snapshot flushes the database, which is then ahead of the commit index in the WAL. If the forced start
			// cut the log there, the other node would never be sent the last writes.
			Must(survivor.SaveSnapshot(ctx))
			Expect(p.RecordRevision(ctx, survivor)).To(Succeed())
			bump := Must(p.Restore(ctx, survivor, openshift.Recovery{Path: openshift.QuorumRestore}))
			if bump == 0 {
				env.AddNote("the revision was not bumped: only OpenShift's fork has --force-new-cluster-bump-amount")
			}
			Expect(getHeader(ctx, p, survivor).Revision).To(BeNumerically(">=", lastRevision+bump), "the revision of %s", survivor)
			rejoinNodes(ctx, p)
			for _, n := range p.Nodes {
				expectKeys(ctx, n, "key/", keysBefore)
				expectContents(ctx, p, n, "key/", expected)
			}
		})
	})
}
