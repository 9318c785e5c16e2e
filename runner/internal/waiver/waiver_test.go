package waiver

import (
	"os"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
)

func TestReadsSchema1(t *testing.T) {
	g := NewWithT(t)
	stored, err := os.ReadFile("testdata/schema-1.yaml")
	g.Expect(err).NotTo(HaveOccurred())
	clean := string(stored)
	for _, content := range []string{clean, strings.ReplaceAll(clean, "\n", "\r\n"), "---\n" + clean + "\n---\n"} {
		waivers, err := Parse([]byte(content))
		g.Expect(err).NotTo(HaveOccurred())
		g.Expect(waivers).To(HaveLen(2))
		g.Expect(waivers[0].matches("watch.progress.idle", "the progress request was never answered")).To(BeTrue())
		g.Expect(waivers[0].matches("watch.progress.idle", "progress preceded an event")).To(BeFalse())
		g.Expect(waivers[0].matches("watch.order", "the progress request was never answered")).To(BeFalse())
		g.Expect(waivers[1].matches("learner.limit", "etcdserver: too many learner members in cluster")).To(BeTrue())
		g.Expect(waivers[1].Reason).To(Equal("Our fork allows only one learner."))
	}
}

var invalidFiles = map[string]string{
	"":                       `"schema: 1" is missing`,
	"waivers: []":            `"schema: 1" is missing`,
	"schema: 2\nexpires: 1":  "schema 2 is newer",
	"- spec: a":              `expected "schema" and a list`,
	"schema: 1\n---\nx: 1":   "second YAML document",
	"schema: 1\nwaivers:\n-": "waiver 1: it is empty",
	"schema: 1\nwaivers: [{failure: b, reason: c}]":             `"spec" is missing`,
	"schema: 1\nwaivers: [{spec: a, failure: b, reason: ' '}]":  `"reason" is missing`,
	"schema: 1\nwaivers: [{spec: a, reason: c}]":                `"failure" is missing`,
	"schema: 1\nwaivers: [{spec: a, failure: b, resaon: c}]":    "resaon",
	"schema: 1\nwaivers: [{spec: 'a[', failure: b, reason: c}]": "syntax error in pattern",
	"schema: 1\nwaivers: [{spec: a, failure: 'b(', reason: c}]": "missing closing )",
	"schema: 1\nwaivers: " + strings.Repeat("[", 20000):         "exceeded max depth",
	"schema: 1\nwaivers: [{spec: a, spec: b}]":                  "already defined",
}

func TestRefusalsNameTheCause(t *testing.T) {
	for content, cause := range invalidFiles {
		NewWithT(t).Expect(Parse([]byte(content))).Error().To(MatchError(ContainSubstring(cause)), "%.80q", content)
	}
}

func TestExpensiveFilesAreRefused(t *testing.T) {
	formatWaiver := func(failure string) string { return "{spec: a, reason: b, failure: '" + failure + "'}," }
	for name, waivers := range map[string]string{
		"one long pattern":   formatWaiver(strings.Repeat(".{1000}", 33_000)),
		"one short pattern":  formatWaiver(strings.Repeat("(.{10}){100}", 20)),
		"many patterns":      strings.Repeat(formatWaiver(".{1000}"), 900),
		"Unicode classes":    formatWaiver(strings.Repeat(`\pL`, 3000)),
		"case-folded ranges": strings.Repeat(formatWaiver(`(?i)[B-\x{FFFF}]`), 900),
		"aliased patterns":   "&w " + formatWaiver(".{1000}") + strings.Repeat("*w,", 900),
		"aliased text":       "&w {spec: a, failure: b, reason: " + strings.Repeat("r", 100_000) + "}," + strings.Repeat("*w,", 900),
		"many waivers":       strings.Repeat(formatWaiver("c"), 5000),
		"a long glob":        "{reason: b, failure: c, spec: '" + strings.Repeat("*a", 1000) + "'}",
		"duplicate keys":     "{" + strings.Repeat("a,", 20_000) + "}",
		"nulls":              strings.Repeat("~,", 100_000),
	} {
		NewWithT(t).Expect(Parse([]byte("schema: 1\nwaivers: ["+waivers+"]"))).Error().To(MatchError(ContainSubstring("limit")), name)
	}
	realistic := strings.Repeat(formatWaiver(`watch \d{1,4}: progress at revision [0-9]+ was (never|not) answered`), maxWaivers)
	NewWithT(t).Expect(Parse([]byte("schema: 1\nwaivers: [" + realistic + "]"))).To(HaveLen(maxWaivers))
}

func FuzzParse(f *testing.F) {
	f.Add("schema: 1\nwaivers: [&w {spec: 'a.*', failure: b, reason: c}, *w]")
	for content := range invalidFiles {
		f.Add(content[:min(len(content), 200)])
	}
	f.Fuzz(func(t *testing.T, content string) {
		waivers, _ := Parse([]byte(content))
		for _, w := range waivers {
			w.matches("a.b", "message")
			if w.Spec == "" || w.Failure == "" || w.Reason == "" {
				t.Fatalf("accepted %+v", w)
			}
		}
	})
}
