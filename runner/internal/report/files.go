package report

import (
	"io"
	"regexp"
)

// The names inside a report's directory.
const (
	JSONFile          = "report.json"
	JUnitFile         = "junit.xml"
	HTMLFile          = "report.html"
	SummaryFile       = "summary.md"
	ArtifactDirectory = "evidence"
)

// FileNames lists the files of a report, in the order to write them: report.json appears last.
func FileNames() []string { return []string{JUnitFile, HTMLFile, SummaryFile, JSONFile} }

// Signature begins every format but JSON, where the field "generator" has the same purpose.
const Signature = "<!-- written by " + Generator + " -->\n"

var signaturePattern = regexp.MustCompile(`(?m)^<!-- written by ` + Generator + ` -->|"generator":\s*"` + Generator + `"`)

// HasSignature reports whether etcdconform wrote a file.
func HasSignature(file io.Reader) bool {
	head, _ := io.ReadAll(io.LimitReader(file, 256)) // An unreadable file has no signature.
	return signaturePattern.Match(head)
}
