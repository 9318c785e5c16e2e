package render

import (
	"testing"
	"testing/fstest"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/verdict"
)

func TestRespellingIsInEveryFile(t *testing.T) {
	g, r := NewWithT(t), readStoredReport(t)
	note := outcome.FormatRespelling("3.7.5", []string{"with --corrupt-check-time=1h in place of --experimental-corrupt-check-time=1h"})
	for i := range r.Specs {
		if r.Specs[i].State == outcome.Passed {
			r.Specs[i].Notes = []string{note}
		}
	}
	verdict.Finalize(r)
	g.Expect(r.Warnings).To(ContainElement(HavePrefix(note)))
	files := mustRenderFiles(t, r, fstest.MapFS{})
	for _, name := range report.FileNames() {
		g.Expect(string(files[name])).To(ContainSubstring(note), name)
	}
}
