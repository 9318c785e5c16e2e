package console

import (
	"cmp"
	"fmt"
	"io"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/text"
	"github.com/etcdconform/etcdconform/runner/internal/verdict"
)

// PrintComparison prints what changed between two reports.
func PrintComparison(out io.Writer, before, after *report.Report, c verdict.Comparison) {
	Printf(out, "old: %s, %s, on %s\n", before.Verdict, before.Counts, before.Subject)
	Printf(out, "new: %s, %s, on %s\n", after.Verdict, after.Counts, after.Subject)
	printSection := func(title string, colorState outcome.State, changes []verdict.Change, describe func(verdict.Change) string) {
		if len(changes) > 0 {
			fmt.Fprintf(out, "\n%s (%d)\n", colorize(colorState, title), len(changes))
		}
		for _, change := range changes {
			Printf(out, "  %s: %s\n", change.ID, describe(change))
		}
	}
	printSection("Newly failing", outcome.Failed, c.NewlyFailing, describeStates)
	printSection("No longer run", outcome.Error, c.NoLongerRun, describeStates)
	printSection("Fixed", outcome.Passed, c.Fixed, describeStates)
	printSection("Much slower", outcome.Known, c.MuchSlower, func(change verdict.Change) string {
		return fmt.Sprintf("%.1fs -> %.1fs", change.OldSeconds, change.NewSeconds)
	})
	if c.Regression {
		fmt.Fprintf(out, "\n%s\n", colorize(outcome.Failed, "REGRESSION"))
	} else {
		fmt.Fprintf(out, "\n%s\n", colorize(outcome.Passed, "No regression"))
	}
}

func describeStates(change verdict.Change) string {
	states := fmt.Sprintf("%s -> %s", cmp.Or(change.Old, "absent"), cmp.Or(change.New, "absent"))
	if change.Message == "" {
		return states
	}
	return states + ": " + text.Truncate(text.JoinLines(change.Message), 200)
}
