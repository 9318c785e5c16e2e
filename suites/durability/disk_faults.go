package durability

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const slowSyncLatency = 300 * time.Millisecond

// faultTest is one disk fault on the operations that selector selects. errno is 0 for slow syncs.
type faultTest struct {
	selector framework.DiskSelector
	errno    syscall.Errno
}

func registerDiskFaultSpecs() {
	const create, write, sync, rename = framework.DiskCreate, framework.DiskWrite, framework.DiskSync, framework.DiskRename
	Describe("A member loses no acknowledged write, and recovers, after", Injects(framework.FaultSlowDisk, framework.FaultPowerLoss), func() {
		for _, class := range []struct {
			id    string
			files framework.FileClass
			// operations fail one kind at a time.
			operations []framework.DiskOperation
			run        func(context.Context, []faultTest)
		}{
			{"wal", framework.FileWAL, []framework.DiskOperation{write, sync}, runWriteFaults},
			{"database", framework.FileDatabase, []framework.DiskOperation{write, sync}, runWriteFaults},
			{"raft-snapshot", framework.FileRaftSnapshot, []framework.DiskOperation{create, write, sync}, runWriteFaults},
			{"defragmentation", framework.FileDefragmentationCopy, []framework.DiskOperation{create, write, sync, rename}, runDefragmentationFaults},
			{"received-snapshot", framework.FileReceivedSnapshot, []framework.DiskOperation{write, sync, rename}, runReceivedSnapshotFaults},
		} {
			for index, errno := range []syscall.Errno{syscall.EIO, syscall.ENOSPC} {
				name := [...]string{"EIO", "ENOSPC"}[index]
				It(fmt.Sprintf("the error %s on its %s, at which it stops or returns an error", name, class.files), ID("durability."+strings.ToLower(name)+"."+class.id), func(ctx SpecContext) {
					var tests []faultTest
					for _, operation := range class.operations {
						tests = append(tests, faultTest{framework.DiskSelector{Operations: operation, Files: class.files}, errno})
					}
					class.run(ctx, tests)
				})
			}
			It(fmt.Sprintf("slow syncs of its %s, through which it serves", class.files), ID("durability.slow-sync."+class.id), func(ctx SpecContext) {
				class.run(ctx, []faultTest{{selector: framework.DiskSelector{Operations: sync, Files: class.files}}})
			})
		}
	})
}

func (t faultTest) injectFault(m *framework.Member) *framework.DiskFault {
	GinkgoHelper()
	By(fmt.Sprintf("injecting a fault into each %s", t.selector))
	if t.errno == 0 {
		return Must(m.InjectDiskLatency(t.selector, slowSyncLatency))
	}
	return Must(m.InjectDiskError(t.selector, t.errno))
}

// expectRecovery removes fault, restarts m after a power loss, and checks the acknowledged writes and a new one.
func expectRecovery(ctx context.Context, log *writeLog, m *framework.Member, fault *framework.DiskFault) {
	GinkgoHelper()
	Expect(m.PowerOff()).To(Succeed())
	Expect(fault.Remove()).To(Succeed())
	Expect(m.Start(ctx)).To(Succeed())
	log.putKeys(ctx, m, 1)
	log.expectDurable(ctx)
}

// runWriteFaults tests the files that puts alone make a member write.
func runWriteFaults(ctx context.Context, tests []faultTest) {
	c := env.StartCluster(ctx, newDiskConfig(1, settings.Values{"snapshot-count": "5"}))
	m, log := c.Member(0), &writeLog{cluster: c}
	log.putKeys(ctx, m, 3)
	for _, test := range tests {
		fault := test.injectFault(m)
		Expect(c.Await(ctx, "the member to handle the fault", func(ctx context.Context) error {
			wasHit := fault.HitCount() > 0
			err := log.putKey(ctx, m)
			switch {
			case err == nil && test.errno != 0 && test.selector.Files == framework.FileWAL:
				return framework.NewPermanentError(NewViolation("acknowledged-despite-error", fmt.Errorf("%s acknowledged a write although each %s fails", m, test.selector)))
			case !wasHit:
				return fmt.Errorf("%w: the fault has not affected any operation", framework.ErrCannotJudge)
			case test.errno == 0:
				return err
			case !m.Running() || err != nil && !framework.Unanswered(err):
				return nil
			}
			// A write that is in the WAL is durable, so it may be acknowledged until the member has stopped.
			return errors.Join(fmt.Errorf("%s neither stops nor rejects writes", m), err)
		})).To(Succeed())
		expectRecovery(ctx, log, m, fault)
	}
}

func runDefragmentationFaults(ctx context.Context, tests []faultTest) {
	c := env.StartCluster(ctx, newDiskConfig(1, nil))
	m, log := c.Member(0), &writeLog{cluster: c}
	for _, test := range tests {
		log.putKeys(ctx, m, 3)
		fault := test.injectFault(m)
		err := GetError(pb.NewMaintenanceClient(m.Conn()).Defragment(ctx, &pb.DefragmentRequest{}))
		if test.errno == 0 {
			Expect(err).To(Succeed())
		} else if err == nil {
			FailWithCode("acknowledged-despite-error", "%s acknowledged a defragmentation although each %s fails", m, test.selector)
		}
		Expect(c.Await(ctx, m.String()+" to stop or to accept a write", func(ctx context.Context) error {
			if !m.Running() {
				return nil
			}
			return log.putKey(ctx, m)
		})).To(Succeed())
		expectRecovery(ctx, log, m, fault)
	}
}

// runReceivedSnapshotFaults keeps a follower from saving the leader's snapshot, which it must then not apply.
func runReceivedSnapshotFaults(ctx context.Context, tests []faultTest) {
	c := env.StartCluster(ctx, WithFrequentSnapshots(newDiskConfig(3, nil)))
	leader, followers := WaitForLeaderAndFollowers(ctx, c)
	m, log := followers[0], &writeLog{cluster: c}
	log.putKeys(ctx, m, 3)
	Expect(m.Kill()).To(Succeed())
	Expect(WriteUntilLogCompacted(ctx, c)).To(Succeed())
	log.putKeys(ctx, leader, 3)
	for _, test := range tests {
		fault := test.injectFault(m)
		recording := Must(m.RecordDisk())
		Expect(m.Spawn(ctx)).To(Succeed())
		if test.errno == 0 {
			Expect(m.AwaitReady(ctx)).To(Succeed())
		} else {
			// The leader sends the snapshot again only if the member has rejected it.
			Expect(c.Await(ctx, m.String()+" to stop or to reject the snapshot", func(context.Context) error {
				if recording.CountOperations(framework.DiskSelector{Operations: framework.DiskRename, Files: framework.FileReceivedSnapshot}) > 0 {
					return framework.NewPermanentError(NewViolation("acknowledged-despite-error", fmt.Errorf("%s accepted a snapshot although each %s fails", m, test.selector)))
				}
				if m.Running() && fault.HitCount() < 2 {
					return fmt.Errorf("the fault has affected %d operations", fault.HitCount())
				}
				return nil
			})).To(Succeed())
			// Without this, each attempt would leave a copy of the database on a disk that may be full.
			if m.Running() {
				Eventually(ctx, listFiles).WithArguments(m, "tmp*").Should(BeEmpty(), "the snapshots that %s has failed to save", m)
			}
		}
		Expect(m.PowerOff()).To(Succeed())
		Expect(fault.Remove()).To(Succeed())
	}
	Expect(m.Start(ctx)).To(Succeed())
	log.expectDurable(ctx)
}
