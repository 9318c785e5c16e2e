package upgrade

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/server/v3/etcdserver/api/snap"
	"go.uber.org/zap"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// storeNode is a key or a directory of the v2 store, as a raft snapshot encodes it.
type storeNode struct {
	Path, Value string
	Children    map[string]storeNode
}

func registerRaftSnapshotSpecs() {
	Describe("Enabling a downgrade", func() {
		It("takes one raft snapshot, with the membership and the version in the format of the previous minor", ID("upgrade.stored.downgrade-snapshot"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.Downgrade)
			version := env.BinaryUnderTest().Version
			if version.Has(fixtures.RaftSnapshotsInWALOnly) {
				env.Skip(env.SkipVersion, fmt.Sprintf("etcd %s writes no raft snapshot files", version))
			}
			c := env.StartCluster(ctx, WithoutSnapshots(framework.Config{}))
			m, removed, learner := c.Member(0), Must(c.Prepare()), Must(c.Prepare())
			Expect(c.RegisterLearner(ctx, removed)).To(Succeed())
			removedID := removed.ID()
			Expect(c.Remove(ctx, removed)).To(Succeed())
			Expect(c.RegisterLearner(ctx, learner)).To(Succeed())
			Expect(learner.Start(ctx)).To(Succeed())
			target := fmt.Sprintf("%d.%d", version.Major, version.Minor-1)
			Expect(c.AwaitStorageVersion(ctx, version.MajorMinor())).To(Succeed())
			Expect(c.EnableDowngrade(ctx, target)).To(Succeed())
			Expect(c.AwaitStorageVersion(ctx, target)).To(Succeed())

			paths := listSnapshotsAfterWrites(ctx, c, m)
			Expect(listSnapshotsAfterWrites(ctx, c, m)).To(Equal(paths), "the raft snapshots of %s after further writes", m)
			var store struct{ Root storeNode }
			Expect(json.Unmarshal(Must(snap.Read(zap.NewNop(), paths[len(paths)-1])).Data, &store)).To(Succeed())
			values := store.Root.listValues()
			Expect(values).To(HaveKeyWithValue("/0/version", target+".0"))
			Expect(values).To(HaveKey(fmt.Sprintf("/0/removed_members/%x", removedID)))
			for member, role := range map[*framework.Member]string{m: "", learner: `, "isLearner": true`} {
				directory := fmt.Sprintf("/0/members/%x/", member.ID())
				Expect(values).To(HaveKeyWithValue(directory+"raftAttributes", MatchJSON(fmt.Sprintf(`{"peerURLs": [%q]%s}`, member.PeerURL(), role))))
				Expect(values).To(HaveKeyWithValue(directory+"attributes", MatchJSON(fmt.Sprintf(`{"name": %q, "clientURLs": [%q]}`, member.Name, member.ClientURL()))))
			}
		})
	})
}

// listSnapshotsAfterWrites lists the raft snapshots of m, after enough writes for a pending one to be complete.
func listSnapshotsAfterWrites(ctx context.Context, c *framework.Cluster, m *framework.Member) []string {
	GinkgoHelper()
	for range 3 {
		Expect(PutWithRetry(ctx, c, m, "key", "")).To(Succeed())
	}
	// The error of Files would make the spec inconclusive.
	paths, _ := m.Files(framework.RaftSnapshot)
	Expect(paths).NotTo(BeEmpty(), "the raft snapshots of %s", m)
	return paths
}

// listValues returns the value of n and of each descendant, by path.
func (n storeNode) listValues() map[string]string {
	values := map[string]string{n.Path: n.Value}
	for _, child := range n.Children {
		maps.Copy(values, child.listValues())
	}
	return values
}
