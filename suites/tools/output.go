package tools

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/protobuf/proto"
)

// joinLines returns the lines, each with a newline.
func joinLines(lines ...string) string {
	var text strings.Builder
	for _, line := range lines {
		text.WriteString(line + "\n")
	}
	return text.String()
}

// formatPairs returns keys in the simple format.
func formatPairs(kvs ...*mvccpb.KeyValue) string {
	var lines []string
	for _, kv := range kvs {
		lines = append(lines, string(kv.Key), string(kv.Value))
	}
	return joinLines(lines...)
}

// field is one line of the fields format, such as `"Key" : "a"`.
type field struct{ name, value string }

// newField formats value as the tools do: text in quotes, and all else plainly.
func newField[T any](name string, value T) field {
	switch any(value).(type) {
	case string, []byte:
		return field{name, fmt.Sprintf("%q", any(value))}
	}
	return field{name, fmt.Sprint(value)}
}

func listKeyFields(prefix string, kv *mvccpb.KeyValue) []field {
	return []field{
		newField(prefix+"Key", kv.Key), newField(prefix+"CreateRevision", kv.CreateRevision), newField(prefix+"ModRevision", kv.ModRevision),
		newField(prefix+"Version", kv.Version), newField(prefix+"Value", kv.Value), newField(prefix+"Lease", kv.Lease),
	}
}

// selectFields returns those fields of output that have the name of one in expected. Versions differ in the others.
func selectFields(output string, expected []field) (fields []field) {
	for line := range strings.Lines(output) {
		name, value, _ := strings.Cut(line, " :")
		parsed := field{strings.Trim(name, `"`), strings.TrimSpace(value)}
		if slices.ContainsFunc(expected, func(f field) bool { return f.name == parsed.name }) {
			fields = append(fields, parsed)
		}
	}
	return fields
}

// parseTable returns the rows of the table format. Each maps the lower-case name of a column to its cell.
func parseTable(output string) (rows []map[string]string) {
	var header []string
	for line := range strings.Lines(strings.ReplaceAll(output, "│", "|")) {
		if !strings.HasPrefix(line, "|") {
			continue
		}
		cells := strings.Split(strings.TrimSpace(line), "|")
		cells = cells[1 : len(cells)-1]
		if header == nil {
			header = cells
			continue
		}
		row := map[string]string{}
		for i, cell := range cells[:min(len(cells), len(header))] {
			row[strings.ToLower(strings.TrimSpace(header[i]))] = strings.TrimSpace(cell)
		}
		rows = append(rows, row)
	}
	return rows
}

// haveCells matches a row of parseTable that has these cells, and possibly others.
func haveCells(cells map[string]string) OmegaMatcher {
	var matchers []OmegaMatcher
	for column, cell := range cells {
		matchers = append(matchers, HaveKeyWithValue(column, cell))
	}
	return And(matchers...)
}

// expectFields runs a command in the fields format, and expects these fields in this order.
func (t tool) expectFields(expected []field, line string, args ...string) {
	GinkgoHelper()
	Expect(selectFields(t.withFormat("fields").readOutput(line, args...), expected)).To(Equal(expected), "the fields of `%s %s`", t.name, line)
}

// readTable runs a command in the table format.
func (t tool) readTable(line string, args ...string) []map[string]string {
	GinkgoHelper()
	return parseTable(t.withFormat("table").readOutput(line, args...))
}

// readJSON runs a command in the JSON format.
func readJSON[T any](t tool, line string, args ...string) (value T) {
	GinkgoHelper()
	output := t.withFormat("json").readOutput(line, args...)
	Expect(json.Unmarshal([]byte(output), &value)).To(Succeed(), "the JSON of `%s %s`: %s", t.name, line, output)
	return value
}

// expectMessage runs a command in the JSON or the protobuf format, and expects it to print the API's response.
func (t tool) expectMessage(format string, expected proto.Message, line string, args ...string) {
	GinkgoHelper()
	output, actual := []byte(t.withFormat(format).readOutput(line, args...)), expected.ProtoReflect().New().Interface()
	if format == "json" {
		Expect(json.Unmarshal(output, actual)).To(Succeed(), "the JSON of `%s %s`: %s", t.name, line, output)
	} else {
		Expect(proto.Unmarshal(output, actual)).To(Succeed(), "the protobuf of `%s %s`: %q", t.name, line, output)
	}
	Expect(proto.Equal(actual, expected)).To(BeTrue(), "in the format %s, `%s %s` printed {%v}, but the API gives {%v}", format, t.name, line, actual, expected)
}
