package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2/types"

	"github.com/etcdconform/etcdconform/runner/internal/labels"
	"github.com/etcdconform/etcdconform/runner/internal/rerun"
	"github.com/etcdconform/etcdconform/runner/internal/schedule"
)

// Rerun stands for the client-side specs of a suite, run through a proxy.
type Rerun struct {
	// Source is the suite that declares the specs.
	Source Suite
	// Proxy is put in front of each spec's cluster.
	Proxy rerun.Proxy
}

// proxyCost is what a proxy is expected to add to a rerun that has no timing of its own.
var proxyCost = schedule.Cost{Seconds: 0.2, CPUSeconds: 0.15}

func (r Rerun) formatID(suite Suite, originalID string) string {
	return suite.Name + "." + r.Proxy.Name + "." + originalID
}

// RegisterSpec declares the spec that has these labels, and possibly others. It is for the process of that spec.
func (suite Suite) RegisterSpec(specLabels labels.Set) {
	id := specLabels.Values(labels.ID)[0]
	for _, r := range suite.Reruns {
		if specLabels.Has(labels.Proxy+r.Proxy.Name) && strings.HasPrefix(id, r.formatID(suite, r.Source.Name+".")) {
			rerun.RegisterSpec(r.Proxy, r.Source.RegisterSpecs, strings.TrimPrefix(id, r.formatID(suite, "")), id)
			return
		}
	}
	suite.RegisterSpecs()
}

// appendSources appends the sources of the suites' reruns that are not among the suites.
func appendSources(suites []Suite) []Suite {
	all := slices.Clone(suites)
	for _, suite := range suites {
		for _, r := range suite.Reruns {
			if !slices.ContainsFunc(all, func(other Suite) bool { return other.Name == r.Source.Name }) {
				all = append(all, r.Source)
			}
		}
	}
	return all
}

// deriveSpecs returns the specs that r adds to suite, whose Timings are costs.
func (r Rerun) deriveSpecs(suite Suite, costs map[string]schedule.Cost, reports types.SpecReports) (specs []Spec, err error) {
	if !suiteNamePattern.MatchString(r.Proxy.Name) || r.Proxy.Start == nil {
		return nil, fmt.Errorf("proxy %q needs Start and a Name of lower-case letters, digits and hyphens", r.Proxy.Name)
	}
	source := r.Source
	source.Reruns = nil
	originals, err := source.buildSpecs(reports)
	if err != nil {
		return nil, fmt.Errorf("suite %s: %w", source.Name, err)
	}
	for _, glob := range slices.Concat(r.Proxy.DefaultSpecs, r.Proxy.ExcludedSpecs) {
		if strings.HasPrefix(glob, source.Name+".") && !containsMatch(originals, glob) {
			return nil, fmt.Errorf("the pattern %q of proxy %s matches no spec", glob, r.Proxy.Name)
		}
	}
	for _, spec := range originals {
		if !spec.Labels.IsClientOnly() || slices.ContainsFunc(r.Proxy.ExcludedSpecs, spec.matchesGlob) {
			continue
		}
		id := r.formatID(suite, spec.ID)
		// A rerun needs a cluster of its own, so it loses the labels that admit it to a running store.
		spec.Labels = slices.DeleteFunc(spec.Labels, func(label string) bool {
			return slices.Contains([]string{labels.ID + spec.ID, labels.Smoke, labels.ClientSide, labels.Disposable}, label)
		})
		spec.Labels = append(spec.Labels, labels.ID+id, labels.Proxy+r.Proxy.Name)
		if !spec.Labels.Has(labels.Release) && !slices.ContainsFunc(r.Proxy.DefaultSpecs, spec.matchesGlob) {
			spec.Labels = append(spec.Labels, labels.Release)
		}
		spec.Cost = cmp.Or(costs[id], schedule.Cost{Seconds: spec.Cost.Seconds + proxyCost.Seconds, CPUSeconds: spec.Cost.CPUSeconds + proxyCost.CPUSeconds})
		spec.KnownDefects = append(suite.listOwnDefects(id), spec.KnownDefects...)
		spec.ID, spec.Suite, spec.Guarantee = id, suite.Name, strings.TrimSpace(r.Proxy.Text+" "+spec.Guarantee)
		specs = append(specs, spec)
	}
	return specs, nil
}
