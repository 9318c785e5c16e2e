package openshift

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework/openshift"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// defragThresholdBytes replaces OpenShift's 100 MiB.
const defragThresholdBytes = 512 << 10

func registerMaintenanceSpecs() {
	Describe("OpenShift's operator", NeedsMutualTLS, func() {
		It("loses no write while it rotates its signers, bundles first and leaves second", ID("openshift.certificates.rotation"), func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 3)
			client, now := p.Certificates.Client(), time.Now()
			oldClient := pki.Files{CA: client.CA, Cert: filepath.Join(p.Cluster.Dir(), "old.crt"), Key: filepath.Join(p.Cluster.Dir(), "old.key")}
			Expect(errors.Join(copyFile(client.Cert, oldClient.Cert), copyFile(client.Key, oldClient.Key))).To(Succeed())
			Expect(p.RefreshSigners(now.AddDate(4, 0, 0))).To(BeFalse(), "signers are due only after 4.2 years")

			By("rolling out bundles with the new signers")
			Expect(p.RefreshSigners(now.AddDate(4, 6, 0))).To(BeTrue(), "signers are due after 4.2 years")
			traffic := startLightTraffic(ctx, p, WithCancelOnGoAway())
			Expect(p.RefreshLeaves(now)).To(MatchError(ContainSubstring("only after the bundles")))
			Expect(p.RollOut(ctx)).To(Succeed())

			By("reissuing the leaves under running members")
			Expect(p.RefreshLeaves(now)).To(Succeed())
			for _, n := range p.Nodes {
				expectAcceptsOnly(ctx, n.HTTPURL()+"/version", client)
				expectAcceptsOnly(ctx, n.HTTPURL()+"/version", oldClient)
			}
			Expect(traffic.Verify(ctx)).To(Succeed())

			By("rolling out bundles without the old signers")
			Expect(p.DropOldSigners()).To(Succeed())
			traffic = startLightTraffic(ctx, p, WithCancelOnGoAway(), UnderPrefix("/rotated/"))
			Expect(p.RollOut(ctx)).To(Succeed())
			for _, n := range p.Nodes {
				expectAcceptsOnly(ctx, n.HTTPURL()+"/version", client, oldClient)
			}
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		It("loses no write while it defragments healthy members by its rule, the leader last", ID("openshift.defrag.leader-last"), func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 3)
			fragmentDatabases(ctx, p)
			traffic := startLightTraffic(ctx, p)
			Expect(p.Defragment(ctx, openshift.DefragMinSize)).To(BeEmpty(), "the databases are under 100 MiB")
			p.DefragDisabled = true
			Expect(p.Defragment(ctx, defragThresholdBytes)).To(BeEmpty(), "defragmentation is switched off")
			p.DefragDisabled = false

			By("refusing three rounds while a member is down")
			down := findFollower(ctx, p)
			Expect(down.Kill()).To(Succeed())
			for range 3 {
				Expect(GetError(p.Defragment(ctx, defragThresholdBytes))).To(MatchError(ContainSubstring("unhealthy")))
			}
			Expect(p.IsDegraded()).To(BeFalse(), "a round that does not begin is not a failed one")
			Expect(p.StartEtcd(ctx, down)).To(Succeed())
			awaitFragmented(ctx, p)

			By("defragmenting, with writes between the members")
			p.Sleep = func(ctx context.Context, _ time.Duration) error { return traffic.Flows(ctx) }
			leader := Must(p.Cluster.Leader(ctx))
			before := Must(leader.Status(ctx))
			done := Must(p.Defragment(ctx, defragThresholdBytes))
			Expect(errors.Join(p.DefragWarnings...)).To(Succeed())
			Expect(len(done)).To(Equal(3), "the members that were defragmented") //nolint:ginkgolinter // HaveLen would print whole members.
			if before.Leader == leader.ID() && Must(leader.Status(ctx)).RaftTerm == before.RaftTerm {
				Expect(done[2].Name).To(Equal(leader.Name), "the last one should be the leader")
			} else {
				env.AddNote("an election came between, so the order of the members was not judged")
			}
			for _, n := range p.Nodes {
				Expect(Must(n.Database(ctx)).Size).To(BeNumerically("<", defragThresholdBytes), "the database size of %s", n)
			}
			Expect(p.IsDegraded()).To(BeFalse())
			Expect(traffic.Verify(ctx)).To(Succeed())
		})

		It("continues with the other members when a defragmentation fails, and is degraded after three such rounds", ID("openshift.defrag.continues-after-failure"), ReleaseOnly, func(ctx SpecContext) {
			p := startInstalledCluster(ctx, 3)
			for round := 1; round <= 3; round++ {
				By(fmt.Sprintf("killing the second member of round %d after the first is defragmented", round))
				Expect(p.IsDegraded()).To(BeFalse())
				fragmentDatabases(ctx, p)
				var killed *openshift.Node
				var sleptFor time.Duration
				p.Sleep = func(ctx context.Context, duration time.Duration) error {
					if sleptFor += duration; killed != nil {
						return nil
					}
					killed = findFragmentedFollower(ctx, p)
					return killed.Kill()
				}
				done, err := p.Defragment(ctx, defragThresholdBytes)
				Expect(err).To(MatchError(ContainSubstring("defragmenting %s", killed)))
				Expect(len(done)).To(Equal(2), "the members that were defragmented") //nolint:ginkgolinter // HaveLen would print whole members.
				for _, n := range done {
					Expect(Must(n.Database(ctx)).Size).To(BeNumerically("<", defragThresholdBytes), "the database size of %s", n)
				}
				Expect(p.DefragWarnings).To(HaveLen(2), "a member is down after each defragmentation")
				Expect(sleptFor).To(BeNumerically(">=", 2*time.Minute), "health is polled for 60 s after each defragmentation")
				Expect(p.StartEtcd(ctx, killed)).To(Succeed())
			}
			Expect(p.IsDegraded()).To(BeTrue())
		})
	})
}

