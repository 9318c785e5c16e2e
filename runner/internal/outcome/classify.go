package outcome

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/fixtures/defects"
)

// UpdateState derives State from the findings. The most severe one decides, so that no finding hides another.
// A result without findings keeps its state.
func (r *Result) UpdateState() {
	if len(r.Findings) == 0 {
		return
	}
	r.SkipReason = ""
	switch {
	case r.HasFinding(KindViolation):
		r.State = Failed
	case r.HasFinding(KindInconclusive):
		r.State = Error
	case r.HasFinding(KindKnown):
		r.State = Known
	case r.HasFinding(KindUnsupported):
		r.State, r.SkipReason = Skipped, r.Findings[r.indexOfKind(KindUnsupported)].SkipReason
	default:
		r.State = Error
	}
}

// HasFinding reports whether any finding is of this kind.
func (r *Result) HasFinding(kind Kind) bool { return r.indexOfKind(kind) >= 0 }

func (r *Result) indexOfKind(kind Kind) int {
	return slices.IndexFunc(r.Findings, func(f Finding) bool { return f.Kind == kind })
}

// ApplyKnownDefects marks the violations that the defects account for, and updates State. The caller passes only
// the defects that apply to this spec and this version. For each violation, the first defect with its code decides.
func (r *Result) ApplyKnownDefects(known []defects.Known) {
	var descriptions []string
	for i := range r.Findings {
		finding := &r.Findings[i]
		index := slices.IndexFunc(known, func(defect defects.Known) bool { return defect.Code == finding.Code })
		if finding.Kind != KindViolation || index < 0 {
			continue
		}
		defect := known[index]
		if occurrences, trials := r.sumRate(defect.Code); defect.MaxRate > 0 && (trials == 0 || float64(occurrences) > defect.MaxRate*float64(trials)) {
			r.addNote(fmt.Sprintf("the symptom of known defect %s occurred in %d of %d trials, above its bound of %g%%", defect.ID, occurrences, trials, 100*defect.MaxRate))
			continue
		}
		if !slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Defect == defect.ID }) {
			descriptions = append(descriptions, fmt.Sprintf("known defect %s: %s (%s)", defect.ID, defect.Summary, defect.URL()))
		}
		finding.Kind, finding.Defect = KindKnown, defect.ID
	}
	r.UpdateState()
	if r.State == Known {
		r.Message = strings.Join(append(descriptions, r.Message), "\n")
	} else if len(descriptions) > 0 {
		r.addNote("only some of the findings are accounted for, by " + strings.Join(descriptions, " and "))
	}
	for _, defect := range known {
		if r.State == Passed && defect.Spec != "" && defect.MaxRate == 0 {
			r.addNote(NoLongerShows + defect.ID)
		}
	}
}

func (r *Result) sumRate(code string) (occurrences, trials int) {
	for _, finding := range r.Findings {
		if finding.Code == code {
			occurrences, trials = occurrences+finding.Occurrences, trials+finding.Trials
		}
	}
	return occurrences, trials
}

func (r *Result) addNote(note string) {
	if !slices.Contains(r.Notes, note) {
		r.Notes = append(r.Notes, note)
	}
}
