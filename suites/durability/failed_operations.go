package durability

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerFailedOperationSpecs() {
	Describe("After a disk error", Injects(framework.FaultPowerLoss), func() {
		It("during its first boot, a member exits with an error, and its next start succeeds", ID("durability.eio.first-boot"), func(ctx SpecContext) {
			c := env.NewCluster(ctx, newDiskConfig(1, nil))
			m := c.Member(0)
			for _, selector := range []framework.DiskSelector{
				{Operations: framework.DiskWrite, Files: framework.FileDatabase},
				{Operations: framework.DiskCreate, Files: framework.FileWAL},
				{Operations: framework.DiskSync, Files: framework.FileWAL},
				{Operations: framework.DiskRename, Files: framework.FileDirectory},
			} {
				fault := faultTest{selector, syscall.EIO}.injectFault(m)
				exit := Must(m.StartRefused(ctx))
				Expect(exit.Code).To(BeNumerically(">", 0), "the exit status must show the failure: %v", exit)
				Expect(fault.Remove()).To(Succeed())
			}
			expectFirstBootSucceeds(ctx, c)
		})

		It("in the sync of the directory of its first WAL, a member does the same", ID("durability.eio.wal-directory"), ReleaseOnly, func(ctx SpecContext) {
			c := env.NewCluster(ctx, newDiskConfig(1, nil))
			m := c.Member(0)
			fault := faultTest{framework.DiskSelector{Operations: framework.DiskSync, Files: framework.FileDirectory}, syscall.EIO}.injectFault(m)
			// The delay keeps the process from crashing before AllowCrash.
			delay := Must(m.InjectDiskLatency(framework.DiskSelector{Operations: framework.DiskCreate, Files: framework.FileWAL}, time.Hour))
			Expect(m.Spawn(ctx)).To(Succeed())
			Expect(delay.AwaitEffect(ctx)).To(Succeed())
			m.AllowCrash()
			Expect(delay.Remove()).To(Succeed())
			exit := Must(m.AwaitExit(ctx))
			Expect(fault.Remove()).To(Succeed())
			if strings.Contains(exit.Reason, "nil pointer dereference") {
				FailWithCode(codeDirectorySyncErrorLost, "%s crashed instead of reporting the failed sync: %v", m, exit)
			}
			Expect(exit.Code).To(BeNumerically(">", 0), "the exit status must show the failure: %v", exit)
			expectFirstBootSucceeds(ctx, c)
		})

		It("at any stage of the copy of a defragmentation, a member deletes the copy and continues to serve", ID("durability.enospc.defragmentation-cleanup"), func(ctx SpecContext) {
			c := env.StartCluster(ctx, newDiskConfig(1, nil))
			m, log := c.Member(0), &writeLog{cluster: c}
			maintenance := pb.NewMaintenanceClient(m.Conn())
			// The first write initializes the copy, and the first resize comes when the keys are committed to it.
			for _, operation := range []framework.DiskOperation{framework.DiskWrite, framework.DiskResize} {
				log.putKeys(ctx, m, 3)
				test := faultTest{framework.DiskSelector{Operations: operation, Files: framework.FileDefragmentationCopy}, syscall.ENOSPC}
				fault := test.injectFault(m)
				err := GetError(maintenance.Defragment(ctx, &pb.DefragmentRequest{}))
				Expect(fault.Remove()).To(Succeed())
				Expect(err).To(HaveOccurred(), "the result of a defragmentation when each %s fails", test.selector)
				if copies := listFiles(m, "db.tmp*"); operation == framework.DiskResize && len(copies) > 0 {
					env.RecordFinding(NewViolation(codeFailedCopyKept, fmt.Errorf("%s keeps %s after it failed to copy its keys", m, copies)))
				} else {
					Expect(copies).To(BeEmpty(), "the copies that %s keeps after a failed defragmentation", m)
				}
				log.expectDurable(ctx)
				log.putKeys(ctx, m, 1)
			}
			Must(maintenance.Defragment(ctx, &pb.DefragmentRequest{}))
			log.expectDurable(ctx)
		})
	})
}

// expectFirstBootSucceeds fails if an earlier start left a WAL without entries, from which a member gets no voters.
func expectFirstBootSucceeds(ctx context.Context, c *framework.Cluster) {
	GinkgoHelper()
	Expect(c.Member(0).Start(ctx)).To(Succeed())
	log := &writeLog{cluster: c}
	log.putKeys(ctx, c.Member(0), 1)
	log.expectDurable(ctx)
}

// listFiles returns the names in the database's directory that match pattern.
func listFiles(m *framework.Member, pattern string) []string {
	GinkgoHelper()
	return Must(fs.Glob(os.DirFS(filepath.Dir(Must(m.Files(framework.Database))[0])), pattern))
}
