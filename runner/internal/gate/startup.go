package gate

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

const (
	startupTimeout = 40 * time.Second
	// recheckTimeout is for one more probe, in case this process was suspended during the first.
	recheckTimeout = 5 * time.Second
	// maxUncheckedRuns is how many runs of specs time out within a minute by themselves.
	maxUncheckedRuns = 2
)

// CheckStartup starts one member of the subject, so that the specs do not each wait for an etcd that never serves.
// If it does not serve, the first runnable spec fails with the cause and no other spec runs. The returned error is
// for failures of the machine.
func (g *Gate) CheckStartup(ctx context.Context) error {
	first := slices.IndexFunc(g.Specs, func(spec catalog.Spec) bool {
		_, runnable := spec.Labels.CheckRunnable(g.Job)
		return runnable
	})
	if g.Job.Store != nil || first < 0 || len(g.Specs)*max(1, g.Repeat) <= maxUncheckedRuns && g.Duration <= 0 {
		return nil
	}
	cluster, err := StartSingleMember(ctx, g.Job, g.Job.Subject)
	if err == nil || errors.Is(err, framework.ErrCannotJudge) || cluster == nil {
		return err
	}
	g.Duration = 0 // Repeating the result that follows would show nothing new.
	g.RunSpec = func(_ context.Context, spec catalog.Spec, j job.Job) outcome.Result {
		if spec.ID != g.Specs[first].ID {
			return outcome.NewNotRun("the subject does not start")
		}
		_ = cluster.SaveLogs(j.ArtifactDirectory) // The message names the cause without them.
		return outcome.Result{State: outcome.Failed, Message: err.Error(), Findings: outcome.ListFindings(err)}
	}
	return nil
}

// StartSingleMember checks that one member of binary serves, and closes it again. The subject gets the user's
// configuration. The cluster is returned for its logs, and is nil if it could not be prepared.
func StartSingleMember(ctx context.Context, j job.Job, binary binaries.Binary) (*framework.Cluster, error) {
	config := framework.Config{Binary: binary, Runtime: j.Runtime()}
	if binary.SHA256 == j.Subject.SHA256 {
		config.Settings, config.Shape = j.Settings, j.Shape
	}
	cluster, err := framework.New(ctx, config)
	if err != nil {
		return nil, err
	}
	defer cluster.Close()
	startCtx, cancelStart := context.WithTimeout(ctx, startupTimeout)
	defer cancelStart()
	if err = cluster.StartAll(startCtx); err == nil {
		return cluster, nil
	}
	recheckCtx, cancelRecheck := context.WithTimeout(ctx, recheckTimeout)
	defer cancelRecheck()
	// A member that logged a crash and still runs makes each spec fail without delay.
	if member := cluster.Member(0); member.Running() && (cluster.Err() != nil || member.AwaitReady(recheckCtx) == nil) {
		return cluster, nil
	}
	return cluster, fmt.Errorf("etcd %s does not start: %w", binary.Version, err)
}
