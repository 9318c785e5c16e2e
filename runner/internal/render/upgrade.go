package render

import (
	_ "embed"
	"fmt"
	"strings"

	"github.com/etcdconform/etcdconform/runner/internal/report"
)

//go:embed page/upgrade.html
var upgradeTemplate string

// formatUpgradeSummary returns the section of summary.md that is meant for a change ticket.
func formatUpgradeSummary(u *report.Upgrade) string {
	var out strings.Builder
	writeList := func(heading, marker string, items []string) {
		if len(items) > 0 {
			fmt.Fprintf(&out, "\n**%s**\n\n", heading)
		}
		for _, item := range items {
			fmt.Fprintf(&out, "%s %s\n", marker, formatCode(item))
		}
	}
	fmt.Fprintf(&out, "\n### Upgrade %s\n", formatCode(u.FormatPath()))
	writeList("What to do first", "1.", u.Actions)
	var defects []string
	for _, defect := range u.Defects {
		defects = append(defects, defect.String())
	}
	writeList("Defects behind the failures", "-", defects)
	if u.MinimumSource != "" {
		fmt.Fprintf(&out, "\n**Minimum source patch:** %s. %s\n", formatCode(u.MinimumSource), formatCode(u.MinimumSourceReason))
	}

	formatCell := func(s string) string {
		if s == "" {
			return ""
		}
		return strings.ReplaceAll(formatCode(s), "|", `\|`)
	}
	out.WriteString("\n| Route | Versions | Result | Point of no return |\n|---|---|---|---|\n")
	for _, route := range u.Routes {
		result := string(route.Result)
		if route.Reason != "" {
			result += ": " + route.Reason
		}
		fmt.Fprintf(&out, "| %s | %s | %s | %s |\n", formatCell(route.Name), formatCell(route.From+" → "+route.To), formatCell(result), formatCell(route.PointOfNoReturn))
	}
	if steps := FormatSteps(u.Routes); steps != "" {
		fmt.Fprintf(&out, "\n**Time of each step, on the machine that ran the check**\n\n%s", formatCodeBlock(steps))
	}
	writeList("Data and configuration", "-", u.Facts)
	writeList("What this check cannot show", "-", u.Limits)
	return out.String()
}

// FormatSteps lists the steps of each route with their times, in plain text.
func FormatSteps(routes []report.Route) string {
	var out strings.Builder
	for _, route := range routes {
		for i, step := range route.ListOwnSteps() {
			if i == 0 {
				fmt.Fprintf(&out, "%s, %s → %s\n", route.Name, route.From, route.To)
			}
			fmt.Fprintf(&out, "%16s  %s\n", step.FormatTime(), step.Name)
		}
	}
	return out.String()
}
