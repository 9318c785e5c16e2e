package durability

import (
	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerUnsafeNoFsyncSpecs() {
	It("With --unsafe-no-fsync a member syncs no write, and still loses none if only its process crashes", ID("durability.sync.unsafe-no-fsync"), Injects(framework.FaultPowerLoss), func(ctx SpecContext) {
		c := env.NewCluster(ctx, newDiskConfig(1, settings.Values{"unsafe-no-fsync": "true", "backend-batch-limit": "1", "snapshot-count": "10000"}))
		m, log := c.Member(0), &writeLog{cluster: c}
		for _, start := range []string{"its first start", "a restart"} {
			Expect(c.StartAll(ctx)).To(Succeed())
			recording := Must(m.RecordDisk())
			log.putKeys(ctx, m, 5)
			for _, files := range []framework.FileClass{framework.FileWAL, framework.FileDatabase} {
				Expect(recording.CountOperations(framework.DiskSelector{Operations: framework.DiskWrite, Files: files})).NotTo(BeZero(), "the writes to the %s of %s after %s", files, m, start)
				Expect(recording.CountOperations(framework.DiskSelector{Operations: framework.DiskSync, Files: files})).To(BeZero(), "the syncs of the %s of %s after %s", files, m, start)
			}
			Must(recording.Stop(0, 0))
			Expect(m.Kill()).To(Succeed())
		}
		// The database has every write, so only its loss shows whether the WAL has them too.
		Expect(m.Lose(framework.Database)).To(Succeed())
		Expect(m.Start(ctx)).To(Succeed())
		log.expectDurable(ctx)
	})
}
