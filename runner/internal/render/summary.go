package render

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

// maxSummaryBytes allows for several runs within the 1 MiB that GitHub allows the summary of a step.
const maxSummaryBytes = 200 << 10

// FormatSummary returns summary.md. Whatever the report's size, it stays within maxSummaryBytes.
func FormatSummary(r *report.Report) string {
	blocks := []string{fmt.Sprintf("%s## etcdconform: %s\n\n%s.\n\nCovers %s, with seed %d.\n",
		report.Signature, strings.ToUpper(string(r.Verdict)), r.Counts, formatCode(r.DescribeCoverage()), r.Seed)}
	addBlock := func(format string, args ...any) { blocks = append(blocks, fmt.Sprintf(format, args...)) }
	if r.Subject.SHA256 != "" {
		addBlock("\nSHA-256 of the subject: %s\n", formatCode(r.Subject.SHA256))
	}
	for _, warning := range r.Warnings {
		addBlock("\n> **Warning:** %s\n", formatCode(warning))
	}
	if r.Upgrade != nil {
		addBlock("%s", formatUpgradeSummary(r.Upgrade))
	}
	addBlock("\n| Suite | Passed | Failed | Error | Known | Skipped |\n|---|--:|--:|--:|--:|--:|\n")
	for _, suite := range r.Suites() {
		c := suite.Counts
		addBlock("| %s | %d | %d | %d | %d | %d |\n", strings.ReplaceAll(formatCode(suite.Name), "|", `\|`), c.Passed, c.Failed, c.Error, c.Known, c.Skipped)
	}
	for _, group := range report.GroupByCause(append(r.Problems(), r.ListSpecs(outcome.Known)...)) {
		addBlock("\n### %s: %s\n\n%s", group.State, formatCode(group.ID), formatCodeBlock(FormatGroup(group, "", 3000)))
	}

	const truncationNotice = "\nThe rest does not fit here: see report.html.\n"
	var out strings.Builder
	for _, block := range blocks {
		if out.Len()+len(block)+len(truncationNotice) > maxSummaryBytes {
			return out.String() + truncationNotice
		}
		out.WriteString(block)
	}
	return out.String()
}

var backticks = regexp.MustCompile("`+")

// buildFence returns at least length backticks, and more than any run of them in s.
func buildFence(s string, length int) string {
	for _, run := range backticks.FindAllString(s, -1) {
		length = max(length, len(run)+1)
	}
	return strings.Repeat("`", length)
}

// formatCode shows s literally. Escaping would not do: GitHub still makes links of addresses and @names.
func formatCode(s string) string {
	s = text.Truncate(text.JoinLines(s), 1000)
	return fmt.Sprintf("%[1]s %[2]s %[1]s", buildFence(s, 1), s)
}

func formatCodeBlock(s string) string {
	return fmt.Sprintf("%[1]stext\n%[2]s%[1]s\n", buildFence(s, 3), s)
}
