package console

import (
	"fmt"
	"io"

	"github.com/etcdconform/etcdconform/runner/internal/report"
)

func printUpgrade(out io.Writer, u *report.Upgrade) {
	Printf(out, "Upgrade %s\n", u.FormatPath())
	for _, route := range u.Routes {
		fmt.Fprintf(out, "  %s", formatState(route.Result))
		Printf(out, " %s, %s → %s\n", route.Name, route.From, route.To)
		printDetail := func(format string, args ...any) { Printf(out, "          "+format+"\n", args...) }
		if route.Reason != "" {
			printDetail("%s", route.Reason)
		}
		if route.PointOfNoReturn != "" {
			printDetail("Point of no return: %s", route.PointOfNoReturn)
		}
		for _, step := range route.ListOwnSteps() {
			printDetail("%7s  %s", step.FormatTime(), step.Name)
		}
	}
	printList := func(heading string, items []string) {
		if len(items) > 0 {
			Printf(out, "%s:\n", heading)
		}
		for _, item := range items {
			Printf(out, "  - %s\n", item)
		}
	}
	printList("Data and configuration", u.Facts)
	printList("What this check cannot show", u.Limits)
	if u.MinimumSource != "" {
		Printf(out, "Minimum source patch: %s. %s\n", u.MinimumSource, u.MinimumSourceReason)
	}
	for _, defect := range u.Defects {
		Printf(out, "Cause: %s\n", defect)
	}
	printList("What to do first", u.Actions)
	fmt.Fprintln(out)
}

// PrintStep shows that a long spec has begun a step.
func (p *Progress) PrintStep(id, step string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.getWidth != nil {
		fmt.Fprint(p.out, eraseLine)
	}
	Printf(p.out, "  %s: %s\n", id, step)
	p.drawStatusLine()
}
