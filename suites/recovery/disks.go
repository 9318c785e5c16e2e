package recovery

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerDiskSpecs() {
	Describe("A member that lost its disk", func() {
		It("cannot come back as itself, but is replaced with nothing lost", ID("recovery.disk.lost"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 3})
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			lost := followers[0]
			populateStore(ctx, c, lost, "")
			before := readContents(ctx, c, lost)
			Expect(lost.Wipe()).To(Succeed())
			// It would have forgotten its votes, and the entries that it acknowledged.
			Expect(Must(lost.StartRefused(ctx)).Reason).To(ContainSubstring("already been bootstrapped"))

			Must(c.Replace(ctx, lost))
			Expect(c.Membership(ctx)).To(HaveVoters(3))
			expectContents(ctx, c, before, c.Members()...)
			expectInService(ctx, c, before, leader)
			expectSameHashes(ctx, c)
		})
	})

	Describe("A member", func() {
		It("that lost its database rebuilds it from a log that is whole", ID("recovery.disk.rebuilds-database"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, WithoutSnapshots(framework.Config{}))
			m := c.Member(0)
			populateStore(ctx, c, m, "")
			before := readContents(ctx, c, m)
			Expect(m.Lose(framework.Database)).To(Succeed())
			Expect(m.Start(ctx)).To(Succeed())
			expectInService(ctx, c, before, m)
		})

		It("that lost a database which its log cannot rebuild refuses to start", ID("recovery.disk.lost-database"), func(ctx SpecContext) {
			_, m := startWithRaftSnapshots(ctx)
			Expect(m.Lose(framework.Database)).To(Succeed())
			expectStartRefused(ctx, m, missingDatabaseMessage)
		})

		It("whose database is older than its raft snapshot refuses to start", ID("recovery.disk.stale-database"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Settings: getFrequentSnapshotSettings()})
			m := c.Member(0)
			populateStore(ctx, c, m, "")
			stale := Must(os.ReadFile(Must(m.SaveSnapshot(ctx))))
			TakeRaftSnapshot(ctx, c, m, NewWriteStep(m))
			Expect(m.Kill()).To(Succeed())
			Expect(os.WriteFile(Must(m.Files(framework.Database))[0], stale[:len(stale)-sha256.Size], 0o600)).To(Succeed())
			expectStartRefused(ctx, m, missingDatabaseMessage)
		})

		It("that crashed before it replaced its database with a received one completes that at its start", ID("recovery.disk.received-database"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Settings: getFrequentSnapshotSettings()})
			m := c.Member(0)
			stalePath := Must(m.SaveSnapshot(ctx))
			populateStore(ctx, c, m, "")
			TakeRaftSnapshot(ctx, c, m, NewWriteStep(m))
			before := readContents(ctx, c, m)
			Expect(m.Kill()).To(Succeed())
			path := getDatabasePath(m)
			receivedPath := filepath.Join(filepath.Dir(path), fmt.Sprintf("%016x.snap.db", readNewestRaftSnapshot(m).GetIndex()))
			Expect(os.Rename(path, receivedPath)).To(Succeed())
			Expect(os.Rename(stalePath, path)).To(Succeed())
			Expect(m.Start(ctx)).To(Succeed())
			expectInService(ctx, c, before, m)
			Expect(receivedPath).NotTo(BeAnExistingFile(), "the received database after %s has started from it", m)
		})

		It("whose database is damaged refuses to start", ID("recovery.disk.damaged-database"), func(ctx SpecContext) {
			_, m := startWithRaftSnapshots(ctx)
			Expect(m.Damage(framework.Database)).To(Succeed())
			expectStartRefused(ctx, m, "failed to open database")
		})

		It("whose log is damaged before its end refuses to start", ID("recovery.disk.damaged-log"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Settings: getDeferredCommitSettings()})
			m := c.Member(0)
			populateStore(ctx, c, m, "")
			Expect(m.Damage(framework.Log)).To(Succeed())
			expectStartRefused(ctx, m, "crc mismatch")
		})

		It("that lost its log does not rejoin its cluster", ID("recovery.disk.lost-log"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{Members: 3})
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			m := followers[0]
			populateStore(ctx, c, m, "")
			before := readContents(ctx, c, leader)
			Expect(m.Lose(framework.Log)).To(Succeed())
			// If no peer answers in time that it knows the member, raft finds the gap at the first heartbeat.
			expectStartRefused(ctx, m, "already been bootstrapped|raft log corrupted, truncated, or lost")
			expectInService(ctx, c, before, leader)
		})

		It("whose raft snapshots are damaged or lost starts with all its data", ID("recovery.disk.raft-snapshots"), func(ctx SpecContext) {
			c, m := startWithRaftSnapshots(ctx)
			if _, err := m.Files(framework.RaftSnapshot); err != nil && m.Version().Has(fixtures.NoRaftSnapshotFiles) {
				env.Skip(env.SkipVersion, fmt.Sprintf("etcd %s keeps no raft snapshot files", m.Version()))
			}
			before := readContents(ctx, c, m)
			for _, injectFault := range []func(framework.DataFile) error{m.Damage, m.Lose} {
				Expect(injectFault(framework.RaftSnapshot)).To(Succeed())
				Expect(m.Start(ctx)).To(Succeed())
				expectContents(ctx, c, before, m)
			}
		})
	})
}

// startWithRaftSnapshots starts a member that will not replay its first writes from the log, and has several snapshots.
func startWithRaftSnapshots(ctx context.Context) (*framework.Cluster, *framework.Member) {
	GinkgoHelper()
	c := env.StartCluster(ctx, framework.Config{Settings: getFrequentSnapshotSettings()})
	m := c.Member(0)
	populateStore(ctx, c, m, "")
	TakeRaftSnapshot(ctx, c, m, NewWriteStep(m))
	return c, m
}

// missingDatabaseMessage is etcd's message when its database is behind its raft snapshot.
const missingDatabaseMessage = "failed to find database snapshot file"

// expectStartRefused checks that m exits at its start, for a reason that matches the regular expression.
func expectStartRefused(ctx context.Context, m *framework.Member, reason string) {
	GinkgoHelper()
	exit := Must(m.StartRefused(ctx))
	Expect(exit.Code).To(BeNumerically(">", 0), "the exit status must show the failure: %v", exit)
	Expect(exit.Reason).To(MatchRegexp(reason), "%s must refuse to start because of the harm to its disk", m)
}
