// Package catalog lists the specs of a set of suites, and selects from them.
package catalog

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/labels"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/schedule"
)

// Suite is runner.Suite, which documents the fields.
type Suite struct {
	Name          string
	RegisterSpecs func()
	KnownDefects  []defects.Known
	Timings       []byte
	Reruns        []Rerun
}

// Spec is one guarantee that can be checked.
type Spec struct {
	// ID is the stable id, and Suite its first component.
	ID, Suite string
	// Guarantee is the text of the spec, preceded by those of its containers.
	Guarantee string
	// Labels are the spec's Ginkgo labels.
	Labels labels.Set
	// Location is where the spec is declared.
	Location types.CodeLocation
	// Cost is what the spec is expected to take. It orders work, and never decides a result.
	Cost schedule.Cost
	// KnownDefects are the defects that the spec can meet on some version, the most specific first.
	KnownDefects []defects.Known
}

const (
	description = "etcdconform"
	// suiteLabel marks the container of each suite while Load runs.
	suiteLabel = "etcdconform-suite:"
)

var (
	suiteNamePattern = regexp.MustCompile(`^[a-z0-9]+(-[a-z0-9]+)*$`)
	idPattern        = regexp.MustCompile(`^[a-z0-9-]+(\.[a-z0-9]+(-[a-z0-9]+)*)+$`)
	defaultCost      = schedule.Cost{Seconds: 2, CPUSeconds: 0.6}
	// reservedCodes match every failure of a kind, so no known defect may list them.
	reservedCodes = []string{outcome.CodeAssertion, outcome.CodeMemberExit, outcome.CodeTimeout}
)

// Load lists the specs of the suites, by suite and id. It leaves no spec in Ginkgo's tree.
func Load(suites []Suite) ([]Spec, error) {
	for i, suite := range suites {
		if !suiteNamePattern.MatchString(suite.Name) || suite.RegisterSpecs == nil {
			return nil, fmt.Errorf("suite %q needs RegisterSpecs and a Name of lower-case letters, digits and hyphens", suite.Name)
		}
		if slices.ContainsFunc(suites[:i], func(other Suite) bool { return other.Name == suite.Name }) {
			return nil, fmt.Errorf("two suites have the name %q", suite.Name)
		}
	}
	reports := previewSpecs(appendSources(suites))
	var specs []Spec
	for _, suite := range suites {
		suiteSpecs, err := suite.buildSpecs(reports)
		if err != nil {
			return nil, fmt.Errorf("suite %s: %w", suite.Name, err)
		}
		specs = append(specs, suiteSpecs...)
	}
	return specs, nil
}

func previewSpecs(suites []Suite) types.SpecReports {
	// Ginkgo evaluates top-level containers each time it builds its tree, so this one is empty afterwards.
	previewing := true
	defer func() { previewing = false }()
	ginkgo.Describe("", func() {
		for _, suite := range suites {
			if previewing {
				ginkgo.Describe("", ginkgo.Label(suiteLabel+suite.Name), suite.RegisterSpecs)
			}
		}
	})
	return ginkgo.PreviewSpecs(description).SpecReports
}

func (suite Suite) buildSpecs(reports types.SpecReports) (specs []Spec, err error) {
	var costs map[string]schedule.Cost
	if suite.Timings != nil {
		if err := json.Unmarshal(suite.Timings, &costs); err != nil {
			return nil, fmt.Errorf("reading Timings: %w", err)
		}
	}
	for _, report := range reports {
		specLabels := labels.Set(report.Labels())
		if !specLabels.Has(suiteLabel + suite.Name) {
			continue
		}
		specLabels = slices.DeleteFunc(specLabels, func(label string) bool { return label == suiteLabel+suite.Name })
		id := strings.Join(specLabels.Values(labels.ID), " and ")
		if !idPattern.MatchString(id) || !strings.HasPrefix(id, suite.Name+".") {
			return nil, fmt.Errorf("the spec at %s needs one spec.ID such as \"%s.topic.name\", not %q", report.LeafNodeLocation, suite.Name, id)
		}
		specs = append(specs, Spec{
			ID: id, Suite: suite.Name, Guarantee: report.FullText(), Labels: specLabels, Location: report.LeafNodeLocation,
			Cost: cmp.Or(costs[id], defaultCost), KnownDefects: append(suite.listOwnDefects(id), defects.ListShared()...),
		})
	}
	for _, r := range suite.Reruns {
		derived, err := r.deriveSpecs(suite, costs, reports)
		if err != nil {
			return nil, err
		}
		specs = append(specs, derived...)
	}
	slices.SortFunc(specs, func(a, b Spec) int { return cmp.Compare(a.ID, b.ID) })
	return specs, suite.validate(specs)
}

func (suite Suite) listOwnDefects(id string) (known []defects.Known) {
	for _, spec := range []string{id, ""} {
		for _, defect := range suite.KnownDefects {
			if defect.Spec == spec {
				known = append(known, defect)
			}
		}
	}
	return known
}

func (suite Suite) validate(sortedSpecs []Spec) error {
	if len(sortedSpecs) == 0 {
		return errors.New("RegisterSpecs declares no spec")
	}
	for i, spec := range sortedSpecs[1:] {
		if spec.ID == sortedSpecs[i].ID {
			return fmt.Errorf("two specs have the id %s", spec.ID)
		}
	}
	for _, defect := range suite.KnownDefects {
		if err := defect.Validate(); err != nil {
			return err
		}
		if slices.Contains(reservedCodes, defect.Code) {
			return fmt.Errorf("known defect %q needs a Code of its own: %q would match unrelated failures", defect.ID, defect.Code)
		}
		if defect.Spec != "" && !slices.ContainsFunc(sortedSpecs, func(spec Spec) bool { return spec.ID == defect.Spec }) {
			return fmt.Errorf("known defect %q names the spec %s, which the suite does not have", defect.ID, defect.Spec)
		}
	}
	return nil
}

// ListKnownDefects returns the spec's known defects that affect the job's subject.
func (s Spec) ListKnownDefects(j job.Job) []defects.Known {
	if j.Store != nil && !j.Store.IsEtcd {
		return nil
	}
	release := j.Subject.Version
	release.Suffix = ""
	return slices.DeleteFunc(slices.Clone(s.KnownDefects), func(defect defects.Known) bool { return !defect.Affects(release.String()) })
}

// ListRoles returns the auxiliary binaries that each of the specs uses.
func ListRoles(specs []Spec) [][]job.Role {
	roles := make([][]job.Role, len(specs))
	for i, spec := range specs {
		roles[i] = spec.Labels.Roles()
	}
	return roles
}
