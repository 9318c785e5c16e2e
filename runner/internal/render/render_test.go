package render

import (
	"bytes"
	"encoding/xml"
	"os"
	"reflect"
	"strings"
	"testing"
	"testing/fstest"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/text"
	"github.com/etcdconform/etcdconform/runner/internal/verdict"
)

func parseJUnit(t *testing.T, r *report.Report) (root junitRoot) {
	NewWithT(t).Expect(xml.Unmarshal(mustRenderFiles(t, r, fstest.MapFS{})[report.JUnitFile], &root)).To(Succeed())
	return root
}

func TestJUnit(t *testing.T) {
	g := NewWithT(t)
	root := parseJUnit(t, readStoredReport(t))
	g.Expect(root.junitTotals).To(Equal(junitTotals{Name: "etcdconform", Tests: 5, Failures: 1, Errors: 1, Time: "12.500"}))
	g.Expect(root.Suites[0].Skipped + root.Suites[1].Skipped).To(Equal(2))
	auth, watch := root.Suites[0].Cases, root.Suites[1].Cases
	g.Expect(auth[0].Skipped.Message).To(Equal("known: permission denied"))
	g.Expect(auth[1].Error.Message).To(Equal("no from binary"))
	g.Expect(watch[0]).To(Equal(junitCase{Name: "watch.order", Class: "watch", Time: "0.400"}))
	g.Expect(watch[1].Failure.Text).To(And(
		ContainSubstring("Progress never precedes events"), ContainSubstring("run-2"), ContainSubstring("--seed 8")))
}

func TestJUnitHasAnErrorWhenTheRunIsIncomplete(t *testing.T) {
	r := &report.Report{Specs: []report.Spec{{ID: "a.b", Result: outcome.NewSkip(outcome.SkipVersion, "")}}}
	verdict.Finalize(r)
	root := parseJUnit(t, r)
	NewWithT(t).Expect(root.Errors).To(Equal(1))
}

func TestEveryFormatIsSignedAndHoldsNoKeyOrControlCharacter(t *testing.T) {
	g := NewWithT(t)
	directory := fstest.MapFS{"evidence/watch.progress.follows-events/run-2/m0.log": {Data: []byte(strings.ReplaceAll(untrustedText, "\x00", ""))}}
	files := mustRenderFiles(t, newUntrustedReport(t), directory)
	g.Expect(files).To(HaveLen(len(report.FileNames())))
	for name, content := range files {
		g.Expect(report.HasSignature(bytes.NewReader(content))).To(BeTrue(), name)
		for _, banned := range []string{keyBody, "\x1b", "\x00", `\u001b`} {
			g.Expect(bytes.Contains(content, []byte(banned))).To(BeFalse(), "%s holds %q", name, banned)
		}
	}
	g.Expect(report.HasSignature(strings.NewReader(`{"schema": 1, "tool": "etcdconform"}`))).To(BeFalse())
	g.Expect(parseJUnit(t, newUntrustedReport(t)).Suites[1].Cases[1].Failure.Text).To(ContainSubstring(markup))
}

func TestSummaryKeepsUntrustedTextInCode(t *testing.T) {
	g := NewWithT(t)
	fences := strings.Split(FormatSummary(newUntrustedReport(t)), "`````")
	g.Expect(len(fences)).To(BeNumerically(">", 6))
	for i, part := range fences {
		inCode := i%2 == 1
		g.Expect(strings.Contains(part, "<script>")).To(Equal(inCode), part)
	}
}

func TestSummaryStaysWithinItsLimit(t *testing.T) {
	g := NewWithT(t)
	summary := FormatSummary(newLargeReport(t))
	g.Expect(len(summary)).To(BeNumerically("~", maxSummaryBytes-2000, 2000))
	g.Expect(summary).To(HaveSuffix("```\n\nThe rest does not fit here: see report.html.\n"))
}

// The stored file represents the reports that users keep. Editing it to make this test pass changes the schema.
func TestSchema1IsReadAndWrittenUnchanged(t *testing.T) {
	g := NewWithT(t)
	expected, err := os.ReadFile(storedReport)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(mustRenderFiles(t, readStoredReport(t), fstest.MapFS{})[report.JSONFile]).To(MatchJSON(expected))
}

