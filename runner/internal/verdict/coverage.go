package verdict

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

// maxNamedSpecs is the number of skipped specs above which the coverage names only their suites.
const maxNamedSpecs = 5

// DescribeScope says which specs were selected.
func DescribeScope(r *report.Report) string {
	filters := listFilters(r.Selection)
	if len(listMissingShards(r.Shards)) > 0 {
		filters = append(filters, fmt.Sprintf("shard %s of %d", joinNumbers(r.Shards.Held), r.Shards.Count))
	}
	if missing := countMissingResults(r); missing > 0 && r.Counts.Total() > 0 && len(listMissingShards(r.Shards)) == 0 && (r.FailFast || r.DurationSeconds > 0) {
		filters = append(filters, fmt.Sprintf("%d of %d specs", r.Selection.Count-missing, r.Selection.Count))
	}
	if len(filters) == 0 {
		return fmt.Sprintf("the whole %s profile", r.Profile)
	}
	return fmt.Sprintf("part of the %s profile (%s)", r.Profile, strings.Join(filters, "; "))
}

func describeCoverage(r *report.Report) string {
	coverage := DescribeScope(r) + " on " + r.Subject.String()
	if r.Upgrade != nil {
		coverage = r.Upgrade.Covers
	}
	if r.Config != nil {
		coverage += ", configured by " + r.Config.File
	}
	if len(r.MemberEnv) > 0 {
		coverage += ", with the variables " + strings.Join(r.MemberEnv, " ")
	}
	if r.Repeat > 1 {
		coverage += fmt.Sprintf(", each spec %d times", r.Repeat)
	}
	if r.DurationSeconds > 0 {
		coverage += fmt.Sprintf(", repeated for %s", time.Duration(r.DurationSeconds*float64(time.Second)))
	}
	if r.Subject.Origin == report.OriginEndpoints {
		coverage += "; only what a client can see, without control of its members"
		if !r.Subject.Disposable {
			coverage += " or calls that reach beyond the run's own keys"
		}
	}
	return coverage + describeSkipped(listSkipped(r, outcome.SkipTarget), "the target does not support") +
		describeSkipped(listSkipped(r, outcome.SkipPlatform), "this machine's platform cannot run")
}

func describeSkipped(specs []report.Spec, cause string) string {
	if len(specs) == 0 {
		return ""
	}
	var ids, suites []string
	for _, spec := range specs {
		ids, suites = append(ids, spec.ID), append(suites, spec.Suite)
	}
	names := strings.Join(ids, ", ")
	if len(ids) > maxNamedSpecs {
		names = "in " + strings.Join(slices.Compact(suites), ", ")
	}
	return fmt.Sprintf("; left out: %s that %s (%s)", text.FormatCount(len(specs), "spec"), cause, names)
}

// listSkipped returns the specs that did not run for this reason, including those that met a known defect first.
func listSkipped(r *report.Report, reason outcome.SkipReason) (skipped []report.Spec) {
	hasReason := func(finding outcome.Finding) bool { return finding.SkipReason == reason }
	for _, spec := range r.Specs {
		if spec.SkipReason == reason || spec.State == outcome.Known && slices.ContainsFunc(spec.Findings, hasReason) {
			skipped = append(skipped, spec)
		}
	}
	return skipped
}

func listFilters(selection report.Selection) (filters []string) {
	appendFilter := func(name string, values ...string) {
		if joined := strings.Join(values, ", "); joined != "" {
			filters = append(filters, name+" "+joined)
		}
	}
	appendFilter("the failures in", selection.RerunOf)
	appendFilter("suite", selection.Suites...)
	appendFilter("specs", selection.Specs...)
	appendFilter("without", selection.Skips...)
	appendFilter("labels", selection.LabelFilter)
	return filters
}

func listMissingShards(shards *report.Shards) (missing []int) {
	for index := 1; shards != nil && index <= shards.Count; index++ {
		if !slices.Contains(shards.Held, index) {
			missing = append(missing, index)
		}
	}
	return missing
}

func joinNumbers(numbers []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", ", ")
}
