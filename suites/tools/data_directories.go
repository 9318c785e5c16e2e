package tools

import (
	"fmt"
	"os"
	"path/filepath"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerDataDirectorySpecs() {
	It("defrag shrinks a stopped member's database, and keeps its keys, leases and users", ID("tools.etcdutl.defrag"), func(ctx SpecContext) {
		utl, m := startWithEtcdutl(ctx)
		fragmentDatabase(ctx, m)
		contents := Must(ReadContents(ctx, m, ContentsQuery{}))
		StopGracefully(ctx, m)
		size := Must(os.Stat(getDatabasePath(m))).Size()
		utl.readOutput("defrag --data-dir", m.DataDir)
		Expect(Must(os.Stat(getDatabasePath(m))).Size()).To(BeNumerically("<", size-fragmentedBytes), "the size of a database that had %d bytes", size)
		Expect(m.Start(ctx)).To(Succeed())
		Expect(CompareContents(contents, Must(ReadContents(ctx, m, ContentsQuery{})))).To(Succeed())
		Expect(Must(m.Client().UserList(ctx)).Users).To(HaveExactElements("ann"))
	})

	It("migrate lowers and raises the storage version, and sets an unknown one only with --force", ID("tools.etcdutl.migrate"), func(ctx SpecContext) {
		env.SkipUnlessSupported(fixtures.StorageVersion)
		utl, m := startWithEtcdutl(ctx)
		current, previous, contents := m.Version().MajorMinor(), formatPreviousMinor(), Must(ReadContents(ctx, m, ContentsQuery{}))
		StopGracefully(ctx, m)
		readStatus := func() snapshotStatus { return readJSON[snapshotStatus](utl, "snapshot status", getDatabasePath(m)) }
		original := readStatus()
		utl.readOutput("migrate --target-version="+current, "--data-dir", m.DataDir)
		next := fmt.Sprintf("%d.%d", m.Version().Major, m.Version().Minor+1)
		utl.expectFailure("not supported", "migrate --target-version="+next, "--data-dir", m.DataDir)
		utl.expectFailure("wrong target version format", "migrate --target-version="+current+".0", "--data-dir", m.DataDir)
		utl.expectFailure("not supported", "migrate --target-version=3.4", "--data-dir", m.DataDir)
		Expect(readStatus()).To(And(HaveField("Hash", original.Hash), HaveField("Version", current+".0")), "the database after migrations that must change nothing")

		utl.readOutput("migrate --force --target-version="+next, "--data-dir", m.DataDir)
		Expect(readStatus().Version).To(Equal(next+".0"), "the storage version after a forced migration")
		utl.readOutput("migrate --force --target-version="+current, "--data-dir", m.DataDir)

		// Whether the log has an entry that the previous minor cannot read depends on the version.
		if lowering := utl.runCommand("migrate --target-version="+previous, "--data-dir", m.DataDir); lowering.awaitExit() != 0 {
			lowering.expectFailure("WAL contains newer entries")
			utl.readOutput("migrate --force --target-version="+previous, "--data-dir", m.DataDir)
		}
		expected := previous + ".0"
		if m.Version().Minor == fixtures.StorageVersion.Minor {
			expected = "" // The previous minor stores no version.
		}
		Expect(readStatus().Version).To(Equal(expected), "the storage version after a migration to %s", previous)
		utl.readOutput("migrate --target-version="+current, "--data-dir", m.DataDir)
		Expect(readStatus()).To(HaveField("Hash", original.Hash), "the database after a migration back")
		Expect(m.Start(ctx)).To(Succeed())
		Expect(CompareContents(contents, Must(ReadContents(ctx, m, ContentsQuery{})))).To(Succeed())
	})

	It("backup copies a stopped member's data, and like check v2store changes no byte of it", ID("tools.etcdutl.v2-commands"), ReleaseOnly, func(ctx SpecContext) {
		if env.BinaryUnderTest().Version.Has(fixtures.NoV2StoreCommands) {
			env.Skip(env.SkipVersion, "etcdutl has no commands for the v2 store from 3.6 on")
		}
		utl, m := startWithEtcdutl(ctx)
		contents, backup := Must(ReadContents(ctx, m, ContentsQuery{})), filepath.Join(utl.cluster.Dir(), "backup")
		StopGracefully(ctx, m)
		hashes := hashFiles(m.DataDir)
		// Early patch releases lack this command.
		if utl.runCommand("check --help").awaitExit() == 0 {
			Expect(utl.readOutput("check v2store --data-dir", m.DataDir)).To(ContainSubstring("No custom content"))
		}
		utl.readOutput("backup --with-v3 --data-dir", m.DataDir, "--backup-dir", backup)
		Expect(hashFiles(m.DataDir)).To(Equal(hashes), "the files of the data directory")
		Expect(readJSON[snapshotStatus](utl, "snapshot status", filepath.Join(backup, "member", "snap", "db")).Revision).To(Equal(contents.Revision), "the revision of the backup")
	})
}
