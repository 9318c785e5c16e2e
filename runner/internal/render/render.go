// Package render formats a finalized report as JSON, JUnit XML, HTML and Markdown.
package render

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"io/fs"

	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// RenderFiles returns the content of each of report.FileNames. directory contains the report's evidence.
func RenderFiles(r *report.Report, directory fs.FS) (map[string][]byte, error) {
	junit, junitErr := formatJUnit(r)
	html, htmlErr := formatHTML(r, directory)
	asJSON, jsonErr := FormatJSON(r)
	return map[string][]byte{
		report.JUnitFile: junit, report.HTMLFile: html, report.SummaryFile: []byte(FormatSummary(r)), report.JSONFile: asJSON,
	}, errors.Join(junitErr, htmlErr, jsonErr)
}

// FormatJSON returns value as indented JSON, with a final newline.
func FormatJSON[T any](value T) ([]byte, error) {
	encoded, err := json.Marshal(value, jsontext.WithIndent("  "), json.Deterministic(true))
	return append(encoded, '\n'), err
}
