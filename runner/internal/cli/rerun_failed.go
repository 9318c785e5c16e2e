package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/console"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/verdict"
)

// previousRun is what --rerun-failed takes from a report. Its zero value is for a run without that flag.
type previousRun struct {
	subject report.Subject
	seeds   map[string]int64
}

// selectPreviousFailures narrows the selection to the failures and errors of a report. The report names no binary or
// file to use, because it may come from another machine.
func (f *runFlags) selectPreviousFailures(flags *pflag.FlagSet) error {
	r, err := report.Read(f.rerunFailed)
	if err != nil {
		return err
	}
	if r.Upgrade != nil {
		return errors.New("the report is from check-upgrade: run that command again")
	}
	if r.Config != nil && f.config == "" {
		return fmt.Errorf("the report's run had --config %s: give that flag again", r.Config.File)
	}
	f.previous = previousRun{subject: r.Subject, seeds: map[string]int64{}}
	for _, spec := range r.Specs {
		// The configuration is checked in every run that has --config.
		if (spec.State == outcome.Failed || spec.State == outcome.Error) && !verdict.IsConfigSpec(spec) {
			f.IDs, f.previous.seeds[spec.ID] = append(f.IDs, spec.ID), spec.Seed
		}
	}
	if len(f.IDs) == 0 {
		return fmt.Errorf("%s has no spec that is failed or error, so there is nothing to run", f.rerunFailed)
	}
	f.seed = r.Seed
	// Set makes the rerun commands repeat these flags. A known defect would otherwise turn a failure into a pass.
	if !flags.Changed("profile") && r.Profile == catalog.ProfileRelease {
		err = flags.Set("profile", r.Profile)
	}
	if !flags.Changed("strict") && r.Strict {
		err = errors.Join(err, flags.Set("strict", "true"))
	}
	return err
}

// printSubjectChange warns if the failures that are run again were those of another version.
func (p previousRun) printSubjectChange(cmd *cobra.Command, r *report.Report) {
	if p.seeds != nil && p.subject.Version != r.Subject.Version {
		console.Printf(cmd.OutOrStdout(), "warning: these specs failed on %s; --etcd names the subject of this run\n", p.subject)
	}
}
