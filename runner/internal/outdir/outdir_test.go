package outdir

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/text"
	"github.com/etcdconform/etcdconform/runner/internal/verdict"
)

func writeFile(g *WithT, directory, name, content string) {
	path := filepath.Join(directory, name)
	g.Expect(os.MkdirAll(filepath.Dir(path), 0o700)).To(Succeed())
	g.Expect(os.WriteFile(path, []byte(content), 0o600)).To(Succeed())
}

// readFiles returns the content of each file by its name, without the lock and the staging directory.
func readFiles(g *WithT, directory string) map[string]string {
	files := map[string]string{}
	g.Expect(fs.WalkDir(os.DirFS(directory), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(name, ".") {
			content, _ := os.ReadFile(filepath.Join(directory, name)) // A link to a directory has no content.
			files[name] = string(content)
		}
		return err
	})).To(Succeed())
	return files
}

// startRun locks directory, and stages a log of the spec id. It returns the report that refers to that log.
func startRun(g *WithT, directory, id string) (*Directory, *report.Report) {
	d, err := Lock(directory)
	g.Expect(err).NotTo(HaveOccurred())
	writeFile(g, d.StagingPath(), "evidence/"+id+"/data/m0.log", "see "+d.StagingPath("evidence", id))
	result := outcome.NewError("history: " + d.StagingPath("evidence", id, "data"))
	r := &report.Report{Specs: []report.Spec{{ID: id, Result: result, Evidence: "evidence/" + id}}}
	verdict.Finalize(r)
	return d, r
}

func completeRun(g *WithT, directory, id string) {
	d, r := startRun(g, directory, id)
	defer d.Unlock()
	g.Expect(d.WriteReport(r)).To(Succeed())
}

func lockAndUnlock(g *WithT, directory string) {
	d, err := Lock(directory)
	g.Expect(err).NotTo(HaveOccurred())
	d.Unlock()
	g.Expect(d.StagingPath()).NotTo(BeAnExistingFile())
}

func TestANewReportReplacesThePreviousOneAndKeepsOtherFiles(t *testing.T) {
	g, directory := NewWithT(t), t.TempDir()
	writeFile(g, directory, "notes.txt", "mine")
	writeFile(g, directory, "evidence/photo.png", "mine")
	completeRun(g, directory, "a.old")
	writeFile(g, directory, "evidence/a.old/analysis.txt", "mine")
	completeRun(g, directory, "a.new")
	g.Expect(readFiles(g, directory)).To(And(
		HaveKey("notes.txt"), HaveKey("evidence/photo.png"), HaveKey("evidence/a.old/analysis.txt"), HaveKey("evidence/a.new/data/m0.log"),
		Not(HaveKey("evidence/a.old/data/m0.log")), Not(ContainElement(ContainSubstring("a.old"))),
	))
	d, _ := startRun(g, directory, "a.old")
	defer d.Unlock()
	g.Expect(d.CheckConflicts([]string{"a.old"})).To(MatchError(ContainSubstring("evidence/a.old was not written by etcdconform")))
}

func TestARunWithoutAReportChangesNothing(t *testing.T) {
	for _, endRun := range []func(*Directory){(*Directory).Unlock, func(d *Directory) { _ = d.lock.Close() }} {
		g, directory := NewWithT(t), t.TempDir()
		completeRun(g, directory, "a.b")
		expected := readFiles(g, directory)
		d, _ := startRun(g, directory, "a.c")
		endRun(d)
		g.Expect(readFiles(g, directory)).To(Equal(expected))
		lockAndUnlock(g, directory)
		g.Expect(readFiles(g, directory)).To(Equal(expected))
	}
}

func TestTheNextRunCompletesAnInterruptedInstallation(t *testing.T) {
	for stepCount := range 4 {
		g, directory := NewWithT(t), t.TempDir()
		completeRun(g, directory, "a.old")
		d, r := startRun(g, directory, "a.new")
		g.Expect(d.stageReport(r)).To(Succeed())
		for _, step := range []func() error{
			func() error { return os.Remove(filepath.Join(directory, report.JSONFile)) },
			d.installEvidence,
			func() error {
				return os.Rename(d.StagingPath(report.JUnitFile), filepath.Join(directory, report.JUnitFile))
			},
		}[:stepCount] {
			g.Expect(step()).To(Succeed())
		}
		g.Expect(d.lock.Close()).To(Succeed())
		lockAndUnlock(g, directory)
		g.Expect(readFiles(g, directory)).To(And(HaveLen(len(report.FileNames())+2), HaveEach(ContainSubstring("a.new"))))
	}
}

