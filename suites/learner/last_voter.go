package learner

import (
	"context"
	"fmt"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/history"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerLastVoterSpecs() {
	Describe("When the leader of two voters is removed,", func() {
		// The defect needs two races: the other voter must miss the commit of the last write, and serve a read before
		// its own first commit.
		It("the other reads every write that the leader acknowledged", ID("learner.remove.last-voter-reads"), ReleaseOnly, WithTimeout(5*time.Minute), func(ctx SpecContext) {
			c := env.StartCluster(ctx, framework.Config{})
			var staleErr error
			staleRounds, trials := 0, 0
			for round := range removalRounds {
				By(fmt.Sprintf("adding a voter, and removing the leader under writes, in round %d", round+1))
				Expect(c.GrowTo(ctx, 2)).To(Succeed())
				// The writes then begin when the removal is allowed.
				Expect(AddAndRemoveLearner(ctx, c)).To(Succeed())
				leader, followers := WaitForLeaderAndFollowers(ctx, c)
				acknowledged := removeUnderWrites(ctx, c, leader)
				if acknowledged > 0 {
					trials++
				}
				if err := checkReadRevisions(ctx, c, followers[0], acknowledged); err != nil {
					staleErr = err
					staleRounds++
				}
				Expect(PutWithRetry(ctx, c, followers[0], "key", "")).To(Succeed())
				Expect(Must(followers[0].Status(ctx)).Header.Revision).To(BeNumerically(">", acknowledged), "%s has lost acknowledged writes", followers[0])
			}
			if trials < removalRounds/2 {
				env.AbortAsInconclusive(fmt.Sprintf("the leader acknowledged a write while it was being removed in only %d rounds", trials))
			}
			Expect(NewRaceViolation(staleReadCode, staleRounds, trials, staleErr)).To(Succeed())
		})
	})
}

const (
	removalRounds     = 12
	concurrentCallers = 8
)

// removeUnderWrites removes m, and returns the highest revision that it acknowledged.
func removeUnderWrites(ctx context.Context, c *framework.Cluster, m *framework.Member) (acknowledged int64) {
	GinkgoHelper()
	var mu sync.Mutex
	var writers sync.WaitGroup
	writeCtx, stop := context.WithCancel(ctx)
	defer stop()
	for range concurrentCallers {
		writers.Go(func() {
			for {
				response, err := pb.NewKVClient(m.Conn()).Put(writeCtx, &pb.PutRequest{Key: []byte("key")})
				if err != nil {
					return
				}
				mu.Lock()
				acknowledged = max(acknowledged, response.Header.Revision)
				mu.Unlock()
			}
		})
	}
	requestRemoval(ctx, c, m)
	Expect(c.RecordMemberRemoval(ctx, m)).To(Succeed())
	Expect(m.Kill()).To(Succeed())
	stop()
	writers.Wait()
	return acknowledged
}

// checkReadRevisions keeps reads pending on m during its election, and returns an error if one is answered below
// the acknowledged revision. Any other problem fails the spec.
func checkReadRevisions(ctx context.Context, c *framework.Cluster, m *framework.Member, acknowledged int64) error {
	var readers errgroup.Group
	for range concurrentCallers {
		readers.Go(func() error {
			timeoutCtx, cancel := context.WithTimeout(ctx, c.Config().Patience())
			defer cancel()
			for {
				// Cluster.Await would delay the read that follows an error, and miss the race.
				response, err := pb.NewKVClient(m.Conn()).Range(timeoutCtx, &pb.RangeRequest{Key: []byte("key")})
				switch {
				case framework.Unanswered(err) && timeoutCtx.Err() == nil:
				case err != nil:
					env.RecordFinding(fmt.Errorf("reading from %s: %w", m, err))
					return nil
				case response.Header.Revision < acknowledged:
					stale := &history.Violation{
						Guarantee: history.LoneVoterReads, Revision: acknowledged,
						Expected: fmt.Sprintf("a linearizable read on %s at revision %d or later", m, acknowledged),
						Actual:   fmt.Sprintf("one at revision %d", response.Header.Revision),
					}
					// The known defect hides only the writes that were pending at one moment: one for each writer.
					if acknowledged-response.Header.Revision > concurrentCallers {
						env.RecordFinding(stale)
					}
					return stale
				default:
					return nil
				}
			}
		})
	}
	return readers.Wait()
}
