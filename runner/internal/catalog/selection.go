package catalog

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/onsi/ginkgo/v2/types"

	"github.com/etcdconform/etcdconform/runner/internal/labels"
)

// The profiles. Each contains the one before.
const (
	ProfileSmoke       = "smoke"
	ProfileConformance = "conformance"
	ProfileRelease     = "release"
)

// ListProfiles returns the profiles, smallest first.
func ListProfiles() []string { return []string{ProfileSmoke, ProfileConformance, ProfileRelease} }

// ErrEmptySelection is the error of a valid selection that no spec matches.
var ErrEmptySelection = errors.New("the selection matches no spec")

// Selection narrows a list of specs. A spec must match each field that is set.
type Selection struct {
	// Profile is required.
	Profile string
	// Suites are suite names.
	Suites []string
	// Globs are patterns for ids, in the syntax of path.Match.
	Globs []string
	// IDs are the ids of specs. Unlike Globs, each must exist but need not match the other fields.
	IDs []string
	// SkipGlobs are patterns for the ids to leave out.
	SkipGlobs []string
	// LabelFilter is an expression in Ginkgo's syntax.
	LabelFilter string
}

// LoadSpecs is Load followed by Filter. It saves the time of loading the suites that the selection cannot match.
func (s Selection) LoadSpecs(suites []Suite) ([]Spec, error) {
	candidates := slices.DeleteFunc(slices.Clone(suites), func(suite Suite) bool { return !s.canMatchSuite(suite.Name) })
	specs, err := Load(candidates)
	if err == nil {
		specs, err = s.Filter(specs)
	}
	// A skip or a label may name a spec of another suite, and an error message lists what all suites have.
	if err != nil && len(candidates) < len(suites) {
		if specs, err = Load(suites); err == nil {
			return s.Filter(specs)
		}
	}
	return specs, err
}

func (s Selection) canMatchSuite(name string) bool {
	canMatch := func(glob string) bool {
		first, _, _ := strings.Cut(glob, ".")
		return first == name || !suiteNamePattern.MatchString(first)
	}
	return (len(s.Suites) == 0 || slices.Contains(s.Suites, name)) && (len(s.Globs) == 0 || slices.ContainsFunc(s.Globs, canMatch))
}

// Filter returns the specs that the selection matches. A suite, glob or label that matches nothing is an error,
// so that a typing mistake cannot change a gate unnoticed.
func (s Selection) Filter(all []Spec) ([]Spec, error) {
	if err := s.validate(all); err != nil {
		return nil, err
	}
	matchesLabels, err := types.ParseLabelFilter(s.LabelFilter)
	if err != nil {
		return nil, fmt.Errorf("label filter %q is not one of Ginkgo's, such as 'smoke && !disposable'", s.LabelFilter)
	}
	specs := slices.DeleteFunc(slices.Clone(all), func(spec Spec) bool {
		return !spec.isInProfile(s.Profile) || !matchesLabels(spec.Labels) ||
			len(s.Suites) > 0 && !slices.Contains(s.Suites, spec.Suite) ||
			len(s.IDs) > 0 && !slices.Contains(s.IDs, spec.ID) ||
			len(s.Globs) > 0 && !slices.ContainsFunc(s.Globs, spec.matchesGlob) ||
			slices.ContainsFunc(s.SkipGlobs, spec.matchesGlob)
	})
	for _, glob := range s.Globs {
		if !containsMatch(specs, glob) {
			if profile, exists := s.findOtherProfile(all, glob); exists {
				return nil, fmt.Errorf("%q matches no spec of the %s profile, but does in the %s profile: add --profile %[3]s", glob, s.Profile, profile)
			}
			return nil, fmt.Errorf("no spec of the selection matches %q in the %s profile", glob, s.Profile)
		}
	}
	for _, suite := range s.Suites {
		if !containsMatch(specs, suite+".*") {
			if profile, exists := s.findOtherProfile(all, suite+".*"); exists {
				return nil, fmt.Errorf("the selection matches no spec of the %s suite in the %s profile: add --profile %s", suite, s.Profile, profile)
			}
			return nil, fmt.Errorf("the selection matches no spec of the %s suite in the %s profile", suite, s.Profile)
		}
	}
	if len(specs) == 0 {
		return nil, ErrEmptySelection
	}
	return specs, nil
}

func (s Selection) validate(all []Spec) error {
	if !slices.Contains(ListProfiles(), s.Profile) {
		return fmt.Errorf("unknown profile %q: the profiles are %s", s.Profile, strings.Join(ListProfiles(), ", "))
	}
	var suiteNames, labelNames []string
	for _, spec := range all {
		suiteNames, labelNames = append(suiteNames, spec.Suite), append(labelNames, spec.Labels...)
	}
	for _, suite := range s.Suites {
		if !slices.Contains(suiteNames, suite) {
			return fmt.Errorf("unknown suite %q: the suites are %s", suite, strings.Join(slices.Compact(suiteNames), ", "))
		}
	}
	for _, glob := range slices.Concat(s.Globs, s.SkipGlobs) {
		if _, err := path.Match(glob, ""); err != nil {
			return fmt.Errorf("spec pattern %q: %w", glob, err)
		}
	}
	for _, id := range s.IDs {
		if !containsMatch(all, id) {
			return fmt.Errorf("this program has no spec %s", id)
		}
	}
	for _, glob := range s.SkipGlobs {
		if !containsMatch(all, glob) {
			return fmt.Errorf("--skip %q matches no spec", glob)
		}
	}
	// Regular expressions and set operations have a syntax of their own, and are left to Ginkgo.
	if !strings.ContainsAny(s.LabelFilter, "/{") {
		for term := range strings.FieldsFuncSeq(s.LabelFilter, func(r rune) bool { return strings.ContainsRune("&|!,()", r) }) {
			term = strings.TrimSpace(term)
			equalsTerm := func(label string) bool { return strings.EqualFold(label, term) }
			if term != "" && !strings.Contains(term, " ") && !slices.ContainsFunc(labelNames, equalsTerm) {
				return fmt.Errorf("the label filter's %q matches no spec: list --json shows the labels", term)
			}
		}
	}
	return nil
}

// findOtherProfile returns the smallest profile with a spec that matches glob, if the selection's profile has none.
func (s Selection) findOtherProfile(all []Spec, glob string) (profile string, exists bool) {
	profiles := ListProfiles()
	index := slices.IndexFunc(profiles, func(profile string) bool {
		return slices.ContainsFunc(all, func(spec Spec) bool { return spec.isInProfile(profile) && spec.matchesGlob(glob) })
	})
	if index <= slices.Index(profiles, s.Profile) {
		return "", false
	}
	return profiles[index], true
}

func containsMatch(specs []Spec, glob string) bool {
	return slices.ContainsFunc(specs, func(spec Spec) bool { return spec.matchesGlob(glob) })
}

func (s Spec) isInProfile(profile string) bool {
	switch profile {
	case ProfileSmoke:
		return s.Labels.Has(labels.Smoke)
	case ProfileConformance:
		return !s.Labels.Has(labels.Release)
	default:
		return true
	}
}

func (s Spec) matchesGlob(glob string) bool {
	matched, _ := path.Match(glob, s.ID) // Selection.validate reports a malformed pattern.
	return matched
}
