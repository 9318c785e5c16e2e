package cli

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdconform/etcdconform/framework/container"
	"github.com/etcdconform/etcdconform/internal/scratch"
	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/console"
	"github.com/etcdconform/etcdconform/runner/internal/gate"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/outdir"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/schedule"
	"github.com/etcdconform/etcdconform/runner/internal/specprocess"
	"github.com/etcdconform/etcdconform/runner/internal/text"
	"github.com/etcdconform/etcdconform/runner/internal/upgradecheck"
	"github.com/etcdconform/etcdconform/runner/internal/verdict"
)

const checkUpgradeCommand = "check-upgrade"

type checkUpgradeFlags struct {
	sourceFlags
	from, to         string
	config, toConfig string
	data, walDirs    []string
	snapshot, out    string
	seed             int64
}

// newCheckUpgradeCommand does not use the suites, so it works in a gate that has none of the built-in ones.
func newCheckUpgradeCommand([]catalog.Suite) *cobra.Command {
	var f checkUpgradeFlags
	cmd := &cobra.Command{
		Use:   checkUpgradeCommand + " --from SOURCE --to SOURCE [--data DIR... | --snapshot FILE]",
		Short: "Check one upgrade and its rollbacks, on generated data or on a copy of yours",
		Long: `Check one upgrade and its rollbacks, on generated data or on a copy of yours.

For each minor on the way, it performs a rolling upgrade under traffic, and rolls back by binaries,
by the downgrade API and by a snapshot restore. It writes the same reports as run.

Your files are only read. The copies are made under $TMPDIR and removed at the end. No address in
the data is dialled, and no key or value reaches a report.

Exit codes: 0 pass, 1 fail, 2 wrong usage or unusable input, 3 incomplete.`,
		Example: `  etcdconform check-upgrade --from 3.5.21 --to 3.6 --config etcd.yaml --snapshot backup.db
  etcdconform check-upgrade --from 3.5.37 --to 3.7 --data etcd-a etcd-b etcd-c`,
		RunE: f.runCheck,
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.from, "from", "", "`SOURCE` of the etcd that runs now (required)")
	flags.StringVar(&f.to, "to", "", "`SOURCE` of the etcd to upgrade to (required)")
	flags.StringVar(&f.config, "config", "", "etcd settings in `FILE`, for both versions (see inspect)")
	flags.StringVar(&f.toConfig, "to-config", "", "etcd settings in `FILE` for --to (default: --config)")
	registerFormatFlag(cmd)
	flags.StringArrayVar(&f.data, "data", nil, "data `DIR` of a stopped member; give one or more members' directories")
	flags.StringArrayVar(&f.walDirs, "wal-dir", nil, "separate WAL `DIR`; give one for each --data, in the same order")
	flags.StringVar(&f.snapshot, "snapshot", "", "`FILE` from etcdctl snapshot save")
	flags.Int64Var(&f.seed, "seed", 0, "seed `N` of the traffic (default: random)")
	flags.StringVar(&f.out, "out", defaultOut, "`DIR` for the report")
	f.registerFlags(cmd)
	return cmd
}

func (f *checkUpgradeFlags) runCheck(cmd *cobra.Command, args []string) (err error) {
	ctx := cmd.Context()
	ignoreBrokenPipe()
	if !cmd.Flags().Changed("seed") {
		f.seed = 1 + rand.Int64N(1e9)
	}
	if err := f.validateFlags(args); err != nil {
		return err
	}
	out, err := outdir.Lock(f.out)
	if err != nil {
		return err
	}
	defer out.Unlock()
	removeStaleResources(ctx)
	directory, err := scratch.New()
	if err != nil {
		return err
	}
	defer func() {
		if removeErr := directory.Remove(); removeErr != nil {
			printError(cmd.ErrOrStderr(), fmt.Errorf("removing the copies in %s: %w", directory.Path, removeErr))
		}
	}()

	r := &report.Report{
		Harness: getHarnessVersion(), Platform: platform, Started: time.Now(), Profile: checkUpgradeCommand,
		Seed: f.seed, Repeat: 1, MemberEnv: f.memberEnv, Subject: report.Subject{Source: f.to},
	}
	plan := &upgradecheck.Plan{Directory: directory.Path}
	if err = f.buildPlan(cmd, plan, r); err == nil {
		err = f.runPlan(cmd, plan, r, out)
	}
	if r.Interrupted = ctx.Err() != nil; err != nil && !r.Interrupted {
		return err
	} else if err != nil {
		// As for run, an interruption is not a usage error, and results in a report in which no spec ran.
		r.Specs = []report.Spec{{ID: "rolling.preparation", Suite: "rolling", Guarantee: "The binaries and the data are ready", Result: outcome.NewNotRun("the run was interrupted")}}
		r.Selection.Count = len(r.Specs)
	}
	r.Seconds = time.Since(r.Started).Round(time.Millisecond).Seconds()
	verdict.Finalize(r)
	return publishReport(cmd, r, out, f.out)
}

