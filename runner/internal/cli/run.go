package cli

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/framework/container"
	"github.com/etcdconform/etcdconform/runner/internal/console"
	"github.com/etcdconform/etcdconform/runner/internal/gate"
	"github.com/etcdconform/etcdconform/runner/internal/github"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/outdir"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/schedule"
	"github.com/etcdconform/etcdconform/runner/internal/specprocess"
	"github.com/etcdconform/etcdconform/runner/internal/text"
	"github.com/etcdconform/etcdconform/runner/internal/verdict"
	"github.com/etcdconform/etcdconform/runner/internal/waiver"
)

func (f *runFlags) runGate(cmd *cobra.Command) error {
	ctx := cmd.Context()
	ignoreBrokenPipe()
	g, r, err := f.prepareRun(cmd)
	if err != nil {
		return err
	}
	out, err := outdir.Lock(f.out)
	if err != nil {
		return err
	}
	defer out.Unlock()
	if err := out.CheckConflicts(listIDs(g.Specs)); err != nil {
		return fmt.Errorf("--out %s: %w", f.out, err)
	}
	g.Out = out.StagingPath()
	var keeper clusterKeeper
	if f.keepCluster {
		g.RunSpec = keeper.newSpecRunner(f.suites)
		defer keeper.closeClusters(cmd)
	}
	removeStaleResources(ctx)
	// An interruption is not a usage error: it results in a report in which no spec ran.
	if err := f.resolveSubject(cmd, g, r); err != nil && ctx.Err() == nil {
		return err
	}

	if g.Job.InContainers() && !cmd.Flags().Changed("jobs") {
		// The expected costs of specs do not include the container engine's work.
		g.Jobs = min(g.Jobs, container.MaxClusters, 3*runtime.GOMAXPROCS(0))
	}

	printRunHeader(cmd, g, r)
	f.previous.printSubjectChange(cmd, r)
	progress := console.NewProgress(cmd.OutOrStdout(), len(g.Specs)*g.Repeat)
	progress.SetPlan(g.Specs, schedule.Plan{Jobs: g.Jobs, Rounds: g.Repeat, Duration: g.Duration})
	g.Observer = progress
	// A configuration that fails the gate is the first failure.
	if !f.failFast || len(r.ListSpecs(outcome.Failed)) == 0 {
		r.Specs = append(r.Specs, g.Run(ctx)...)
	}
	progress.Close()
	r.Interrupted = ctx.Err() != nil
	r.Seconds = time.Since(r.Started).Round(time.Millisecond).Seconds()
	verdict.Finalize(r)
	err = publishReport(cmd, r, out, f.out)
	if f.keepCluster && len(r.Problems()) > 0 {
		keeper.waitForInterrupt(cmd)
	}
	return err
}

// prepareRun prepares everything that depends only on the flags.
func (f *runFlags) prepareRun(cmd *cobra.Command) (*gate.Gate, *report.Report, error) {
	if err := f.validateAndSetDefaults(cmd.Flags()); err != nil {
		return nil, nil, err
	}
	if f.rerunFailed != "" {
		if err := f.selectPreviousFailures(cmd.Flags()); err != nil {
			return nil, nil, fmt.Errorf("--rerun-failed: %w", err)
		}
	}
	specs, selection, err := f.selectSpecs()
	if err != nil {
		return nil, nil, err
	}
	if f.keepCluster && len(specs) > 1 {
		return nil, nil, fmt.Errorf("--keep-cluster needs one spec, but %d are selected: name one with --spec", len(specs))
	}
	selection.RerunOf = f.rerunFailed
	g := &gate.Gate{
		Specs: specs, Job: job.Job{Seed: f.seed, KeepArtifacts: f.keep}, Jobs: f.jobs, Repeat: f.repeat, Strict: f.strict,
		FailFast: f.failFast, Duration: f.duration, Seeds: f.previous.seeds,
		RunSpec: specprocess.Launcher{}.RunSpec, Rerun: newRerunFormatter(cmd.Flags()),
	}
	r := &report.Report{
		Harness: getHarnessVersion(), Platform: platform, Started: time.Now(),
		Profile: f.Profile, Selection: selection, Seed: f.seed, Repeat: f.repeat, Strict: f.strict, MemberEnv: f.memberEnv,
		FailFast: f.failFast, DurationSeconds: f.duration.Seconds(),
	}
	if f.shard.Count > 0 {
		r.Shards = &report.Shards{Count: f.shard.Count, Held: []int{f.shard.Index}}
	}
	if f.waivers != "" {
		if g.Waivers, err = waiver.Read(f.waivers); err != nil {
			return nil, nil, fmt.Errorf("--waivers: %w", err)
		}
	}
	for _, w := range g.Waivers {
		r.Waivers = append(r.Waivers, report.Waiver{Spec: w.Spec, Failure: w.Failure, Reason: w.Reason})
	}
	return g, r, nil
}

func printRunHeader(cmd *cobra.Command, g *gate.Gate, r *report.Report) {
	out := cmd.OutOrStdout()
	console.Printf(out, "Testing %s: %s, %s, seed %d\n", r.Subject, verdict.DescribeScope(r), text.FormatCount(len(g.Specs), "spec"), r.Seed)
	for _, role := range slices.Sorted(maps.Keys(g.Job.AuxiliaryBinaries)) {
		if other, ok := r.Others[role]; ok {
			console.Printf(out, "  %s: %s (%s)\n", role, other.Version, other.Origin)
		} else if why := g.Job.AuxiliaryBinaries[role].FetchError; why != "" {
			console.Printf(out, "  %s: unavailable: %s\n", role, why)
		}
	}
}

// publishReport writes and prints a finalized report, and returns the exit status of its verdict.
func publishReport(cmd *cobra.Command, r *report.Report, out *outdir.Directory, directory string) error {
	err := out.WriteReport(r)
	if err != nil {
		verdict.MarkUnwritten(r)
		directory = out.StagingPath()
		printError(cmd.ErrOrStderr(), err)
	}
	if err := github.Publish(cmd.OutOrStdout(), r); err != nil {
		printError(cmd.ErrOrStderr(), err)
	}
	console.PrintResult(cmd.OutOrStdout(), r, directory, err == nil)
	switch r.Verdict {
	case report.Pass:
		return nil
	case report.Fail:
		return exitFail
	}
	return exitIncomplete
}
