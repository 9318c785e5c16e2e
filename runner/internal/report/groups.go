package report

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

// brokenGuaranteePrefix begins the first line of a checker's violation, which names the guarantee and no detail.
const brokenGuaranteePrefix = "broken guarantee: "

// Group is the specs in one state that have one cause.
type Group struct {
	// Spec is shown in detail. It is the spec that the defect database lists for the defect, or else the first.
	Spec
	// Others are the rest.
	Others []Spec
}

// GroupByCause groups specs that show the same defects, break the same guarantee, or have the same code or message.
// Failures come first, and among them the largest groups.
func GroupByCause(specs []Spec) (groups []Group) {
	type groupKey struct {
		state outcome.State
		cause string
	}
	indexByKey := map[groupKey]int{}
	for _, spec := range specs {
		key := groupKey{spec.State, spec.identifyCause()}
		if index, exists := indexByKey[key]; exists {
			group := &groups[index]
			if spec.isListedForDefect() && !group.isListedForDefect() {
				group.Spec, group.Others = spec, slices.Insert(group.Others, 0, group.Spec)
			} else {
				group.Others = append(group.Others, spec)
			}
		} else {
			indexByKey[key], groups = len(groups), append(groups, Group{Spec: spec})
		}
	}
	getRank := func(g Group) int {
		return slices.Index([]outcome.State{outcome.Failed, outcome.Error, outcome.Known}, g.State)
	}
	slices.SortStableFunc(groups, func(a, b Group) int {
		return cmp.Or(cmp.Compare(getRank(a), getRank(b)), cmp.Compare(len(b.Others), len(a.Others)))
	})
	return groups
}

func (s Spec) isListedForDefect() bool {
	return len(s.Defects) > 0 && slices.Contains(s.Defects[0].Specs, s.ID)
}

// identifyCause covers every finding, so that a spec with an additional symptom does not join a group that lacks it.
func (s Spec) identifyCause() string {
	var causes []string
	for _, defect := range s.Defects {
		causes = append(causes, "defect "+defect.ID)
	}
	for _, finding := range s.Findings {
		switch firstLine, _, _ := strings.Cut(finding.Message, "\n"); {
		case finding.Kind == outcome.KindConsequence || finding.Defect != "" || finding.SymptomOf != "":
		case strings.HasPrefix(firstLine, brokenGuaranteePrefix):
			causes = append(causes, firstLine)
		case finding.Code == outcome.CodeAssertion: // One text, such as "context deadline exceeded", has many causes.
			causes = append(causes, finding.Location+finding.Message)
		case finding.Code == outcome.CodeTimeout:
			causes = append(causes, s.ID)
		case finding.Code == "" || finding.Code == outcome.CodeMemberExit:
			causes = append(causes, finding.Message)
		default:
			causes = append(causes, "code "+finding.Code)
		}
	}
	for _, number := range s.Waivers {
		causes = append(causes, "waiver "+strconv.Itoa(number))
	}
	slices.Sort(causes)
	return cmp.Or(strings.Join(slices.Compact(causes), "\n"), s.ID)
}
