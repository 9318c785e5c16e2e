package tools

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// sampleCompactRevision is the revision at which startWithEtcdutl compacts the sample keys.
const sampleCompactRevision = 6

// startWithEtcdutl starts a member that has the sample keys, a lease, part of its history and a user, and returns it
// with an etcdutl. The member keeps its log in its data directory.
func startWithEtcdutl(ctx context.Context) (tool, *framework.Member) {
	GinkgoHelper()
	env.SkipUnlessSupported(fixtures.Etcdutl)
	c := startCluster(ctx, framework.Config{Settings: settings.Values{"wal-dir": framework.Omit}})
	m := c.Member(0)
	writeSampleKeys(ctx, m)
	Must(m.Client().Compact(ctx, sampleCompactRevision, clientv3.WithCompactPhysical()))
	Must(m.Client().UserAdd(ctx, "ann", "password"))
	Expect(c.AwaitStorageVersion(ctx, m.Version().MajorMinor())).To(Succeed())
	return tool{ctx: ctx, cluster: c, name: "etcdutl", binary: env.GetBinary(env.RoleEtcdutl)}, m
}

// hashFiles returns the SHA-256 hash of the file at path, or of each file under it, by path.
func hashFiles(path string) map[string]string {
	GinkgoHelper()
	hashes := map[string]string{}
	Expect(filepath.WalkDir(path, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			hashes[path] = fmt.Sprintf("%x", sha256.Sum256(Must(os.ReadFile(path))))
		}
		return err
	})).To(Succeed())
	return hashes
}

// snapshotStatus is the JSON of `snapshot status`.
type snapshotStatus struct {
	Hash                          uint32
	Revision, TotalKey, TotalSize int64
	Version                       string
}

func getDatabasePath(m *framework.Member) string {
	return filepath.Join(m.DataDir, "member", "snap", "db")
}

// listRestoreArgs returns the arguments that restore a snapshot as m alone, into m's data directory.
func listRestoreArgs(m *framework.Member, snapshot string) []string {
	return []string{snapshot, "--name", m.Name, "--data-dir", m.DataDir, "--initial-cluster", m.Name + "=" + m.PeerURL(), "--initial-advertise-peer-urls", m.PeerURL()}
}

