package console

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/render"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

// maxKnownBytes bounds the description of a known failure. The report has it in full.
const maxKnownBytes = 400

// Printf prints text that may contain secrets or control characters, without them.
func Printf(out io.Writer, format string, args ...any) {
	fmt.Fprint(out, text.SanitizeForConsole(fmt.Sprintf(format, args...)))
}

// PrintResult prints a finalized report, with the verdict last. isWritten says whether it was saved in directory.
func PrintResult(out io.Writer, r *report.Report, directory string, isWritten bool) {
	for _, group := range report.GroupByCause(r.Problems()) {
		fmt.Fprintf(out, "\n%s %s\n", formatState(group.State), group.ID)
		for line := range strings.Lines(render.FormatGroup(group, directory, 6000)) {
			Printf(out, "  %s", line)
		}
	}
	fmt.Fprintln(out)
	for _, suite := range r.Suites() {
		Printf(out, "  %-12s%s\n", suite.Name, suite.Counts)
	}
	fmt.Fprintln(out)
	printKnownFailures(out, r)
	if r.Upgrade != nil {
		printUpgrade(out, r.Upgrade)
	}
	if isWritten {
		Printf(out, "Report: %s\n", filepath.Join(directory, report.HTMLFile))
	}
	for _, warning := range r.Warnings {
		fmt.Fprintln(out, colorize(outcome.Known, "warning:"), text.SanitizeForConsole(warning))
	}
	colorState := map[report.Verdict]outcome.State{report.Pass: outcome.Passed, report.Fail: outcome.Failed, report.Incomplete: outcome.Error}[r.Verdict]
	fmt.Fprint(out, colorize(colorState, strings.ToUpper(string(r.Verdict))))
	Printf(out, ": %s in %.1fs, seed %d. Covers %s.\n", r.Counts, r.Seconds, r.Seed, r.DescribeCoverage())
}

// printKnownFailures prints one line for each known defect and each waiver that the run met.
func printKnownFailures(out io.Writer, r *report.Report) {
	var descriptions []string
	specsByDescription := map[string][]string{}
	for _, spec := range r.ListSpecs(outcome.Known) {
		for _, description := range describeKnownFailure(spec, r.Waivers) {
			if specsByDescription[description] == nil {
				descriptions = append(descriptions, description)
			}
			specsByDescription[description] = append(specsByDescription[description], spec.ID)
		}
	}
	for _, description := range descriptions {
		ids := specsByDescription[description]
		if len(ids) > 1 {
			ids[0] += fmt.Sprintf(" and %d more", len(ids)-1)
		}
		fmt.Fprint(out, formatState(outcome.Known))
		Printf(out, " %s (%s)\n", text.Truncate(text.JoinLines(description), maxKnownBytes), ids[0])
	}
	if len(descriptions) > 0 {
		fmt.Fprintln(out)
	}
}

func describeKnownFailure(spec report.Spec, waivers []report.Waiver) (descriptions []string) {
	for _, defect := range spec.Defects {
		description := defect.ID + ": " + defect.Describe()
		if defect.FirstFix != "" {
			description += "; " + defect.DescribeFix()
		}
		descriptions = append(descriptions, description)
	}
	for i, waiver := range waivers {
		if slices.Contains(spec.Waivers, i+1) {
			descriptions = append(descriptions, "waived: "+waiver.Reason)
		}
	}
	if len(descriptions) == 0 { // A report of an earlier release has no field "defects".
		firstLine, _, _ := strings.Cut(spec.Message, "\n")
		return []string{firstLine}
	}
	return descriptions
}
