package upgrade

import (
	"context"
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/migrate"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// migrationFixture is a cluster that starts as in Kubernetes' legacy etcd image: the migration runs before etcd.
type migrationFixture struct {
	*framework.Cluster
	baseline *baselineData
}

// newMigrationFixture writes version.txt, starts the members, writes the baseline data and kills the members.
func newMigrationFixture(ctx context.Context, binary binaries.Binary, members int) migrationFixture {
	GinkgoHelper()
	env.SkipInContainers("the migration starts etcd on a private port, which a container does not publish")
	c := migrationFixture{Cluster: env.NewCluster(ctx, WithMinimumLimits(framework.Config{Members: members, Binary: binary}))}
	Expect(migrate.Migration{Target: binary}.Run(ctx, c.Cluster)).To(HaveExactElements(newRecordStep(binary)))
	Expect(c.StartAll(ctx)).To(Succeed())
	Expect(c.AwaitClusterVersion(ctx, binary.Version.MajorMinor())).To(Succeed())
	c.baseline = writeBaselineData(ctx, c.Cluster)
	Expect(c.KillAll()).To(Succeed())
	return c
}

func newRecordStep(binary binaries.Binary) migrate.Step {
	return migrate.Step{Action: migrate.Record, Version: binary.Version}
}

// startAndVerify starts the members, and checks that they run binary and serve the baseline data.
func (c migrationFixture) startAndVerify(ctx context.Context, binary binaries.Binary) {
	GinkgoHelper()
	By("starting etcd " + binary.Version.String() + " on the data")
	Expect(c.StartAll(ctx)).To(Succeed())
	for _, m := range c.Members() {
		Expect(m.Version()).To(Equal(binary.Version), "the version that %s runs", m.Name)
		Expect(migrate.ReadVersionFile(m.DataDir)).To(HaveField("Version", binary.Version), "version.txt of %s", m.Name)
		c.baseline.expectServedBy(ctx, c.Cluster, m)
	}
	Expect(c.AwaitClusterVersion(ctx, binary.Version.MajorMinor())).To(Succeed())
	Expect(PutWithRetry(ctx, c.Cluster, c.Member(0), "after-the-migration", "")).To(Succeed())
}

func migrateThroughEveryMinor(ctx SpecContext, members int) {
	all := listConsecutiveMinors()
	oldest, newest := all[0], all[len(all)-1]
	c := newMigrationFixture(ctx, oldest, members)
	var steps []migrate.Step
	for _, between := range all[1 : len(all)-1] {
		steps = append(steps, migrate.Step{Action: migrate.PassThrough, Version: between.Version})
	}
	Expect(migrate.Migration{Target: newest, Bundle: all}.Run(ctx, c.Cluster)).To(Equal(append(steps, newRecordStep(newest))))
	c.startAndVerify(ctx, newest)
	Expect(Must(c.Client().Get(ctx, migrate.ReadyKey)).Kvs).To(HaveExactElements(HaveField("Value", BeEquivalentTo(all[len(all)-2].Version.String()))),
		"the write that the last step acknowledged")
}

func rollBackBySnapshot(ctx context.Context, d direction, members int) {
	p := d.getPath()
	p.skipIfSameMinor()
	c := newMigrationFixture(ctx, p.newer, members)
	rollback := migrate.Migration{Target: p.older, Bundle: []binaries.Binary{p.newer}, Restorer: env.GetBinary(d.olderEtcdutlRole)}
	Expect(rollback.Run(ctx, c.Cluster)).To(HaveExactElements(migrate.Step{Action: migrate.RollBack, Version: p.older.Version}))
	c.startAndVerify(ctx, p.older)

	By("going back to the directories that the rollback has kept")
	Expect(c.KillAll()).To(Succeed())
	for _, m := range c.Members() {
		m.DataDir, m.Binary = m.DataDir+".bak", p.newer
	}
	c.startAndVerify(ctx, p.newer)
}

func registerMigrateSpecs() {
	Describe("Under the legacy migration of Kubernetes' etcd image,", func() {
		It("etcd keeps its data beside version.txt, and whole through every refusal", ID("upgrade.migrate.refusals"), func(ctx SpecContext) {
			subject := env.BinaryUnderTest()
			c := newMigrationFixture(ctx, subject, 1)
			file := filepath.Join(c.Member(0).DataDir, migrate.VersionFileName)
			original := Must(os.ReadFile(file))
			expectRefusal := func(reason string) {
				GinkgoHelper()
				Expect(GetError(migrate.Migration{Target: subject}.Run(ctx, c.Cluster))).To(And(MatchError(migrate.ErrRefused), MatchError(ContainSubstring(reason))))
			}
			formatMinorAtOffset := func(minors int) string {
				return binaries.Version{Major: 3, Minor: subject.Version.Minor + minors}.String()
			}
			for _, refusal := range []struct{ content, reason string }{
				{formatMinorAtOffset(2) + "/etcd3", "one minor at most"},
				{formatMinorAtOffset(1) + "/etcd3", "bundled to save the snapshot"},
				{formatMinorAtOffset(-2) + "/etcd3", "bundled to pass through"},
				{formatMinorAtOffset(0) + "/etcd2", "etcd3 storage"},
				{"latest", "expected only a version"},
			} {
				Expect(os.WriteFile(file, []byte(refusal.content), 0o600)).To(Succeed())
				expectRefusal(refusal.reason)
				Expect(os.ReadFile(file)).To(BeEquivalentTo(refusal.content), "version.txt after a refusal")
			}
			Expect(os.Remove(file)).To(Succeed())
			expectRefusal("no version.txt")

			Expect(os.WriteFile(file, original, 0o600)).To(Succeed())
			c.Member(0).Settings["wal-dir"] = filepath.Join(c.Dir(), "wal")
			expectRefusal("data outside its DataDir")
			delete(c.Member(0).Settings, "wal-dir")

			Expect(migrate.Migration{Target: subject}.Run(ctx, c.Cluster)).To(HaveExactElements(newRecordStep(subject)))
			c.startAndVerify(ctx, subject)
			expectRefusal("is running")
		})

		DescribeTable("data steps from the oldest minor to the newest, each one between being started and stopped,", Uses(listPinnedRoles()...),
			migrateThroughEveryMinor,
			Entry("on one member", ID("upgrade.migrate.steps.single"), 1),
			Entry("on three members", ID("upgrade.migrate.steps.cluster"), ReleaseOnly, 3),
		)

		for _, d := range []direction{intoSubject, outOfSubject} {
			id, forward := "upgrade.migrate."+d.name+".", "from the older minor to the subject"
			backward := "from the subject to its older minor"
			if d.name == outOfSubject.name {
				forward, backward = "from the subject to the newer minor", "from the newer minor to the subject"
			}

			It("data goes "+forward+" with only version.txt rewritten", ID(id+"next-minor"), Uses(d.otherRole), func(ctx SpecContext) {
				p := d.getPath()
				c := newMigrationFixture(ctx, p.older, 1)
				Expect(migrate.Migration{Target: p.newer}.Run(ctx, c.Cluster)).To(HaveExactElements(newRecordStep(p.newer)))
				c.startAndVerify(ctx, p.newer)
				Expect(Must(c.Client().Get(ctx, migrate.ReadyKey)).Kvs).To(BeEmpty(), "the key that a start by the migration writes")
			})

			DescribeTable("a snapshot takes data back "+backward+", and the old directory stays usable,", Uses(d.otherRole, d.olderEtcdutlRole),
				func(ctx SpecContext, members int) { rollBackBySnapshot(ctx, d, members) },
				Entry("on one member", ID(id+"rollback.single"), 1),
				Entry("on three members", ID(id+"rollback.cluster"), ReleaseOnly, 3),
			)

			It("a rollback "+backward+" that fails leaves the data as it was", ID(id+"rollback.failed"), Uses(d.otherRole), func(ctx SpecContext) {
				p := d.getPath()
				p.skipIfSameMinor()
				c := newMigrationFixture(ctx, p.newer, 1)
				By("restoring with a program that has no `snapshot restore`, as etcdctl has none from 3.6")
				rollback := migrate.Migration{Target: p.older, Bundle: []binaries.Binary{p.newer}, Restorer: p.older}
				Expect(GetError(rollback.Run(ctx, c.Cluster))).To(MatchError(MatchRegexp(`(?s)restoring m0: tool .* untouched`)))
				c.startAndVerify(ctx, p.newer)
			})
		}
	})
}
