package console

import (
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/github"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/render"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/schedule"
	"github.com/etcdconform/etcdconform/runner/internal/verdict"
)

var listedDefect = defects.Defect{ID: "4711", Summary: "a write is lost", Link: "https://example.com/4711", FixedIn: []string{"3.5.8"}, Specs: []string{"a.3"}}.Assess("3.5.7")

func newSpec(id string, finding outcome.Finding) report.Spec {
	spec := report.Spec{ID: id, Suite: "a", Message: finding.Message, Findings: []outcome.Finding{finding}}
	if finding.SymptomOf+finding.Defect != "" {
		spec.Defects = []defects.Assessment{listedDefect}
	}
	spec.UpdateState()
	return spec
}

func formatResult(r *report.Report) string {
	verdict.Finalize(r)
	var out strings.Builder
	PrintResult(&out, r, "out", true)
	return out.String()
}

func TestFailuresAreGroupedAndEveryFormatNamesTheDefect(t *testing.T) {
	newFailure := func(id, message, defect string) report.Spec {
		return newSpec(id, outcome.Finding{Kind: outcome.KindViolation, Code: outcome.CodeAssertion, Message: message, Location: id, SymptomOf: defect})
	}
	r := &report.Report{Others: map[job.Role]report.Binary{job.From: {Version: "3.5.21"}, job.To: {Version: "3.7.5"}, job.Etcdutl: {Version: "3.6.9"}}, Specs: []report.Spec{
		newFailure("a.1", "deadline exceeded", ""), newFailure("a.2", "x", "4711"), newFailure("a.3", "y", "4711"), newFailure("a.4", "z", "4711"),
		newFailure("a.5", "broken guarantee: order\nat 1", ""), newFailure("a.6", "broken guarantee: order\nat 2", ""), newFailure("a.7", "deadline exceeded", ""),
	}}
	printed := formatResult(r)
	require.Regexp(t, `(?s)^\nfailed  a.3\n.*2 other specs with the same cause:\s+a.2\s+a.4\s+failed  a.5\n.*cause:\s+a.6\s+failed  a.1\n.*failed  a.7\n`, printed)

	files, err := render.RenderFiles(r, fstest.MapFS{})
	require.NoError(t, err)
	t.Setenv("GITHUB_ACTIONS", "true")
	t.Setenv("GITHUB_STEP_SUMMARY", "")
	t.Setenv("GITHUB_OUTPUT", "")
	var annotations strings.Builder
	require.NoError(t, github.Publish(&annotations, r))
	files["console"], files["annotations"] = []byte(printed), []byte(annotations.String())
	for name, content := range files {
		require.Contains(t, string(content), "https://example.com/4711", name)
		require.Contains(t, string(content), "3.5.8", name)
		if name != report.JSONFile {
			require.Regexp(t, `; upgrades from 3.5.21, to 3.7.5[^,]`, string(content), name)
		}
	}
}

func TestAPassingRunListsKnownDefectsBriefly(t *testing.T) {
	known := outcome.Finding{Kind: outcome.KindKnown, Defect: "4711", Message: "the full text"}
	printed := formatResult(&report.Report{Specs: []report.Spec{
		{ID: "a.1", Suite: "a", State: outcome.Passed, Notes: []string{"a chaos plan"}}, newSpec("a.2", known), newSpec("a.3", known),
	}})
	require.Regexp(t, `\nknown   4711: a write is lost; fixed in 3.5.8 \(a.2 and 1 more\)\n\nReport: .*\nPASS: .*\n$`, printed)
	require.NotRegexp(t, "the full text|a chaos plan", printed)
}

func TestTheRemainingTimeFollowsThePaceOfTheRun(t *testing.T) {
	specs := []catalog.Spec{{ID: "a.1", Cost: schedule.Cost{Seconds: 10}}}
	e := newEstimate(specs, schedule.Plan{Jobs: 1, Rounds: 100})
	require.Equal(t, 1000*time.Second, e.computeRemainingTime(0, nil))
	e.unfinishedCounts["a.1"] = 50
	require.InEpsilon(t, 1000, e.computeRemainingTime(1000*time.Second, nil).Seconds(), 0.01, "a machine of half the speed")
	e = newEstimate(specs, schedule.Plan{Jobs: 1, Duration: time.Minute})
	require.Equal(t, 40*time.Second, e.computeRemainingTime(20*time.Second, nil))
	require.Equal(t, 9*time.Second, e.computeRemainingTime(time.Minute, []runningSpec{{"a.1", 59 * time.Second}}))
}
