package render

import (
	"strings"
	"testing"
	"testing/fstest"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/verdict"
)

func TestUpgradeSectionShowsRoutesAndEscapesText(t *testing.T) {
	g, r, untrusted := NewWithT(t), readStoredReport(t), []string{untrustedText}
	r.Upgrade = &report.Upgrade{
		From: report.Binary{Version: "3.5.16"}, To: report.Binary{Version: "3.6.18"}, MinimumSource: "3.5.32", Actions: untrusted, Facts: untrusted, Limits: untrusted,
		Defects: []report.UpgradeDefect{{ID: "19557", FixedIn: "3.5.20"}},
		Routes: []report.Route{{
			Name: "rolling upgrade", Result: outcome.Failed, Reason: untrustedText, PointOfNoReturn: "the last member",
			Steps: []report.Step{{Name: "copy the data", IsPreparation: true}, {Name: "restart m1", Seconds: 1.5}, {Name: "restart m2", IsUnfinished: true}},
		}},
	}
	verdict.Finalize(r)
	files := mustRenderFiles(t, r, fstest.MapFS{})
	for _, name := range []string{report.HTMLFile, report.SummaryFile} {
		for _, expected := range []string{"3.5.16 → 3.6.18", "3.5.32", "19557", "3.5.20", "the last member", "1.5 s", "did not finish"} {
			g.Expect(string(files[name])).To(ContainSubstring(expected), name)
		}
		g.Expect(string(files[name])).NotTo(ContainSubstring("copy the data"), name)
	}
	g.Expect(string(files[report.HTMLFile])).NotTo(ContainSubstring("<img"))
	for line := range strings.Lines(formatUpgradeSummary(r.Upgrade)) {
		g.Expect(line).NotTo(HavePrefix("# heading"))
		if strings.HasPrefix(line, "|") {
			g.Expect(strings.Count(line, "|")-strings.Count(line, `\|`)).To(Equal(5), line)
		}
	}
}
