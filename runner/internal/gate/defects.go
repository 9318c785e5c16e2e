package gate

import (
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

// IdentifyDefects returns the listed defects whose symptoms a spec's result has, and sets SymptomOf in its findings.
// It changes no state. Versions only choose between defects that have the same symptom.
func IdentifyDefects(result *outcome.Result, spec catalog.Spec, j job.Job) (identified []defects.Assessment) {
	if len(result.Findings) == 0 {
		return nil
	}
	database := defects.NewDatabase(spec.KnownDefects...)
	var otherVersions []string
	for _, role := range spec.Labels.Roles() {
		if binary := j.AuxiliaryBinaries[role].Binary; !binary.IsZero() {
			otherVersions = append(otherVersions, binary.Version.String())
		}
	}
	for i := range result.Findings {
		finding := &result.Findings[i]
		var candidates []defects.Assessment
		for _, id := range listMatchingDefects(*finding, spec, j, result.Message) {
			if defect, isListed := database.Find(id); isListed {
				candidates = append(candidates, defect.Assess(j.Subject.Version.String(), otherVersions...))
			}
		}
		if slices.ContainsFunc(candidates, func(a defects.Assessment) bool { return a.Affected }) {
			candidates = slices.DeleteFunc(candidates, func(a defects.Assessment) bool { return !a.Affected })
		}
		if len(candidates) > 0 && finding.Defect == "" {
			finding.SymptomOf = candidates[0].ID
		}
		for _, candidate := range candidates {
			if !slices.ContainsFunc(identified, func(a defects.Assessment) bool { return a.ID == candidate.ID }) {
				identified = append(identified, candidate)
			}
		}
	}
	return identified
}

// listMatchingDefects returns the ids of the defects that have the finding's symptom. specMessage gives the spec's step.
func listMatchingDefects(finding outcome.Finding, spec catalog.Spec, j job.Job, specMessage string) (ids []string) {
	if finding.Defect != "" {
		return []string{finding.Defect}
	}
	hasCode := func(known defects.Known) bool { return known.Code == finding.Code }
	// A violation that has the code of an applicable known defect exceeded its rate, which that defect does not explain.
	if finding.Kind != outcome.KindViolation || slices.ContainsFunc(spec.ListKnownDefects(j), hasCode) {
		return nil
	}
	for _, known := range spec.KnownDefects {
		if hasCode(known) {
			ids = append(ids, known.ID)
		}
	}
	message := finding.Message + "\n"
	if _, step, hasStep := strings.CutLast(specMessage, "\nStep: "); hasStep {
		message += "Step: " + step
	}
	for _, row := range defects.ListDetected() {
		if row.MatchesFailure(spec.ID, message) || row.MatchesFailure(spec.ID, finding.Message) {
			ids = append(ids, row.Defect)
		}
	}
	return ids
}
