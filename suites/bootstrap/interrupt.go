package bootstrap

import (
	"context"
	"fmt"
	"os"

	. "github.com/onsi/ginkgo/v2"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

func registerInterruptSpecs() {
	Describe("On SIGINT, a member", Injects(framework.FaultGracefulStop), func() {
		It("transfers leadership and commits its database, as on SIGTERM", ID("bootstrap.shutdown.interrupt"), func(ctx SpecContext) {
			env.SkipInContainers("the harness cannot send SIGINT to a container")
			expectCommitOnStop(ctx, interruptMember)
			c := env.StartCluster(ctx, calls.WithStableLeader(framework.Config{Members: 2}))
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			expectHandover(ctx, c, leader, followers[0], interruptMember)
		})
	})
}

// interruptMember is Member.Stop with SIGINT. After its cleanup, etcd ends itself with the signal that it received.
func interruptMember(m *framework.Member, ctx context.Context) error {
	process, err := os.FindProcess(m.PID())
	if err != nil {
		return err
	}
	defer process.Release() //nolint:errcheck // It only closes a handle.
	m.AllowCrash()
	if err := process.Signal(os.Interrupt); err != nil {
		return err
	}
	exit, err := m.AwaitExit(ctx)
	if err == nil && exit.Code != 0 && exit.Status != "signal: interrupt" {
		return fmt.Errorf("expected exit code 0 or the signal SIGINT, but %w", exit)
	}
	return err
}
