package chaos

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	// maxPendingRevocations is the number of expired leases that an etcd leader revokes concurrently.
	maxPendingRevocations = 16
	// requestTimeout is how long etcd waits for a proposal to be applied.
	requestTimeout = 5*time.Second + 2*electionTimeout
)

func registerLeaseSpecs() {
	Describe("A deposed leader revokes no lease that its successor renews,", func() {
		// The raft loop logs a warning when a heartbeat is late. A full log pipe therefore blocks the loop as a stalled
		// disk would, while the lessor's timers keep running.
		It("after its raft loop was stuck for longer than the lease lasts", ID("chaos.leases.stuck-leader"), Injects(framework.FaultPause), func(ctx SpecContext) {
			c := env.NewCluster(ctx, newLinkFaultConfig(3))
			stuck := c.Member(0)
			log := newLogPipe(filepath.Join(c.Dir(), "log.pipe"))
			stuck.Settings["log-outputs"], stuck.Settings["log-level"], stuck.Settings["enable-log-rotation"] = "stderr,"+log.path, "info", "false"
			Expect(c.StartAll(ctx)).To(Succeed())
			renewer := newLeaseRenewer(c)
			renewer.grantLeasesUpTo(ctx, 1)
			Expect(c.MoveLeader(ctx, stuck)).To(Succeed())

			By("blocking the leader's log, and making its next heartbeat late")
			renewer.deposed = stuck
			unblock := log.blockWrites()
			Expect(stuck.Pause(ctx)).To(Succeed())
			// The member must send the late heartbeat before it receives a message from its successor.
			Expect(c.Isolate(ctx, stuck)).To(Succeed())
			sleepFor(ctx, 3*heartbeatInterval)
			Expect(stuck.Resume()).To(Succeed())
			renewer.renewFor(ctx, time.Second)
			Expect(c.Heal(ctx)).To(Succeed())
			renewer.renewFor(ctx, leaseTTL+electionTimeout)
			if callWithShortTimeout(ctx, stuck, func(ctx context.Context, m *framework.Member) (uint64, error) {
				leader, err := getLeaderID(ctx, m)
				if leader == m.ID() {
					err = errors.New("the member still reports itself as the leader")
				}
				return leader, err
			}) == nil {
				env.AbortAsInconclusive(fmt.Sprintf("%s stepped down though its log was blocked", stuck))
			}

			By("letting the old leader go on")
			unblock()
			renewer.renewUntilDeposedMemberServes(ctx)
			Expect(renewer.expiryError).To(Succeed())
		})

		// When the member resumes, its scan for expired leases races with the messages of its successor, so the spec
		// makes several attempts.
		It("after it was paused for longer than the lease lasts", ID("chaos.leases.paused-leader"), Injects(framework.FaultPause), ReleaseOnly, WithTimeout(10*time.Minute), func(ctx SpecContext) {
			const requiredRounds, maxExpiredRounds = 12, 6
			c := env.StartCluster(ctx, newClusterConfig(3))
			renewer := newLeaseRenewer(c)
			for round, expiredRounds := 0, 0; round < requiredRounds+expiredRounds; round++ {
				renewer.grantLeasesUpTo(ctx, maxPendingRevocations+4)
				paused := Must(c.Leader(ctx))
				By(fmt.Sprintf("pausing and resuming %s, in round %d", paused, round+1))
				renewer.deposed = paused
				Expect(paused.Pause(ctx)).To(Succeed())
				renewer.renewFor(ctx, leaseTTL+2*electionTimeout)
				Expect(paused.Resume()).To(Succeed())
				renewer.renewUntilDeposedMemberServes(ctx)
				// The member's first revocations enter its obsolete log and are lost. It proposes the others only when
				// those time out. They must arrive before the next pause, since no lease can be renewed in an election.
				renewer.renewFor(ctx, requestTimeout)

				// etcd may revoke a lease that was not renewed within its TTL, so such a round does not count.
				if renewer.expiryError != nil {
					expiredRounds++
					if expiredRounds > maxExpiredRounds {
						Expect(renewer.expiryError).To(Succeed())
					}
					env.AddNote(fmt.Sprintf("round %d was not counted, because a lease was not renewed within its TTL of %s", round+1, leaseTTL))
					renewer.expiryError = nil
				}
			}
		})
	})
}
