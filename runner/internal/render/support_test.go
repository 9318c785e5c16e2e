package render

import (
	"fmt"
	"io/fs"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/verdict"
)

const storedReport = "../report/testdata/schema-1.json"

func readStoredReport(t testing.TB) *report.Report {
	t.Helper()
	r, err := verdict.ReadReport(storedReport)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return r
}

func mustRenderFiles(t testing.TB, r *report.Report, directory fs.FS) map[string][]byte {
	t.Helper()
	files, err := RenderFiles(r, directory)
	NewWithT(t).Expect(err).NotTo(HaveOccurred())
	return files
}

const (
	keyBody       = "c2VjcmV0c2VjcmV0"
	markup        = `</pre></title></code>"'><img src=x onerror="document.title='broken'"><script>document.title='broken'</script>]]>`
	untrustedText = markup + "\n````\n# heading | @user\n::error::x \x1b[2J\x00\n-----BEGIN PRIVATE" + " KEY-----\n" + keyBody + "\n-----END PRIVATE" + " KEY-----"
)

// newUntrustedReport has the same dangerous text in every field that etcd or a user can fill.
func newUntrustedReport(t *testing.T) *report.Report {
	r := readStoredReport(t)
	r.Subject.Version, r.Subject.Source, r.Config.File, r.Selection.LabelFilter = untrustedText, untrustedText, untrustedText, untrustedText
	r.Waivers[0].Reason, r.Waivers[0].Failure = untrustedText, untrustedText
	for i := range r.Specs {
		s := &r.Specs[i]
		s.Message, s.Output, s.Rerun, s.Notes, s.Overrides = untrustedText, untrustedText, untrustedText, []string{untrustedText}, []string{untrustedText}
		for j := range s.Timeline {
			e := &s.Timeline[j]
			e.Member, e.Version, e.Detail = untrustedText, untrustedText, untrustedText
		}
	}
	verdict.Finalize(r)
	return r
}

// newLargeReport has 5,000 specs in ten suites, of which every tenth failed at length.
func newLargeReport(t testing.TB) *report.Report {
	r := readStoredReport(t)
	passed, failed := r.Specs[2], r.Specs[3]
	failed.Message, r.Specs = strings.Repeat("a long failure\n", 200), nil
	for i := range 5000 {
		spec := passed
		if i%10 == 0 {
			spec = failed
		}
		spec.Suite = fmt.Sprintf("s%d", i/500)
		spec.ID = fmt.Sprintf("%s.spec-%04d", spec.Suite, i)
		r.Specs = append(r.Specs, spec)
	}
	verdict.Finalize(r)
	return r
}
