// Package github publishes a report to GitHub Actions: annotations, the job summary and the step's outputs.
package github

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/etcdconform/etcdconform/runner/internal/render"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

const (
	// GitHub shows ten annotations of a kind for each step.
	maxAnnotations = 10
	// GitHub drops the whole summary of a step once it exceeds this size.
	maxSummaryBytes = 1 << 20
)

// Publish does nothing outside GitHub Actions. log is the step's standard output.
func Publish(log io.Writer, r *report.Report) error {
	if os.Getenv("GITHUB_ACTIONS") == "true" {
		writeAnnotations(log, r)
	}
	return errors.Join(
		appendToFile("GITHUB_STEP_SUMMARY", "\n"+render.FormatSummary(r)),
		appendToFile("GITHUB_OUTPUT", fmt.Sprintf("verdict=%s\n", r.Verdict)),
	)
}

var (
	escapeData     = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A")
	escapeProperty = strings.NewReplacer("%", "%25", "\r", "%0D", "\n", "%0A", ":", "%3A", ",", "%2C")
)

func writeAnnotations(log io.Writer, r *report.Report) {
	writeAnnotation := func(level, title, message string) {
		fmt.Fprintf(log, "::%s title=%s::%s\n", level, escapeProperty.Replace(title), escapeData.Replace(strings.TrimSpace(message)))
	}
	if r.Verdict != report.Pass {
		writeAnnotation("error", "etcdconform: "+string(r.Verdict), fmt.Sprintf("%s. Covers %s.", r.Counts, r.DescribeCoverage()))
	}
	groups := report.GroupByCause(r.Problems())
	for _, group := range groups[:min(len(groups), maxAnnotations-1)] {
		writeAnnotation("error", fmt.Sprintf("%s: %s", group.State, group.ID), render.FormatGroup(group, "", 2000))
	}
	for _, warning := range r.Warnings[:min(len(r.Warnings), maxAnnotations)] {
		writeAnnotation("warning", "etcdconform", warning)
	}
}

// appendToFile appends to the file that an environment variable names, if it is set.
func appendToFile(variable, content string) error {
	path := os.Getenv(variable)
	if path == "" {
		return nil
	}
	if info, err := os.Stat(path); err == nil && info.Size()+int64(len(content)) > maxSummaryBytes {
		return fmt.Errorf("$%s is full, and was left as it is", variable)
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err == nil {
		_, err = file.WriteString(content)
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		return fmt.Errorf("$%s: %w", variable, err)
	}
	return nil
}
