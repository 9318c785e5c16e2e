package render

import (
	"encoding/xml"
	"fmt"
	"strings"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

const (
	maxJUnitMessageBytes = 64 << 10
	// maxPropertyBytes applies to the properties that each suite repeats.
	maxPropertyBytes = 2 << 10
)

// junitTotals has the attributes that the schema of Jenkins' xUnit plugin allows on both testsuites and testsuite.
type junitTotals struct {
	Name     string `xml:"name,attr"`
	Tests    int    `xml:"tests,attr"`
	Failures int    `xml:"failures,attr"`
	Errors   int    `xml:"errors,attr"`
	Time     string `xml:"time,attr"`
}

type junitRoot struct {
	XMLName xml.Name `xml:"testsuites"`
	junitTotals
	Suites []junitSuite `xml:"testsuite"`
}

type junitSuite struct {
	junitTotals
	Skipped    int             `xml:"skipped,attr"`
	Properties []junitProperty `xml:"properties>property"`
	Cases      []junitCase     `xml:"testcase"`
}

type junitProperty struct {
	Name  string `xml:"name,attr"`
	Value string `xml:"value,attr"`
}

type junitCase struct {
	Name    string        `xml:"name,attr"`
	Class   string        `xml:"classname,attr"`
	Time    string        `xml:"time,attr"`
	Failure *junitFinding `xml:"failure"`
	Error   *junitFinding `xml:"error"`
	Skipped *junitFinding `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitFinding struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

func formatJUnit(r *report.Report) ([]byte, error) {
	shown := *r
	// JUnit has no verdict, so a run that is incomplete with no spec in error would appear to have passed.
	if r.Verdict == report.Incomplete && r.Counts.Error == 0 {
		verdict := report.Spec{ID: "verdict", Suite: report.Generator, Guarantee: "the run is complete",
			State: outcome.Error, Message: strings.Join(r.Warnings, " ")}
		shown.Specs = append([]report.Spec{verdict}, r.Specs...)
		shown.Counts.Error++
	}
	root := junitRoot{junitTotals: buildTotals(report.Generator, shown.Counts, r.Seconds)}
	properties := []junitProperty{
		{"verdict", string(r.Verdict)}, {"covers", text.Truncate(r.DescribeCoverage(), maxPropertyBytes)},
		{"sha256", text.Truncate(r.Subject.SHA256, maxPropertyBytes)}, {"seed", fmt.Sprint(r.Seed)},
	}
	if len(r.Warnings) > 0 {
		properties = append(properties, junitProperty{"warnings", text.Truncate(strings.Join(r.Warnings, " "), 4*maxPropertyBytes)})
	}
	for _, suite := range shown.Suites() {
		out := junitSuite{junitTotals: buildTotals(suite.Name, suite.Counts, suite.Seconds), Properties: properties}
		out.Skipped = suite.Counts.Skipped + suite.Counts.Known
		for _, spec := range suite.Specs {
			out.Cases = append(out.Cases, buildTestCase(spec))
		}
		root.Suites = append(root.Suites, out)
	}
	body, err := xml.MarshalIndent(root, "", "  ")
	return fmt.Appendf(nil, "%s%s%s\n", xml.Header, report.Signature, body), err
}

func buildTotals(name string, c report.Counts, seconds float64) junitTotals {
	return junitTotals{Name: name, Tests: c.Total(), Failures: c.Failed, Errors: c.Error, Time: fmt.Sprintf("%.3f", seconds)}
}

func buildTestCase(spec report.Spec) junitCase {
	out := junitCase{Name: spec.ID, Class: spec.Suite, Time: fmt.Sprintf("%.3f", spec.Seconds), Output: spec.Output}
	finding := &junitFinding{Message: text.Truncate(text.JoinLines(spec.Message), 300), Text: FormatFailure(spec, "", maxJUnitMessageBytes)}
	switch spec.State {
	case outcome.Passed:
	case outcome.Failed:
		out.Failure = finding
	case outcome.Known:
		finding.Message = "known: " + finding.Message
		out.Skipped = finding
	case outcome.Skipped:
		finding.Text = ""
		out.Skipped = finding
	default:
		out.Error = finding
	}
	return out
}
