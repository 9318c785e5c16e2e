package upgradecheck

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

// defectsByCode names the defect that leaves each kind of damage. The damage outlasts an update to a fixed release, so
// these match whatever the versions are.
var defectsByCode = map[string]string{codeVoterAsLearner: "19557", codeFormerMember: "20967"}

// CompleteReport fills in u from the results of the specs, and names the listed defects that each failure matches.
func (p *Plan) CompleteReport(u *report.Upgrade, specs []report.Spec) {
	from := p.from().Version
	minimum := defects.FindMinimumSource(from.MajorMinor(), p.Stages[1].Binary.Version.MajorMinor())
	u.MinimumSource, u.MinimumSourceReason = minimum.Version, describeMinimum(minimum, from.String())
	u.Facts, u.Limits = p.listFacts(), p.listLimits()

	var actions []string
	for _, c := range p.listChecks() {
		index := slices.IndexFunc(specs, func(s report.Spec) bool { return s.ID == c.id })
		if index < 0 {
			continue
		}
		spec := &specs[index]
		if c.route != nil {
			u.Routes = append(u.Routes, p.completeRoute(*c.route, p.findDecidingSpec(*spec, specs)))
		}
		matches := p.matchDefects(*spec)
		for _, defect := range matches {
			named, remedy := p.describeDefect(defect)
			if stage := p.findAffectedStage(defect); stage >= 0 {
				spec.Defects = append(spec.Defects, defect.Assess(p.Stages[stage].Binary.Version.String()))
			} else {
				spec.Notes = append(spec.Notes, "an earlier release may have left this damage: "+named.String())
			}
			if !slices.Contains(u.Defects, named) {
				u.Defects, u.Actions = append(u.Defects, named), append(u.Actions, remedy)
			}
		}
		switch {
		case c.action != "":
			actions = append(actions, c.action)
		case spec.IsProblem() && len(matches) == 0:
			actions = append(actions, fmt.Sprintf("Find out why %s did not pass: %s", spec.ID, summarizeMessage(spec.Message)))
		}
	}
	if !minimum.IsMetBy(from.String()) {
		u.Actions = slices.Insert(u.Actions, 0, fmt.Sprintf("Patch %s first: update every member from %s to %s or later, and then check again.", from.MajorMinor(), from, minimum.Version))
	}
	u.Actions = append(append(u.Actions, actions...), "Save a snapshot immediately before the upgrade, and keep the old binaries.")
}

func describeMinimum(minimum defects.MinimumSource, from string) string {
	var sentences, fixes []string
	if minimum.Guide != "" {
		sentences = append(sentences, fmt.Sprintf("etcd's upgrade guide requires %s (%s).", minimum.GuideVersion, minimum.Guide))
	}
	for _, defect := range minimum.Defects {
		if defect.Affects(from) {
			fixes = append(fixes, fmt.Sprintf("%s (fixed in %s)", defect.ID, defect.FindFirstFix(from)))
		}
	}
	if len(fixes) > 0 {
		sentences = append(sentences, fmt.Sprintf("%s has these upgrade defects: %s.", from, strings.Join(fixes, ", ")))
	} else if minimum.Version != "" && minimum.IsMetBy(from) {
		sentences = append(sentences, from+" meets it.")
	}
	return strings.Join(sentences, " ")
}

func summarizeMessage(message string) string {
	line, _, _ := strings.Cut(strings.TrimSpace(message), "\n")
	return text.Truncate(line, 300)
}

// findDecidingSpec returns a history that fails in the same rolling upgrade as routeSpec passed, and otherwise routeSpec.
func (p *Plan) findDecidingSpec(routeSpec report.Spec, specs []report.Spec) report.Spec {
	for _, spec := range specs {
		if routeSpec.State != outcome.Passed || spec.Suite != historySuite || spec.State != outcome.Failed {
			continue
		}
		if steps := readSteps(p.getStepLogPath(spec.ID)); len(steps) > 0 && p.getHop(max(1, steps[len(steps)-1].Stage)).rollingID() == routeSpec.ID {
			spec.Message = spec.ID + ": " + spec.Message
			return spec
		}
	}
	return routeSpec
}

func (p *Plan) completeRoute(route report.Route, spec report.Spec) report.Route {
	route.Spec, route.Result, route.Reason = spec.ID, spec.State, summarizeMessage(spec.Message)
	switch {
	case spec.NotRun:
		route.Result, route.Reason = report.RouteNotRun, strings.TrimPrefix(route.Reason, "not run: ")
	case spec.State == outcome.Skipped:
		route.Result = report.RouteUnavailable
	}
	for _, record := range readSteps(p.getStepLogPath(spec.ID)) {
		route.Steps = append(route.Steps, record.Step)
	}
	return route
}

var memberName = regexp.MustCompile(`\bm\d\b`)

// matchDefects returns the listed defects that a failure matches: by its code, or by its message on affected releases.
func (p *Plan) matchDefects(spec report.Spec) (matches []defects.Defect) {
	if spec.State != outcome.Failed {
		return nil
	}
	// The patterns were written for specs in which the first member fails.
	message := memberName.ReplaceAllString(spec.Message, "m0")
	for _, defect := range defects.NewDatabase() {
		hasCode := func(f outcome.Finding) bool { return defectsByCode[f.Code] == defect.ID }
		hasMessage := func(row defects.Detected) bool { return row.Defect == defect.ID && row.Failure.MatchString(message) }
		if slices.ContainsFunc(spec.Findings, hasCode) ||
			defect.UpgradeTo != "" && p.findAffectedStage(defect) >= 0 && slices.ContainsFunc(defects.ListDetected(), hasMessage) {
			matches = append(matches, defect)
		}
	}
	return matches
}

func (p *Plan) findAffectedStage(defect defects.Defect) int {
	return slices.IndexFunc(p.Stages, func(s Stage) bool { return defect.Affects(s.Binary.Version.String()) })
}

func (p *Plan) describeDefect(defect defects.Defect) (named report.UpgradeDefect, remedy string) {
	stage := p.findAffectedStage(defect)
	version := p.Stages[max(stage, 0)].Binary.Version.String()
	named = report.UpgradeDefect{ID: defect.ID, Guarantee: defect.Describe(), Link: defect.Link, FixedIn: defect.FindFirstFix(version)}
	switch {
	case stage < 0:
		return named, fmt.Sprintf("Restart every member on %s, and then check a new copy of the data. It shows defect %s of releases before %s.", version, defect.ID, named.FixedIn)
	case stage == 0:
		return named, fmt.Sprintf("Do not upgrade from %s, which has defect %s. Every member must first run %s or later.", version, defect.ID, named.FixedIn)
	}
	return named, fmt.Sprintf("Do not upgrade to %s, which has defect %s. Choose %s or later.", version, defect.ID, named.FixedIn)
}
