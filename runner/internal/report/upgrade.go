package report

import (
	"fmt"

	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

// Upgrade is the result of check-upgrade. docs/check-upgrade.md describes it.
type Upgrade struct {
	// Covers says in words what was checked.
	Covers string `json:"covers"`
	// From and To are the two ends of the upgrade, and Via the releases of the minors between them.
	From Binary   `json:"from"`
	To   Binary   `json:"to"`
	Via  []Binary `json:"via,omitempty"`
	// MinimumSource is the oldest patch release of From's minor from which to upgrade, and MinimumSourceReason says
	// why. Both are empty if there is no minimum.
	MinimumSource       string `json:"minimumSource,omitempty"`
	MinimumSourceReason string `json:"minimumSourceReason,omitempty"`
	// Data is "generated", "directories" or "snapshot".
	Data UpgradeData `json:"data"`
	// Facts describe the data and the configuration, one sentence each.
	Facts []string `json:"facts,omitempty"`
	// Actions lists what to do before the upgrade, in order.
	Actions []string `json:"actions"`
	// Defects lists the defects of etcd that the failures match.
	Defects []UpgradeDefect `json:"defects,omitempty"`
	// Routes lists, for each minor in turn, the rolling upgrade and the rollbacks.
	Routes []Route `json:"routes"`
	// Limits says what the check could not show.
	Limits []string `json:"limits,omitempty"`
}

// UpgradeData is the kind of data on which an upgrade was checked.
type UpgradeData string

// The kinds of data, as the report spells them.
const (
	DataGenerated   UpgradeData = "generated"
	DataDirectories UpgradeData = "directories"
	DataSnapshot    UpgradeData = "snapshot"
)

// UpgradeDefect is a listed defect of etcd that a failure matches.
type UpgradeDefect struct {
	// ID, Guarantee and Link are as in the defect database.
	ID        string `json:"id"`
	Guarantee string `json:"guarantee"`
	Link      string `json:"link"`
	// FixedIn is the first fixed release of the affected minor.
	FixedIn string `json:"fixedIn"`
}

// Route is one way from one release to another.
type Route struct {
	// Name is "rolling upgrade", "rollback by binaries", "rollback by downgrade API" or "rollback by snapshot restore".
	Name string `json:"name"`
	// From and To are versions.
	From string `json:"from"`
	To   string `json:"to"`
	// Spec is the id of the spec that checked the route.
	Spec string `json:"spec" text:"identifier"`
	// Result is the state of that spec, or RouteUnavailable or RouteNotRun.
	Result outcome.State `json:"result"`
	// Reason is the start of the spec's message, if it did not pass.
	Reason string `json:"reason,omitempty"`
	// PointOfNoReturn says when the route can no longer be taken or undone. It is empty if the route is unavailable.
	PointOfNoReturn string `json:"pointOfNoReturn,omitempty"`
	// Steps lists the steps that began, in order.
	Steps []Step `json:"steps,omitempty"`
}

// The results of a route whose spec did not run.
const (
	// RouteUnavailable means that these releases, or a cluster of this size, have no such route.
	RouteUnavailable outcome.State = "unavailable"
	// RouteNotRun means that an earlier failure or an interruption kept the route from being checked.
	RouteNotRun outcome.State = "not-run"
)

// Step is one step of a route.
type Step struct {
	// Name says what was done.
	Name string `json:"name"`
	// Seconds is how long it took on this machine.
	Seconds float64 `json:"seconds"`
	// IsPreparation is set if the step only brought the copy to where the route begins.
	IsPreparation bool `json:"preparation,omitzero"`
	// IsUnfinished is set for the step at which the route ended. Its Seconds is 0.
	IsUnfinished bool `json:"unfinished,omitzero"`
}

// FormatTime returns the duration, as in "1.3 s", or says that the step did not finish.
func (s Step) FormatTime() string {
	if s.IsUnfinished {
		return "did not finish"
	}
	return fmt.Sprintf("%.1f s", s.Seconds)
}

// ListOwnSteps returns the steps without the preparation, unless that is where the route ended.
func (r Route) ListOwnSteps() (steps []Step) {
	for _, step := range r.Steps {
		if !step.IsPreparation || step.IsUnfinished && r.Result != RouteNotRun {
			steps = append(steps, step)
		}
	}
	return steps
}

// Seconds is the total time of ListOwnSteps.
func (r Route) Seconds() (total float64) {
	for _, step := range r.ListOwnSteps() {
		total += step.Seconds
	}
	return total
}

// String describes the defect in one sentence.
func (d UpgradeDefect) String() string {
	return fmt.Sprintf("etcd defect %s, fixed in %s, breaks the guarantee %q: %s", d.ID, d.FixedIn, d.Guarantee, d.Link)
}

// FormatPath returns the versions in order, as in "3.5.37 → 3.6.18 → 3.7.5".
func (u *Upgrade) FormatPath() string {
	path := u.From.Version
	for _, via := range u.Via {
		path += " → " + via.Version
	}
	return path + " → " + u.To.Version
}
