package render

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

// FormatFailure describes in plain text why a spec did not pass. reportDirectory is prepended to the path of its
// evidence, and its message is truncated to about maxMessageBytes.
func FormatFailure(spec report.Spec, reportDirectory string, maxMessageBytes int) string {
	var out strings.Builder
	writeField := func(name string, values ...string) {
		for _, value := range values {
			if value = strings.TrimSpace(value); value != "" {
				fmt.Fprintf(&out, "%-11s%s\n", name+":", strings.ReplaceAll(value, "\n", "\n           "))
			}
		}
	}
	writeField("guarantee", spec.Guarantee)
	for _, defect := range spec.Defects {
		writeField("defect", defect.String())
	}
	writeField("message", text.Truncate(spec.Message, maxMessageBytes))
	writeField("location", spec.Locations()...)
	writeField("note", spec.Notes...)
	if spec.Runs != nil {
		writeField("runs", spec.Runs.String())
	}
	if spec.Evidence != "" {
		writeField("evidence", filepath.Join(reportDirectory, filepath.FromSlash(spec.Evidence)))
	}
	writeField("rerun", spec.Rerun)
	return out.String()
}

// maxListedOthers is how many other specs of a group are named in plain text.
const maxListedOthers = 50

// FormatGroup is FormatFailure for the first spec of a group, followed by the ids of the others.
func FormatGroup(group report.Group, reportDirectory string, maxMessageBytes int) string {
	var out strings.Builder
	out.WriteString(FormatFailure(group.Spec, reportDirectory, maxMessageBytes))
	if len(group.Others) > 0 {
		fmt.Fprintf(&out, "%s with the same cause:\n", text.FormatCount(len(group.Others), "other spec"))
	}
	for i, spec := range group.Others {
		if i == maxListedOthers {
			fmt.Fprintf(&out, "  and %d more\n", len(group.Others)-i)
			break
		}
		fmt.Fprintf(&out, "  %s\n", spec.ID)
	}
	return out.String()
}
