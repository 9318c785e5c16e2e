package tools

import (
	"context"
	"fmt"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// mirrorFixture is a source with the sample keys, and an empty destination.
type mirrorFixture struct {
	ctl                 tool
	source, destination *framework.Member
	destinationCluster  *framework.Cluster
	// destinationArgs are the destination's TLS flags and URL.
	destinationArgs []string
}

func startMirrorFixture(ctx context.Context) mirrorFixture {
	GinkgoHelper()
	ctl, source := startWithEtcdctl(ctx, framework.Config{})
	writeSampleKeys(ctx, source)
	c := startCluster(ctx, framework.Config{})
	files := c.ClientFiles()
	return mirrorFixture{ctl, source, c.Member(0), c, []string{"--dest-cacert=" + files.CA, "--dest-cert=" + files.Cert, "--dest-key=" + files.Key, c.Member(0).ClientURL()}}
}

func (f mirrorFixture) startMirror(flags string) *command {
	GinkgoHelper()
	return f.ctl.startCommand("make-mirror "+flags, f.destinationArgs...)
}

func (f mirrorFixture) awaitPairs(pairs ...string) {
	GinkgoHelper()
	Eventually(f.ctl.ctx, listPairs).WithArguments(f.destination).Should(Equal(pairs), "the keys of the mirror")
}

// resetMirror ends the process, and deletes the destination's keys.
func (f mirrorFixture) resetMirror(mirror *command) {
	GinkgoHelper()
	Expect(mirror.Kill()).To(Succeed())
	mirror.awaitExit()
	Must(f.destination.Client().Delete(f.ctl.ctx, "", clientv3.WithPrefix()))
}

func registerMirrorSpecs() {
	It("make-mirror copies a prefix, and then each revision as one, to the prefix that it is given", ID("tools.mirror.prefixes"), func(ctx SpecContext) {
		f := startMirrorFixture(ctx)
		for flags, prefix := range map[string]string{"--dest-prefix=copy/": "copy/", "--no-dest-prefix": ""} {
			mirror := f.startMirror("--prefix=k/ " + flags)
			f.awaitPairs(prefix+"a=3", prefix+"b=1", prefix+"c=2")
			f.resetMirror(mirror)
		}
		f.startMirror("--dest-prefix=copy/ --no-dest-prefix").expectFailure("cannot be set at the same time")

		f.startMirror("--prefix=k/")
		f.awaitPairs("k/a=3", "k/b=1", "k/c=2")
		before := readRevision(ctx, f.destination)
		putKey(ctx, f.source, "outside", "v")
		Must(f.source.Client().Txn(ctx).Then(clientv3.OpDelete("k/a"), clientv3.OpPut("k/b", "changed"), clientv3.OpPut("k/d", "new")).Commit())
		f.awaitPairs("k/b=changed", "k/c=2", "k/d=new")
		Expect(readRevision(ctx, f.destination)).To(Equal(before+1), "the mirror's revision after one transaction")
	})

	It("make-mirror logs in to the destination as --dest-user", ID("tools.mirror.login"), ReleaseOnly, func(ctx SpecContext) {
		env.SkipUnlessSupported(fixtures.MirrorLogin)
		f := startMirrorFixture(ctx)
		Must(f.destination.Client().UserAdd(ctx, "ann", "password"))
		root := enableAuth(ctx, f.destinationCluster)
		f.startMirror("--dest-user=ann --dest-password=password").expectFailure(rpctypes.ErrPermissionDenied.Error())
		f.startMirror("--dest-user=root:secret --prefix=j")
		Eventually(ctx, func() string { return formatPairs(Must(root.Get(ctx, "", clientv3.WithPrefix())).Kvs...) }).Should(Equal(joinLines("j", "before")))
	})

	It("make-mirror with --rev replays from that revision, in transactions of at most --max-txn-ops", ID("tools.mirror.from-revision"), ReleaseOnly, func(ctx SpecContext) {
		env.SkipUnlessSupported(fixtures.MirrorFromRevision)
		f := startMirrorFixture(ctx)
		Must(f.source.Client().Txn(ctx).Then(clientv3.OpPut("x", "1"), clientv3.OpPut("y", "2"), clientv3.OpPut("z", "3")).Commit())
		mirror := f.startMirror("--rev=12 --max-txn-ops=2")
		f.awaitPairs("k/b=1", "l=after", "x=1", "y=2", "z=3")
		var revisions []int64
		for _, key := range []string{"l", "k/b", "x", "y", "z"} {
			revisions = append(revisions, readKey(ctx, f.destination, key).ModRevision)
		}
		Expect(revisions).To(HaveExactElements(BeEquivalentTo(2), BeEquivalentTo(3), BeEquivalentTo(4), BeEquivalentTo(4), BeEquivalentTo(5)), "the revisions of the mirror's keys")
		f.resetMirror(mirror)

		By("mirroring a prefix from a revision")
		f.startMirror("--rev=13 --prefix=k/")
		Eventually(ctx, listPairs).WithArguments(f.destination).ShouldNot(BeEmpty())
		if pairs := listPairs(ctx, f.destination); slices.Equal(pairs, []string{"b=1"}) {
			env.RecordFinding(NewViolation(mirrorPrefixLostCode, fmt.Errorf("with --rev and --prefix=k/, the key k/b was mirrored as %s", pairs[0])))
		} else {
			Expect(pairs).To(HaveExactElements("k/b=1"), "the keys of the mirror")
		}
		Must(f.source.Client().Compact(ctx, 13))
		f.startMirror("--rev=12").expectFailure("compacted")
	})
}
