package learner

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/internal/sleep"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

// memberRole is the role of the member that a spec removes.
type memberRole string

const (
	roleLearner  memberRole = "learner"
	roleFollower memberRole = "follower"
	roleLeader   memberRole = "leader"
)

// isRoleQueryPanic reports whether err is etcd's panic when a member looks up its own role after its removal.
func isRoleQueryPanic(err error) bool {
	return err != nil && strings.Contains(err.Error(), "failed to find local ID")
}

// closedDatabasePattern matches the log of a member that began to stop, and then dereferenced the transaction that the
// close of its database has set to nil.
var closedDatabasePattern = regexp.MustCompile(`(?s)data-dir used by this member must be removed.*nil pointer dereference.*\[running\]:\ngo\.etcd\.io/bbolt\.\(\*Tx\)\.`)

func registerRemovalUnderLoadSpecs() {
	Describe("A removed member exits with code 0", func() {
		for _, role := range []memberRole{roleLearner, roleFollower, roleLeader} {
			It("while it serves every kind of call and stream as a "+string(role), ID("learner.remove.under-calls."+string(role)), func(ctx SpecContext) {
				// A known race has the same symptom as a check that is missing altogether, so only the rate tells them apart.
				const maxTrials = 3
				var crashes []error
				for trial := 1; trial <= maxTrials; trial++ {
					crash := removeUnderLoad(ctx, role, listCallsWithoutRole(), true)
					if !isRoleQueryPanic(crash) {
						env.RecordFinding(crash)
						env.RecordFinding(NewRaceViolation(codeRoleCheckPanic, len(crashes), trial, errors.Join(crashes...)))
						return
					}
					crashes = append(crashes, crash)
				}
				env.RecordFinding(NewRaceViolation(codeRoleCheckPanic, maxTrials, maxTrials, crashes[0]))
			})
		}

		// A leader always applies its own removal. Other members may learn of it from a peer's refusal instead.
		DescribeTable("while it is asked",
			func(ctx SpecContext, call calls.Call) {
				env.SkipUnlessSupported(call.Feature)
				for _, role := range []memberRole{roleLearner, roleLeader} {
					crash := removeUnderLoad(ctx, role, []calls.Call{call}, false)
					if isRoleQueryPanic(crash) {
						crash = NewViolation(codeRoleQueryPanic, crash)
					}
					env.RecordFinding(crash)
				}
			},
			Entry("for its status", ID("learner.remove.under-status"), calls.Status),
			Entry("whether it is ready", ID("learner.remove.under-probes"), ReleaseOnly, calls.RoleProbe),
		)
	})
}

// listCallsWithoutRole lists the inexpensive calls that do not report a member's role.
func listCallsWithoutRole() (list []calls.Call) {
	for _, group := range calls.ListGroups() {
		list = append(list, group.ListSupported(env.BinaryUnderTest().Version)...)
	}
	return slices.DeleteFunc(list, func(call calls.Call) bool {
		return call.IsExpensive || call.Name == calls.Status.Name || call.Name == calls.Readiness.Name
	})
}

// removeUnderLoad starts a cluster, and removes a member in this role while it receives the calls. It returns an error
// if that member does not exit with code 0.
func removeUnderLoad(ctx context.Context, role memberRole, load []calls.Call, withStreams bool) error {
	GinkgoHelper()
	By("removing a " + string(role))
	config := framework.Config{Members: 2, Settings: settings.Values{"log-level": "info"}}
	if role == roleLearner {
		config.Members = 1
	}
	c := env.StartCluster(ctx, calls.WithRequiredSettings(config))
	calls.WriteDataset(ctx, c)
	// The load then begins when the removal is allowed.
	Expect(AddAndRemoveLearner(ctx, c)).To(Succeed())
	m, followers := WaitForLeaderAndFollowers(ctx, c)
	switch role {
	case roleLearner:
		m = Must(c.AddLearner(ctx))
	case roleFollower:
		m = followers[0]
	}

	client := calls.NewClient(c, m)
	loadCtx, stopLoad := context.WithCancel(ctx)
	var workers sync.WaitGroup
	defer workers.Wait()
	defer stopLoad()
	if withStreams && role != roleLearner {
		for _, stream := range calls.ListActiveStreams() {
			Expect(GetError(stream.Open(loadCtx, client))).To(Succeed(), "opening %s", stream.Name)
		}
	}
	var started sync.WaitGroup
	for _, call := range load {
		started.Add(1)
		workers.Go(func() {
			markStarted := sync.OnceFunc(started.Done)
			for loadCtx.Err() == nil {
				callCtx, cancel := context.WithTimeout(loadCtx, c.Config().ElectionTimeout())
				_ = call.Invoke(callCtx, client) // The member refuses calls as a learner, and fails them as it stops.
				cancel()
				markStarted()
				_ = sleep.For(loadCtx, time.Duration(len(load))*2*time.Millisecond)
			}
			markStarted()
		})
	}
	started.Wait()

	m.AllowCrash()
	requestRemoval(ctx, c, m)
	exit := Must(m.AwaitExit(ctx))
	Expect(c.RecordMemberRemoval(ctx, m)).To(Succeed())
	Expect(PutWithRetry(ctx, c, c.Member(0), "key", "value")).To(Succeed())
	Expect(c.KillAll()).To(Succeed())
	if exit.Code == 0 {
		return nil
	}
	err := fmt.Errorf("the removed %s did not exit with code 0: %w", role, exit)
	if closedDatabasePattern.MatchString(m.Logs()) {
		return NewViolation(codeClosedDatabasePanic, err)
	}
	return err
}