func TestAForeignFileIsRefusedAndKept(t *testing.T) {
	for _, name := range append(report.FileNames(), "evidence", "report.json/inside") {
		g, directory := NewWithT(t), t.TempDir()
		writeFile(g, directory, name, `{"schema": 1}`)
		g.Expect(Lock(directory)).Error().To(MatchError(ContainSubstring("was not written by etcdconform")))
		g.Expect(readFiles(g, directory)).To(Equal(map[string]string{name: `{"schema": 1}`}))
	}
}

func TestAFileThatAppearsDuringTheRunIsKeptAndSoIsTheEvidence(t *testing.T) {
	g, directory := NewWithT(t), t.TempDir()
	d, r := startRun(g, directory, "a.b")
	writeFile(g, directory, report.JSONFile, "mine")
	g.Expect(d.WriteReport(r)).To(MatchError(ContainSubstring("could not be written")))
	d.Unlock()
	g.Expect(readFiles(g, directory)).To(Equal(map[string]string{report.JSONFile: "mine"}))
	g.Expect(d.StagingPath("evidence/a.b/data/m0.log")).To(BeAnExistingFile())
}

func TestASecondRunIsRefused(t *testing.T) {
	g, directory := NewWithT(t), t.TempDir()
	d, _ := startRun(g, directory, "a.b")
	defer d.Unlock()
	g.Expect(Lock(directory)).Error().To(MatchError(ContainSubstring("another etcdconform")))
	g.Expect(d.StagingPath("evidence/a.b/data/m0.log")).To(BeAnExistingFile())
}

func TestLinksAreNotFollowed(t *testing.T) {
	g, directory, linkTarget := NewWithT(t), t.TempDir(), t.TempDir()
	writeFile(g, linkTarget, "file", "A_TOKEN=mine")
	d, r := startRun(g, directory, "a.old")
	if err := os.Symlink(linkTarget, d.StagingPath("evidence/a.old/link")); err != nil {
		t.Skip(err)
	}
	g.Expect(d.WriteReport(r)).To(Succeed())
	d.Unlock()
	completeRun(g, directory, "a.new")
	g.Expect(filepath.Join(directory, "evidence/a.old")).NotTo(BeAnExistingFile())
	g.Expect(readFiles(g, linkTarget)).To(Equal(map[string]string{"file": "A_TOKEN=mine"}))
}

func TestEvidenceIsRedacted(t *testing.T) {
	g, directory := NewWithT(t), t.TempDir()
	text.RegisterSecrets("hunter2")
	key := "-----BEGIN PRIVATE" + " KEY-----\n" + strings.Repeat(strings.Repeat("T", 64)+"\n", 3) + "-----END PRIVATE" + " KEY-----"
	padding := strings.Repeat("one log record.\n", redactionChunkBytes/16-1)
	d, r := startRun(g, directory, "a.b")
	defer d.Unlock()
	writeFile(g, d.StagingPath(), "evidence/a.b/m1.log", padding+key+"\nhunter2 --a-token=x")
	writeFile(g, d.StagingPath(), "evidence/a.b/db", "\x00\xff a-token=x hunter2")
	g.Expect(d.WriteReport(r)).To(Succeed())
	files := readFiles(g, directory)
	g.Expect(strings.TrimPrefix(files["evidence/a.b/m1.log"], padding)).To(Equal("[private key removed]\n(hidden) --a-token=(hidden)"))
	g.Expect(files["evidence/a.b/db"]).To(Equal("\x00\xff a-token=x (hidden)"))
}

func TestEvidencePathsAreCorrectAfterARunAndAfterAMerge(t *testing.T) {
	g, shard, merged := NewWithT(t), filepath.Join(t.TempDir(), "with space"), t.TempDir()
	completeRun(g, shard, "a.b")
	g.Expect(readFiles(g, shard)).NotTo(ContainElement(ContainSubstring(stagingDirectory)))
	r, err := verdict.ReadReport(shard)
	g.Expect(err).NotTo(HaveOccurred())
	g.Expect(r.Specs[0].Message).To(Equal("history: " + filepath.Join(shard, "evidence/a.b/data")))

	r.Specs[0].Notes = []string{"in /other/machine/evidence/a.b/data"}
	r.Specs = append(r.Specs, report.Spec{ID: "a.missing", Evidence: "evidence/a.missing"})
	d, err := Lock(merged)
	g.Expect(err).NotTo(HaveOccurred())
	defer d.Unlock()
	g.Expect(d.CopyEvidence(r, shard)).To(Succeed())
	g.Expect(d.WriteReport(r)).To(Succeed())
	expected := filepath.Join(merged, "evidence/a.b/data")
	g.Expect(expected).To(BeADirectory())
	g.Expect(r.Specs[0]).To(And(HaveField("Message", "history: "+expected), HaveField("Notes", ConsistOf("in "+expected))))
	g.Expect(r.Specs[1]).To(And(HaveField("Evidence", ""), HaveField("Notes", HaveLen(1))))
}
