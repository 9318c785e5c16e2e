package cli

import (
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/internal/scratch"
	"github.com/etcdconform/etcdconform/runner/internal/bisect"
	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/console"
	"github.com/etcdconform/etcdconform/runner/internal/gate"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/schedule"
	"github.com/etcdconform/etcdconform/runner/internal/specprocess"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

type bisectFlags struct {
	sourceFlags
	id     string
	repeat int
	seed   int64
}

func newBisectCommand(suites []catalog.Suite) *cobra.Command {
	var f bisectFlags
	cmd := &cobra.Command{
		Use:   "bisect OLD NEW --spec ID",
		Short: "Find the first release at which a spec's result changes",
		Long: `Find the first release after OLD at which a spec's result changes. It is the last word on standard output.

OLD and NEW are versions, and may be of different minors. A known defect counts as a failure. A release that
cannot be fetched, or on which the spec is skipped or has an error, is left out.

Exit codes: 0 found, 2 wrong usage or the same result on OLD and NEW, 3 releases without a result hide the answer.`,
		Example: `  etcdconform bisect 3.7.0 3.7.5 --spec bootstrap.tls.stalled-handshake
  etcdconform bisect 3.5.0 3.6 --spec watch.progress.busy --repeat 10`,
		Args: withUsageError(cobra.ExactArgs(2)),
		RunE: func(cmd *cobra.Command, args []string) error { return f.runBisect(cmd, suites, args) },
	}
	cmd.Flags().StringVar(&f.id, "spec", "", "`ID` of the spec, from any profile")
	cmd.Flags().IntVar(&f.repeat, "repeat", 1, "run the spec up to `N` times on each release, for a race; the worst run decides")
	cmd.Flags().Int64Var(&f.seed, "seed", 0, "seed `N` of the first run on each release (default: random)")
	f.registerFlags(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("spec"))
	return cmd
}

func (f *bisectFlags) runBisect(cmd *cobra.Command, suites []catalog.Suite, args []string) error {
	ignoreBrokenPipe()
	releases, err := listReleasesBetween(args[0], args[1])
	if err != nil {
		return err
	}
	template, err := f.prepareGate(cmd, suites)
	if err != nil {
		return err
	}
	removeStaleResources(cmd.Context())
	out, id := cmd.OutOrStdout(), template.Specs[0].ID
	console.Printf(out, "Bisecting %s over %d releases, seed %d\n", id, len(releases), template.Job.Seed)
	var endStates []outcome.State
	for _, release := range []binaries.Version{releases[0], releases[len(releases)-1]} {
		entry, fetchErr := f.testRelease(cmd, template, release)
		switch {
		case fetchErr != nil && cmd.Context().Err() == nil:
			return fetchErr
		case entry.State == outcome.Skipped:
			return fmt.Errorf("%s is skipped on %s: choose a release on which it runs", id, release)
		case entry.State == outcome.Error:
			return reportNoAnswer(cmd, fmt.Errorf("%s has no result on %s", id, release))
		}
		endStates = append(endStates, entry.State)
	}
	if endStates[0] == endStates[1] {
		return fmt.Errorf("%s %s on both %s and %s, so there is no change to find", id, endStates[0], args[0], args[1])
	}
	unchanged, changed := bisect.FindFirstChange(releases, func(release binaries.Version) bisect.Observation {
		switch entry, _ := f.testRelease(cmd, template, release); {
		case entry.State == endStates[0]:
			return bisect.Unchanged
		case entry.State == endStates[1]:
			return bisect.Changed
		case entry.SkipReason == outcome.SkipVersion:
			return bisect.MinorUntestable
		}
		return bisect.Untestable
	})
	verb := map[outcome.State]string{outcome.Passed: "passes", outcome.Failed: "fails"}[endStates[1]]
	if changed > unchanged+1 || cmd.Context().Err() != nil {
		return reportNoAnswer(cmd, fmt.Errorf("%s first %s after %s and no later than %s, and no release between them gave a result",
			id, verb, releases[unchanged], releases[changed]))
	}
	console.Printf(out, "The first release on which %s %s is %s\n", id, verb, releases[changed])
	return nil
}

// reportNoAnswer ends standard output with a word that a script cannot take for a release.
func reportNoAnswer(cmd *cobra.Command, cause error) error {
	if cmd.Context().Err() != nil {
		cause = errors.New("the search was interrupted")
	}
	console.Printf(cmd.OutOrStdout(), "%v: the first release is unknown\n", cause)
	return exitIncomplete
}

func listReleasesBetween(oldText, newText string) ([]binaries.Version, error) {
	oldest, oldErr := parseReleaseVersion(oldText)
	newest, newErr := parseReleaseVersion(newText)
	switch err := errors.Join(oldErr, newErr); {
	case err != nil:
		return nil, err
	case oldest.Suffix+newest.Suffix != "":
		return nil, errors.New("OLD and NEW must be releases without a suffix: for other builds, use git bisect run")
	case compareReleases(oldest, newest) >= 0:
		return nil, fmt.Errorf("OLD (%s) must be older than NEW (%s)", oldest, newest)
	}
	return bisect.ListReleases(oldest, newest)
}

// prepareGate returns the gate that runs the spec on each release, without a subject.
func (f *bisectFlags) prepareGate(cmd *cobra.Command, suites []catalog.Suite) (g gate.Gate, err error) {
	if !cmd.Flags().Changed("seed") {
		f.seed = 1 + rand.Int64N(1e9)
	}
	if err := validateRepeatAndSeed(f.repeat, f.seed); err != nil {
		return g, err
	}
	specs, err := catalog.Load(suites)
	if err == nil {
		specs, err = catalog.Selection{Profile: catalog.ProfileRelease, Globs: []string{f.id}}.Filter(specs)
	}
	if err != nil {
		return g, err
	}
	if len(specs) > 1 {
		return g, fmt.Errorf("--spec %q matches %d specs, and bisect needs one", f.id, len(specs))
	}
	// Strict keeps the ranges of known defects from deciding the answer.
	g = gate.Gate{
		Specs: specs, Job: job.Job{Seed: f.seed}, Repeat: f.repeat, Strict: true, FailFast: true,
		RunSpec: specprocess.Launcher{}.RunSpec, Rerun: func(string, int64) string { return "" }, Observer: silentObserver{},
	}
	g.Jobs, err = schedule.LimitJobsByOpenFiles(schedule.DefaultJobs())
	return g, err
}

type silentObserver struct{}

func (silentObserver) Started(string)       {}
func (silentObserver) Finished(report.Spec) {}

// testRelease runs the spec on a release, and prints the result. With an error, the entry has the state Error.
func (f *bisectFlags) testRelease(cmd *cobra.Command, g gate.Gate, release binaries.Version) (report.Spec, error) {
	if err := cmd.Context().Err(); err != nil {
		return report.Spec{Result: outcome.NewError(err.Error())}, err
	}
	entry, err := f.runOnRelease(cmd, g, release)
	if err != nil {
		entry.Result = outcome.NewError(err.Error())
	}
	line := fmt.Sprintf("%-8s %s", release, entry.State)
	if entry.Message != "" {
		line += ": " + text.Truncate(text.JoinLines(entry.Message), 160)
	}
	console.Printf(cmd.OutOrStdout(), "%s\n", line)
	for _, defect := range entry.Defects {
		console.Printf(cmd.OutOrStdout(), "%8s defect %s\n", "", defect)
	}
	return entry, err
}

func (f *bisectFlags) runOnRelease(cmd *cobra.Command, g gate.Gate, release binaries.Version) (entry report.Spec, err error) {
	ctx, resolver := cmd.Context(), f.newResolver(cmd)
	if g.Job.Subject, err = resolver.Resolve(ctx, release.String()); err != nil {
		return entry, err
	}
	if err := g.Job.ResolveAuxiliaryBinaries(ctx, resolver, nil, catalog.ListRoles(g.Specs)); err != nil {
		return entry, err
	}
	directory, err := scratch.New()
	if err != nil {
		return entry, err
	}
	defer func() { _ = directory.Remove() }() // The next run removes what remains.
	g.Out = directory.Path
	entries := g.Run(ctx)
	if len(entries) == 0 {
		return entry, errors.New("the spec did not start")
	}
	return entries[0], nil
}
