// Package verdict is the policy that turns the results of specs into a verdict, for one run, for merged shards, and
// for the comparison of two runs.
package verdict

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

// configSpecID is the id under which a configuration fails the gate. It is outside the selection, in every shard.
const configSpecID = "bootstrap.config.takes-effect"

// ReadReport reads a report and finalizes it again, so that the verdict in the file is never trusted.
func ReadReport(path string) (*report.Report, error) {
	r, err := report.Read(path)
	if err == nil {
		Finalize(r)
	}
	return r, err
}

// Finalize derives the verdict and every other field that follows from the specs. It then sanitizes every string of
// the report, so that no renderer has to.
func Finalize(r *report.Report) {
	r.Schema, r.Generator = report.Schema, report.Generator
	slices.SortStableFunc(r.Specs, func(a, b report.Spec) int { return cmp.Compare(a.ID, b.ID) })
	r.Counts = report.Counts{}
	for _, spec := range r.Specs {
		r.Counts.Add(spec.State)
	}
	r.Partial = len(listFilters(r.Selection)) > 0 || countMissingResults(r) > 0
	gaps := listGaps(r)
	r.Verdict = computeVerdict(r.Counts, len(gaps) == 0)
	if r.Counts.Passed+r.Counts.Failed+r.Counts.Error == 0 {
		gaps = append(gaps, "No spec passed: each was skipped or is a known failure.")
	}
	if missing := countMissingResults(r); missing > 0 && acceptsMissingResults(r) && (r.Shards == nil || r.Shards.Merged) {
		gaps = append(gaps, fmt.Sprintf("%d of the %d selected specs did not run within --duration.", missing, r.Selection.Count))
	}
	r.Warnings = slices.Concat(gaps, updateWaiverStatuses(r), listFixedDefects(r), listUnseenSettings(r.Config), ListRespellings(r))
	r.Covers = describeCoverage(r)
	text.SanitizeFields(r)
}

// MarkUnwritten withdraws the pass of a finalized report that could not be written.
func MarkUnwritten(r *report.Report) {
	r.Verdict = computeVerdict(r.Counts, false)
	r.Warnings = append(r.Warnings, "The report could not be written.")
}

func computeVerdict(counts report.Counts, isComplete bool) report.Verdict {
	switch {
	case counts.Failed > 0:
		return report.Fail
	case counts.Error > 0 || counts.Passed == 0 || !isComplete:
		return report.Incomplete
	default:
		return report.Pass
	}
}

// AddConfigFailure adds a failed spec if the configuration has a fatal, an unsafe or an ineffective setting.
func AddConfigFailure(r *report.Report, rerun string) {
	var lines []string
	for _, problem := range r.Config.Problems() {
		lines = append(lines, problem.String())
	}
	if len(lines) == 0 {
		return
	}
	r.Specs = append(r.Specs, report.Spec{
		ID: configSpecID, Suite: "bootstrap", Seed: r.Seed, Rerun: rerun,
		Guarantee: "etcd starts with the configuration and ignores none of its settings, and none of them loses data",
		State:     outcome.Failed, Message: strings.Join(lines, "\n"),
		Notes: []string{"the other specs ran without these settings"},
	})
}

// IsConfigSpec reports whether the entry comes from AddConfigFailure.
func IsConfigSpec(spec report.Spec) bool { return spec.ID == configSpecID }

// countMissingResults returns the number of selected specs that are not in the report.
func countMissingResults(r *report.Report) int {
	if slices.ContainsFunc(r.Specs, IsConfigSpec) {
		return r.Selection.Count - len(r.Specs) + 1
	}
	return r.Selection.Count - len(r.Specs)
}

// acceptsMissingResults reports whether specs that did not begin within --duration only make the run partial. They make
// a release gate incomplete.
func acceptsMissingResults(r *report.Report) bool {
	return r.DurationSeconds > 0 && r.Profile != catalog.ProfileRelease
}

// listGaps returns a warning for each reason why the report contains less than was requested.
func listGaps(r *report.Report) (gaps []string) {
	if r.Interrupted {
		gaps = append(gaps, "The run was interrupted.")
	}
	notRunByCause := map[string]int{}
	for _, spec := range r.Specs {
		if spec.NotRun {
			notRunByCause[spec.Message]++
		}
	}
	for _, cause := range slices.Sorted(maps.Keys(notRunByCause)) {
		gaps = append(gaps, fmt.Sprintf("%s %s.", text.FormatCount(notRunByCause[cause], "spec"), cause))
	}
	if r.Profile == catalog.ProfileRelease {
		for _, spec := range listSkipped(r, outcome.SkipPlatform) {
			gaps = append(gaps, fmt.Sprintf("The release profile includes %[1]s, which this machine cannot run (%[2]s). "+
				"Use a machine that can, or leave it out with --skip %[1]s.", spec.ID, text.JoinLines(spec.Message)))
		}
	}
	if r.FailFast && r.Counts.Failed > 0 && countMissingResults(r) > 0 {
		gaps = append(gaps, "--fail-fast stopped the run at the first failure.")
	}
	if r.Shards != nil && !r.Shards.Merged {
		return gaps
	}
	if missing := listMissingShards(r.Shards); len(missing) > 0 {
		gaps = append(gaps, fmt.Sprintf("Missing: shard %s of %d.", joinNumbers(missing), r.Shards.Count))
	}
	if missing := countMissingResults(r); missing > 0 && !acceptsMissingResults(r) {
		gaps = append(gaps, fmt.Sprintf("There is no result for %d of the %d selected specs.", missing, r.Selection.Count))
	}
	return gaps
}

// updateWaiverStatuses sets the status of each waiver, and returns warnings about the unused ones.
func updateWaiverStatuses(r *report.Report) (warnings []string) {
	used := map[int]bool{}
	var ids []string
	for _, spec := range r.Specs {
		for _, number := range spec.Waivers {
			used[number] = true
		}
		if report.HasResult(spec.State) {
			ids = append(ids, spec.ID)
		}
	}
	for i := range r.Waivers {
		waiver := &r.Waivers[i]
		matchesGlob := func(id string) bool {
			matches, _ := path.Match(waiver.Spec, id) // A malformed glob matches nothing.
			return matches
		}
		switch {
		case used[i+1]:
			waiver.Status = report.WaiverUsed
		case slices.ContainsFunc(ids, matchesGlob):
			waiver.Status = report.WaiverStale
			warnings = append(warnings, fmt.Sprintf("Waiver %d is stale: %s no longer fails that way.", i+1, waiver.Spec))
		default:
			if waiver.Status = report.WaiverIdle; !r.Partial {
				warnings = append(warnings, fmt.Sprintf("Waiver %d is idle: %s matches no spec that has a result.", i+1, waiver.Spec))
			}
		}
	}
	return warnings
}

func listFixedDefects(r *report.Report) (warnings []string) {
	for _, spec := range r.Specs {
		for _, note := range spec.Notes {
			if defect, isFixed := strings.CutPrefix(note, outcome.NoLongerShows); isFixed {
				warnings = append(warnings, fmt.Sprintf("The known defect %s no longer shows in %s.", defect, spec.ID))
			}
		}
	}
	return warnings
}

func listUnseenSettings(config *report.Config) (warnings []string) {
	if config == nil {
		return nil
	}
	for _, source := range config.Unseen {
		warnings = append(warnings, fmt.Sprintf("Not seen in %.255s, so not tested: %s.", config.File, source))
	}
	return warnings
}
