package github

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/render"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/verdict"
)

func TestPublish(t *testing.T) {
	g := NewWithT(t)
	summary, output := filepath.Join(t.TempDir(), "summary"), filepath.Join(t.TempDir(), "output")
	t.Setenv("GITHUB_ACTIONS", "true")
	t.Setenv("GITHUB_STEP_SUMMARY", summary)
	t.Setenv("GITHUB_OUTPUT", output)
	g.Expect(os.WriteFile(summary, []byte("earlier"), 0o600)).To(Succeed())
	r := &report.Report{}
	for i := range 30 {
		r.Specs = append(r.Specs, report.Spec{ID: fmt.Sprintf("a.%02d", i), State: outcome.Failed, Message: "100%0A\n::add-mask::x"})
	}
	verdict.Finalize(r)

	var log strings.Builder
	g.Expect(Publish(&log, r)).To(Succeed())
	lines := strings.Split(strings.TrimSpace(log.String()), "\n")
	g.Expect(lines).To(And(HaveLen(maxAnnotations), HaveEach(HavePrefix("::error title="))))
	g.Expect(lines[1]).To(MatchRegexp(`^::error title=failed%3A a\.00::message: +100%250A%0A +::add-mask::x$`))
	g.Expect(os.ReadFile(summary)).To(BeEquivalentTo("earlier\n" + render.FormatSummary(r)))
	g.Expect(os.ReadFile(output)).To(BeEquivalentTo("verdict=fail\n"))

	g.Expect(os.Truncate(summary, maxSummaryBytes-10)).To(Succeed())
	g.Expect(Publish(&log, r)).To(MatchError(ContainSubstring("is full")))
	g.Expect(os.Stat(summary)).To(HaveField("Size()", BeEquivalentTo(maxSummaryBytes-10)))
}