func findFragmentedFollower(ctx context.Context, p *openshift.ControlPlane) *openshift.Node {
	GinkgoHelper()
	for _, n := range p.Nodes {
		if database := Must(n.Database(ctx)); !database.Leader && database.Fragmented(defragThresholdBytes) {
			return n
		}
	}
	Fail("no follower is still fragmented")
	return nil
}

func copyFile(from, to string) error {
	content, err := os.ReadFile(from)
	return errors.Join(err, os.WriteFile(to, content, 0o600))
}

func fragmentDatabases(ctx context.Context, p *openshift.ControlPlane) {
	GinkgoHelper()
	client := p.Nodes[0].Client()
	Expect(RetryOnTransientError(ctx, p.Cluster, func(ctx context.Context) error {
		if err := WriteKeys(ctx, client, "padding/", 16, defragThresholdBytes/8); err != nil {
			return err
		}
		return GetError(client.Delete(ctx, "padding/", clientv3.WithPrefix()))
	})).To(Succeed())
	writeKey(ctx, p, "filler")
	revision := getHeader(ctx, p, p.Nodes[0]).Revision
	compact := func(ctx context.Context) error {
		return GetError(client.Compact(ctx, revision, clientv3.WithCompactPhysical()))
	}
	Expect(RetryNonIdempotentCall(ctx, p.Cluster, compact, rpctypes.ErrCompacted)).To(Succeed())
	awaitFragmented(ctx, p)
}

// awaitFragmented waits until every database is fragmented. It writes meanwhile, because freed pages count as unused
// only after later commits.
func awaitFragmented(ctx context.Context, p *openshift.ControlPlane) {
	GinkgoHelper()
	for _, n := range p.Nodes {
		Expect(p.Cluster.Await(ctx, "the compaction to leave most of the database of "+n.String()+" unused", func(ctx context.Context) error {
			database, err := n.Database(ctx)
			if err != nil || database.Fragmented(defragThresholdBytes) {
				return err
			}
			return errors.Join(GetError(n.Client().Put(ctx, "filler", "")), fmt.Errorf("%d of %d bytes are in use", database.InUse, database.Size))
		})).To(Succeed())
	}
}