// fillStrings sets every string that is reachable from value, and gives each pointer, slice and map one element.
func fillStrings(value reflect.Value, content string) {
	switch value.Kind() {
	case reflect.String:
		value.SetString(content)
	case reflect.Pointer:
		value.Set(reflect.New(value.Type().Elem()))
		fillStrings(value.Elem(), content)
	case reflect.Slice:
		value.Set(reflect.MakeSlice(value.Type(), 1, 1))
		fillStrings(value.Index(0), content)
	case reflect.Map:
		key, element := reflect.New(value.Type().Key()).Elem(), reflect.New(value.Type().Elem()).Elem()
		fillStrings(key, content)
		fillStrings(element, content)
		value.Set(reflect.MakeMap(value.Type()))
		value.SetMapIndex(key, element)
	case reflect.Struct:
		for field, fieldValue := range value.Fields() {
			if field.IsExported() {
				fillStrings(fieldValue, content)
			}
		}
	}
}

func TestNoStringFieldCanLeakASecret(t *testing.T) {
	g := NewWithT(t)
	text.RegisterSecrets("LEAK literal/1")
	var r report.Report
	fillStrings(reflect.ValueOf(&r).Elem(), "LEAK literal/1 LEAK+literal%2F1 https://LEAK@host/?LEAK A_PASSWORD=LEAK --a-token=LEAK \x1b")
	r.Specs = append(r.Specs, r.Specs[0])
	r.Specs[1].State = outcome.Failed
	verdict.Finalize(&r)
	for name, content := range mustRenderFiles(t, &r, fstest.MapFS{}) {
		g.Expect(string(content)).To(And(ContainSubstring("(hidden)"), Not(MatchRegexp(`LEAK|\x1b|\\u001b`))), name)
	}
}

func TestASecretThatIsAWordChangesNoIdentifier(t *testing.T) {
	g := NewWithT(t)
	expected := readStoredReport(t)
	text.RegisterSecrets("x", "e", "7", "failed", "watch", "auth.roles")
	g.Expect(readStoredReport(t)).To(Equal(expected))
}

func TestAFailureShowsItsLocation(t *testing.T) {
	r := readStoredReport(t)
	r.Specs[3].Findings = []outcome.Finding{
		{Kind: outcome.KindViolation, Location: "watch/progress.go:42"}, {Kind: outcome.KindViolation, Location: "watch/progress.go:42"},
	}
	for name, content := range mustRenderFiles(t, r, fstest.MapFS{}) {
		NewWithT(t).Expect(string(content)).To(ContainSubstring("watch/progress.go:42"), name)
	}
	NewWithT(t).Expect(strings.Count(FormatFailure(r.Specs[3], "", 100), "location:")).To(Equal(1))
}

func FuzzParseAndRender(f *testing.F) {
	stored, _ := os.ReadFile(storedReport)
	f.Add(strings.Join(strings.Fields(string(stored)), " "))
	f.Fuzz(func(t *testing.T, content string) {
		r, err := report.Parse([]byte(content))
		if err != nil {
			return
		}
		g := NewWithT(t)
		verdict.Finalize(r)
		again, err := report.Parse(mustRenderFiles(t, r, fstest.MapFS{})[report.JSONFile])
		g.Expect(err).NotTo(HaveOccurred())
		verdict.Finalize(again)
		g.Expect(again.Verdict).To(Equal(r.Verdict))
		g.Expect(verdict.Compare(r, again).Regression).To(BeFalse())
		if shards := []verdict.Shard{{Report: r}}; verdict.CheckMergeable(shards) == nil && r.Verdict != report.Pass {
			g.Expect(verdict.Merge(shards).Verdict).To(Equal(r.Verdict))
		}
	})
}

func TestChart(t *testing.T) {
	g := NewWithT(t)
	c := buildChart(readStoredReport(t).Specs[3].Timeline)
	getPosition := func(n float64) float64 { return roundPosition(n / (5 * chartLengthFactor) * 100) }
	g.Expect(c.Lanes).To(HaveExactElements(HaveField("Name", "m0"), HaveField("Name", "m1"), HaveField("Name", "cluster")))
	g.Expect(c.Lanes[0].Spans).To(Equal([]*span{
		{Kind: "running", Label: "3.5.37", From: 0, To: getPosition(4)},
		{Kind: "leading", From: getPosition(1), To: getPosition(3)},
		{Kind: "running", Label: "3.6.18", ColorIndex: 1, From: getPosition(5), To: 100},
	}))
	g.Expect(c.Lanes[2].Marks).To(HaveExactElements(HaveField("Position", getPosition(2))))
}

func BenchmarkFiveThousandSpecs(b *testing.B) {
	r := newLargeReport(b)
	for b.Loop() {
		verdict.Finalize(r)
		mustRenderFiles(b, r, fstest.MapFS{})
	}
}
