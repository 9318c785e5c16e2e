package cli

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/formatter"
	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/console"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/session"
)

// clusterKeeper implements --keep-cluster. Members end with the process that started them, so it runs the one spec in
// this process instead of a child.
type clusterKeeper struct {
	// session is nil until the spec has run.
	session *session.Session
}

func (k *clusterKeeper) newSpecRunner(suites []catalog.Suite) func(context.Context, catalog.Spec, job.Job) outcome.Result {
	return func(ctx context.Context, spec catalog.Spec, j job.Job) outcome.Result {
		if result, isRunnable := spec.Labels.CheckRunnable(j); !isRunnable {
			return result
		}
		start := time.Now()
		formatter.ColorableStdOut = io.Discard // Ginkgo's own reporter writes there.
		index := slices.IndexFunc(suites, func(suite catalog.Suite) bool { return suite.Name == spec.Suite })
		ginkgo.Describe("", suites[index].RegisterSpecs)
		k.session = session.Start(ctx, j, spec.Labels)
		k.session.KeepsClusters = true
		result := k.session.RunSpec(spec.ID)
		result.ApplyKnownDefects(spec.ListKnownDefects(j))
		result.Seconds = time.Since(start).Seconds()
		return result
	}
}

// waitForInterrupt prints how to reach each cluster that has a running member, and waits for a signal if there is one.
func (k *clusterKeeper) waitForInterrupt(cmd *cobra.Command) {
	if k.session == nil || cmd.Context().Err() != nil {
		return
	}
	isRunning := false
	for _, cluster := range k.session.Clusters() {
		if !slices.ContainsFunc(cluster.Members(), (*framework.Member).Running) {
			continue
		}
		isRunning = true
		for _, member := range cluster.Members() {
			state := map[bool]string{true: "running", false: "down"}[member.Running()]
			console.Printf(cmd.ErrOrStderr(), "%s is %s, with its data in %s\n", member, state, member.DataDir)
		}
		if err := printExports(cmd.OutOrStdout(), cluster); err != nil {
			printError(cmd.ErrOrStderr(), err)
		}
	}
	if !isRunning {
		console.Printf(cmd.ErrOrStderr(), "No member is running, so there is no cluster to keep. --keep saves the data directories.\n")
		return
	}
	console.Printf(cmd.ErrOrStderr(), "The cluster is up, as the spec left it. Ctrl-C ends it and removes its data.\n")
	<-cmd.Context().Done()
}

func (k *clusterKeeper) closeClusters(cmd *cobra.Command) {
	if k.session == nil {
		return
	}
	if err := k.session.Close(); err != nil {
		printError(cmd.ErrOrStderr(), err)
	}
}
