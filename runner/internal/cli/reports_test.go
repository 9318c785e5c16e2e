package cli

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/text"
	"github.com/etcdconform/etcdconform/runner/internal/waiver"
)

// firstRelease contains files that the first release wrote or accepted, with machine paths removed from the logs.
const firstRelease = "testdata/first-release/"

func TestFilesOfTheFirstReleaseStillWork(t *testing.T) {
	g, merged := NewWithT(t), t.TempDir()
	out, err := executeCommand(t, "merge", firstRelease+"shard-1", firstRelease+"shard-2", "--out", merged)
	g.Expect(err).To(MatchError(exitFail))
	g.Expect(out).To(ContainSubstring("FAIL: 0 passed, 2 failed, 1 known"))
	g.Expect(os.ReadFile(filepath.Join(merged, "evidence/watch.events.ordered/m0.log"))).
		To(And(ContainSubstring("panic: boom"), ContainSubstring("--initial-cluster-token=(hidden) ")))

	out, err = executeCommand(t, "compare", firstRelease+"passing", merged)
	g.Expect(err).To(MatchError(exitFail))
	g.Expect(out).To(ContainSubstring("Newly failing (3)"))

	waivers, err := waiver.Read(firstRelease + "waivers.yaml")
	g.Expect(err).NotTo(HaveOccurred())
	r, err := report.Read(merged)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(waiver.FindMatches(waivers, r.Specs[1].ID, r.Specs[1].Message)).To(Equal([]int{0}))
}

func TestAUsageErrorKeepsThePreviousReport(t *testing.T) {
	g, out := NewWithT(t), t.TempDir()
	g.Expect(os.CopyFS(out, os.DirFS(firstRelease+"shard-1"))).To(Succeed())
	for _, args := range [][]string{
		{"run", "--profile", "relase"}, {"merge", "missing"}, {"merge", firstRelease + "shard-2", firstRelease + "passing"},
	} {
		_, err := executeCommand(t, append(args, "--out", out)...)
		g.Expect(err).To(And(HaveOccurred(), Not(BeAssignableToTypeOf(exitFail))))
		g.Expect(report.Read(out)).To(HaveField("Specs", HaveLen(1)))
		g.Expect(filepath.Join(out, "evidence/bootstrap.forming.three/m0.log")).To(BeAnExistingFile())
	}
}

func TestCredentialsInTheEnvironmentAndInFlagsAreRegistered(t *testing.T) {
	g := NewWithT(t)
	t.Setenv("GOPROXY", "http://127.0.0.1:1/path-token/go|http://LEAK-user@127.0.0.1:2,direct")
	t.Setenv("https_proxy", "name:LEAK/proxy@127.0.0.1:3")
	t.Setenv(mirrorVariable, "http://127.0.0.1:4?sig=LEAK-variable")
	flags := newRunCommand(nil).Flags()
	g.Expect(flags.Parse([]string{"--mirror", "http://127.0.0.1:5/?a=1&sig=LEAK'flag", "--etcd", "my etcd", "--strict"})).To(Succeed())
	registerSecrets(flags)
	g.Expect(text.Sanitize("http://127.0.0.1:1/path-token/go/mod/@v/list LEAK-user LEAK/proxy LEAK-variable LEAK%27flag direct")).
		To(Equal("http://(hidden)/mod/@v/list (hidden) (hidden) (hidden) (hidden) direct"))
	g.Expect(text.Sanitize(newRerunFormatter(flags)("a.b", 7))).
		To(HaveSuffix(` run --mirror ${ETCDCONFORM_MIRROR:-http://127.0.0.1:5/} --etcd 'my etcd' --strict --spec a.b --seed 7 --out etcdconform-rerun`))
}