// runPlan runs the specs, and adds their results to r.
func (f *checkUpgradeFlags) runPlan(cmd *cobra.Command, plan *upgradecheck.Plan, r *report.Report, out *outdir.Directory) error {
	specs := plan.ListSpecs()
	ids := listIDs(specs)
	if err := out.CheckConflicts(ids); err != nil {
		return fmt.Errorf("--out %s: %w", f.out, err)
	}
	runner, err := upgradecheck.NewRunner(plan, specprocess.Launcher{}.RunSpec)
	if err != nil {
		return err
	}
	from, to := plan.Stages[0], plan.Stages[len(plan.Stages)-1]
	g := &gate.Gate{
		Specs: specs, Out: out.StagingPath(), Repeat: 1, RunSpec: runner.RunSpec,
		Job:   job.Job{Subject: to.Binary, Seed: f.seed, Settings: from.Settings, AuxiliaryBinaries: map[job.Role]job.AuxiliaryBinary{job.From: {Binary: from.Binary}}},
		Rerun: func(string, int64) string { return f.formatRerun(cmd.Flags()) },
	}
	jobs := min(schedule.DefaultJobs(), cmp.Or(plan.MaxClusters, len(specs)))
	if g.Job.InContainers() {
		jobs = min(jobs, container.MaxClusters)
	}
	if g.Jobs, err = schedule.LimitJobsByOpenFiles(jobs); err != nil {
		return err
	}

	u := &report.Upgrade{From: describeBinary(from.Binary), To: describeBinary(to.Binary)}
	u.Data, u.Covers = plan.DescribeScope()
	for _, stage := range plan.Stages[1 : len(plan.Stages)-1] {
		u.Via = append(u.Via, describeBinary(stage.Binary))
	}
	r.Upgrade, r.Subject.Binary, r.Others = u, u.To, map[job.Role]report.Binary{job.From: u.From}
	r.Selection = report.Selection{Count: len(ids), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(ids, "\n"))))}

	console.Printf(cmd.OutOrStdout(), "Checking %s: %s, seed %d\n", u.Covers, text.FormatCount(len(specs), "spec"), f.seed)
	progress := console.NewProgress(cmd.OutOrStdout(), len(specs))
	// With few clusters at once the data is large, and a spec takes minutes.
	if g.Observer = progress; plan.HasUserData() && g.Jobs <= 2 {
		runner.PrintStep = progress.PrintStep
	}
	r.Specs = g.Run(cmd.Context())
	progress.Close()
	plan.CompleteReport(u, r.Specs)
	return nil
}

func (f *checkUpgradeFlags) formatRerun(flags *pflag.FlagSet) string {
	command := shellescape.QuoteCommand([]string{os.Args[0], checkUpgradeCommand})
	flags.Visit(func(flag *pflag.Flag) {
		paths, isPathList := map[string][]string{"data": f.data, "wal-dir": f.walDirs}[flag.Name]
		for _, path := range paths {
			command += " " + shellescape.QuoteCommand([]string{"--" + flag.Name, path})
		}
		if !isPathList && flag.Name != "seed" && flag.Name != "out" {
			command += " " + formatFlag(flag)
		}
	})
	return fmt.Sprintf("%s --seed %d --out %s", command, f.seed, rerunOut)
}

// validateFlags adds args to the directories of --data.
func (f *checkUpgradeFlags) validateFlags(args []string) error {
	if len(args) > 0 && len(f.data) == 0 {
		return fmt.Errorf("wrong arguments %q: directories must follow --data", args)
	}
	f.data, f.walDirs = splitPathLists(append(f.data, args...)), splitPathLists(f.walDirs)
	switch {
	case f.from == "" || f.to == "":
		return errors.New("--from and --to are required: name the etcd that runs now, and the one to upgrade to")
	case len(f.data) > 0 && f.snapshot != "":
		return errors.New("--data and --snapshot cannot go together: choose one")
	case len(f.walDirs) > 0 && len(f.walDirs) != len(f.data):
		return fmt.Errorf("give one --wal-dir for each directory of --data, in the same order: there are %d and %d", len(f.walDirs), len(f.data))
	case f.seed < 0 || f.seed > maxSeed:
		return fmt.Errorf("--seed must be from 0 to %d", int64(maxSeed))
	}
	return f.checkWritesOutsideData()
}
