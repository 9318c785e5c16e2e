package render

import (
	"bytes"
	"encoding/xml"
	"io"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// junitRules is the subset of junit-10.xsd, the schema of Jenkins' xUnit plugin, that junit.xml may use.
var junitRules = map[string]struct {
	parent             string
	required, optional []string
}{
	"testsuites": {"", nil, []string{"name", "time", "tests", "failures", "errors"}},
	"testsuite":  {"testsuites", []string{"name", "tests", "failures", "errors"}, []string{"time", "skipped"}},
	"properties": {"testsuite", nil, nil},
	"property":   {"properties", []string{"name", "value"}, nil},
	"testcase":   {"testsuite", []string{"name"}, []string{"time", "classname"}},
	"failure":    {"testcase", nil, []string{"type", "message"}},
	"error":      {"testcase", nil, []string{"type", "message"}},
	"skipped":    {"testcase", nil, []string{"type", "message"}},
	"system-out": {"testcase", nil, nil},
}

func TestJUnitFollowsTheSchemaOfJenkins(t *testing.T) {
	for _, r := range []*report.Report{readStoredReport(t), newUntrustedReport(t)} {
		content, err := formatJUnit(r)
		require.NoError(t, err)
		decoder, ancestors := xml.NewDecoder(bytes.NewReader(content)), []string{""}
		for token, err := decoder.Token(); err != io.EOF; token, err = decoder.Token() { //nolint:errorlint // Token returns io.EOF itself.
			require.NoError(t, err)
			switch element := token.(type) {
			case xml.EndElement:
				ancestors = ancestors[:len(ancestors)-1]
			case xml.StartElement:
				name := element.Name.Local
				require.Contains(t, junitRules, name)
				rule := junitRules[name]
				require.Equal(t, rule.parent, ancestors[len(ancestors)-1], name)
				attributes := []string{}
				for _, attribute := range element.Attr {
					if attributes = append(attributes, attribute.Name.Local); attribute.Name.Local == "time" {
						require.Regexp(t, `^\d+\.\d{3}$`, attribute.Value)
					}
				}
				require.Subset(t, attributes, rule.required, name)
				require.Subset(t, append(rule.optional, rule.required...), attributes, name)
				ancestors = append(ancestors, name)
			}
		}
	}
}
