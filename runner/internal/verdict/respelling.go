package verdict

import (
	"slices"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// ListRespellings returns a warning for each auxiliary binary that did not get the user's settings as they were written.
func ListRespellings(r *report.Report) (warnings []string) {
	for _, spec := range r.Specs {
		for _, note := range spec.Notes {
			if outcome.IsRespelling(note) {
				warnings = append(warnings, note+". To check the file as it is written, use check-upgrade.")
			}
		}
	}
	slices.Sort(warnings)
	return slices.Compact(warnings)
}