func registerSnapshotSpecs() {
	It("snapshot status describes a snapshot in each format, and changes no byte", ID("tools.etcdutl.status"), func(ctx SpecContext) {
		utl, m := startWithEtcdutl(ctx)
		path := Must(m.SaveSnapshot(ctx))
		hashes, status := hashFiles(path), readJSON[snapshotStatus](utl, "snapshot status", path)
		Expect(status.Revision).To(Equal(readRevision(ctx, m)), "the revision of the snapshot")
		Expect(status.TotalSize).To(Equal(Must(os.Stat(path)).Size()-sha256.Size), "the size of the snapshot without its checksum")
		if utl.hasFeature(fixtures.LiveKeyCount) {
			Expect(status.TotalKey).To(BeEquivalentTo(len(listPairs(ctx, m))), "the number of keys")
			Expect(status.Version).To(Equal(m.Version().MajorMinor()+".0"), "the storage version")
		}
		Expect(utl.readOutput("snapshot status", path)).To(HavePrefix("%x, %d, %d, ", status.Hash, status.Revision, status.TotalKey))
		Expect(utl.readTable("snapshot status", path)).To(HaveExactElements(haveCells(map[string]string{
			"hash": fmt.Sprintf("%x", status.Hash), "revision": fmt.Sprint(status.Revision), "total keys": fmt.Sprint(status.TotalKey),
		})))
		utl.expectFields([]field{
			newField("Hash", status.Hash), newField("Revision", status.Revision), newField("Keys", status.TotalKey), newField("Size", status.TotalSize),
		}, "snapshot status", path)
		Expect(hashFiles(path)).To(Equal(hashes), "the snapshot after it was inspected")

		putKey(ctx, m, "new", "v")
		Expect(readJSON[snapshotStatus](utl, "snapshot status", Must(m.SaveSnapshot(ctx)))).To(
			And(HaveField("Hash", Not(Equal(status.Hash))), HaveField("Revision", status.Revision+1), HaveField("TotalKey", status.TotalKey+1)), "the status after one more key")

		absent, text := path+".absent", path+".txt"
		utl.expectFailure(absent, "snapshot status", absent)
		Expect(absent).NotTo(BeAnExistingFile())
		Expect(os.WriteFile(text, make([]byte, 64<<10), 0o600)).To(Succeed())
		utl.expectFailure("invalid database", "snapshot status", text)
		utl.expectUsageCommands()
	})

	It("hashkv gives the member's hash, at the newest revision or an earlier one", ID("tools.etcdutl.hashkv"), func(ctx SpecContext) {
		env.SkipUnlessSupported(fixtures.OfflineHashKV)
		utl, m := startWithEtcdutl(ctx)
		const pastRevision = sampleCompactRevision + 2
		Must(m.Client().Revoke(ctx, sampleLease)) // tools.etcdutl.hashkv-leases covers keys with a lease.
		path := Must(m.SaveSnapshot(ctx))
		newest, past := Must(m.Client().HashKV(ctx, m.ClientURL(), 0)), Must(m.Client().HashKV(ctx, m.ClientURL(), pastRevision))
		utl.expectOutput(fmt.Sprintf("%d, %d, %d\n", newest.Hash, newest.Header.Revision, sampleCompactRevision), "hashkv", path)
		line := fmt.Sprint("hashkv --rev=", pastRevision)
		Expect(readJSON[map[string]int64](utl, line, path)).To(Equal(map[string]int64{"hash": int64(past.Hash), "hashRevision": pastRevision, "compactRevision": sampleCompactRevision}))
		utl.expectFields([]field{newField("Hash", past.Hash), newField("Hash revision", pastRevision), newField("Compact revision", sampleCompactRevision)}, line, path)
		Expect(utl.readTable(line, path)).To(HaveExactElements(haveCells(map[string]string{"hash": fmt.Sprint(past.Hash), "hash revision": fmt.Sprint(pastRevision)})))
		utl.expectFailure("compacted", "hashkv --rev=2", path)
		utl.expectFailure("future revision", "hashkv --rev=99", path)
	})

	It("hashkv gives the member's hash if a key has a lease", ID("tools.etcdutl.hashkv-leases"), func(ctx SpecContext) {
		env.SkipUnlessSupported(fixtures.OfflineHashKV)
		utl, m := startWithEtcdutl(ctx)
		hashKV := utl.runCommand("hashkv", Must(m.SaveSnapshot(ctx)))
		if strings.HasPrefix(hashKV.stderr.String(), "panic: no lessor to attach lease") {
			FailWithCode(hashKVLeaseCode, "`etcdutl hashkv` panicked: no lessor to attach lease")
		}
		hashKV.expectExitCode(0)
		Expect(hashKV.stdout.String()).To(HavePrefix("%d, ", Must(m.Client().HashKV(ctx, m.ClientURL(), 0)).Hash))
	})

	It("hashkv changes no byte of a snapshot", ID("tools.etcdutl.hashkv-read-only"), func(ctx SpecContext) {
		env.SkipUnlessSupported(fixtures.OfflineHashKV)
		utl, m := startWithEtcdutl(ctx)
		Must(m.Client().Revoke(ctx, sampleLease))
		path := Must(m.SaveSnapshot(ctx))
		before, status := hashFiles(path)[path], readJSON[snapshotStatus](utl, "snapshot status", path)
		utl.readOutput("hashkv", path)
		if hashFiles(path)[path] == before {
			return
		}
		Expect(readJSON[snapshotStatus](utl, "snapshot status", path)).To(And(HaveField("Revision", status.Revision), HaveField("TotalKey", status.TotalKey)),
			"`etcdutl hashkv` changed the keys in the snapshot")
		FailWithCode(hashKVChangesCode, "`etcdutl hashkv` changed the snapshot that it read, so its checksum no longer holds")
	})

	It("snapshot restore keeps keys, leases, history and auth under a new identity, and changes no byte of the snapshot", ID("tools.etcdutl.restore"), func(ctx SpecContext) {
		utl, m := startWithEtcdutl(ctx)
		c, walDirectory := utl.cluster, filepath.Join(utl.cluster.Dir(), "separate-wal")
		contents, history := Must(ReadContents(ctx, m, ContentsQuery{})), Must(m.Client().Get(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(sampleCompactRevision)))
		path := filepath.Join(c.Dir(), "backup.db")
		stream := Must(enableAuth(ctx, c).Snapshot(ctx))
		defer stream.Close()
		Expect(os.WriteFile(path, Must(io.ReadAll(stream)), 0o600)).To(Succeed())
		hashes := hashFiles(path)
		restoreWithToken := func(token string) (root *clientv3.Client, clusterID uint64) {
			Expect(c.KillAll()).To(Succeed())
			Expect(m.Wipe()).To(Succeed())
			Expect(os.RemoveAll(walDirectory)).To(Succeed())
			utl.readOutput("snapshot restore --initial-cluster-token="+token, append(listRestoreArgs(m, path), "--wal-dir", walDirectory)...)
			Expect(filepath.Glob(filepath.Join(walDirectory, "*.wal"))).To(HaveLen(1), "the log in --wal-dir")
			m.Settings["wal-dir"] = walDirectory
			Expect(m.Start(ctx)).To(Succeed())
			root = logInAsRoot(c)
			list := Must(root.MemberList(ctx))
			Expect(list.Members).To(HaveExactElements(And(HaveField("Name", m.Name), HaveField("PeerURLs", ConsistOf(m.PeerURL())))))
			return root, list.Header.ClusterId
		}
		_, firstID := restoreWithToken("first")
		root, secondID := restoreWithToken("second")
		Expect(secondID).NotTo(BeElementOf(firstID, history.Header.ClusterId), "the id of a cluster with another token")
		Expect(hashFiles(path)).To(Equal(hashes), "the snapshot after it was restored")

		Must(m.Client().Authenticate(ctx, "ann", "password"))
		Must(root.AuthDisable(ctx))
		Expect(CompareContents(contents, Must(ReadContents(ctx, m, ContentsQuery{})))).To(Succeed())
		Expect(formatPairs(Must(m.Client().Get(ctx, "", clientv3.WithPrefix(), clientv3.WithRev(sampleCompactRevision))).Kvs...)).To(Equal(formatPairs(history.Kvs...)), "the oldest revision")
		Expect(GetError(m.Client().Get(ctx, "j", clientv3.WithRev(sampleCompactRevision-1)))).To(FailWith(rpctypes.ErrCompacted))
	})

	It("snapshot restore takes a copied database only with --skip-hash-check, and refuses flags that disagree", ID("tools.etcdutl.restore-flags"), func(ctx SpecContext) {
		utl, m := startWithEtcdutl(ctx)
		contents, snapshot, database := Must(ReadContents(ctx, m, ContentsQuery{})), Must(m.SaveSnapshot(ctx)), filepath.Join(utl.cluster.Dir(), "copy.db")
		StopGracefully(ctx, m)
		Expect(os.Rename(getDatabasePath(m), database)).To(Succeed())
		expectRefusal := func(cause, path string, flags ...string) {
			GinkgoHelper()
			Expect(m.Wipe()).To(Succeed())
			utl.expectFailure(cause, "snapshot restore", append(listRestoreArgs(m, path), flags...)...)
		}
		expectRefusal("missing hash", database)
		expectRefusal("absent", snapshot, "--name=absent")
		line := "snapshot restore --skip-hash-check"
		if utl.hasFeature(fixtures.RestoreBumpRevision) {
			expectRefusal("--mark-compacted", snapshot, "--bump-revision=1000")
			expectRefusal("--mark-compacted", snapshot, "--mark-compacted")
			line += " --bump-revision=1000 --mark-compacted"
			contents.Revision += 1000
		}
		Expect(m.Wipe()).To(Succeed())
		utl.readOutput(line, listRestoreArgs(m, database)...)
		Expect(m.Start(ctx)).To(Succeed())
		Expect(CompareContents(contents, Must(ReadContents(ctx, m, ContentsQuery{})))).To(Succeed())
	})
}
