package report

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

var invalidReports = map[string]string{
	``:                                "not an etcdconform report",
	`[]`:                              "not an etcdconform report",
	`{"schema": 1, "specs": [{"id"`:   "not an etcdconform report",
	`{"schema": 1, "specs": []}`:      `lacks "schema" or "specs"`,
	`{"specs": "moved", "schema": 2}`: "schema 2 is newer",
	`{"schema": 1, "specs": [{"id": "../a", "state": "passed"}]}`:                                           "not a spec's id",
	`{"schema": 1, "specs": [{"id": "a", "state": "fine"}]}`:                                                "unknown state",
	`{"schema": 1, "specs": [{"id": "a", "state": "passed"}, {"id": "a", "state": "failed"}]}`:              "appears twice",
	`{"schema": 1, "specs": [{"id": "a", "state": "failed", "evidence": "evidence/a/../../x"}]}`:            "outside its directory",
	`{"schema": 1, "shards": {"count": 999999999, "held": [1]}, "specs": [{"id": "a", "state": "failed"}]}`: "names no part",
}

func TestRefusalsNameTheCause(t *testing.T) {
	g := NewWithT(t)
	for content, cause := range invalidReports {
		g.Expect(Parse([]byte(content))).Error().To(MatchError(ContainSubstring(cause)), content)
	}
}

func TestExpensiveReportsAreRefused(t *testing.T) {
	formatArray := func(element string, count int) string {
		return "[" + strings.Repeat(element+",", count-1) + element + "]"
	}
	formatObjects := func(format string, count int) string {
		objects := make([]string, count)
		for i := range objects {
			objects[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(objects, ",")
	}
	for name, members := range map[string]string{
		"zeros":         `"specs": ` + formatArray("0", 5_000_000),
		"nulls":         `"specs": ` + formatArray("null", 200_000),
		"objects":       `"waivers": ` + formatArray("{}", 200_000),
		"empty strings": `"warnings": ` + formatArray(`""`, 200_000),
		"nested arrays": `"specs": ` + formatArray(`{"findings":`+formatArray("{}", 20_000)+"}", 60),
		"a map":         `"others": {` + formatObjects(`"%d":{}`, 100_000) + "}",
		"nesting":       `"later": ` + strings.Repeat("[", 1000) + strings.Repeat("]", 1000),
		"specs":         `"specs": [` + formatObjects(`{"id":"a%d","state":"passed"}`, maxSpecs+1) + "]",
		"waivers times specs": `"specs": [` + formatObjects(`{"id":"a%d","state":"passed"}`, 10_000) + `], "waivers": ` +
			formatArray(`{"spec":"*b"}`, 10_000),
	} {
		NewWithT(t).Expect(Parse([]byte(`{"schema": 1, `+members+"}"))).Error().To(MatchError(ContainSubstring("limit")), name)
	}
}

func TestASpecThatWasNotRunIsRecognizedByItsMessageToo(t *testing.T) {
	g := NewWithT(t)
	r, err := Parse([]byte(`{"schema": 1, "specs": [{"id": "a", "state": "error", "message": "not run: the run was interrupted"}]}`))
	g.Expect(r, err).To(HaveField("Problems()", BeEmpty()))
}
