// Package report defines the schema of report.json, and reads that file. docs/reports.md describes the schema.
// Package verdict derives the verdict, and package render writes each format.
package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/framework/settings/inspect"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

// Schema is the version of report.json. It increases only when a field is removed or changes its meaning.
const Schema = 1

// Generator is the value of Report.Generator.
const Generator = "etcdconform"

// Report is the content of report.json. verdict.Finalize fills in the fields that follow from the others.
type Report struct {
	// Schema and Generator identify the format, and Harness is the version of the program that wrote it.
	Schema    int    `json:"schema"`
	Generator string `json:"generator" text:"identifier"`
	Harness   string `json:"harness"`
	// Verdict is the outcome of the whole run.
	Verdict Verdict `json:"verdict"`
	// Covers says in words what the verdict applies to.
	Covers string `json:"covers"`
	// Warnings are what a reader must know in addition to the verdict.
	Warnings []string `json:"warnings,omitempty"`
	// Counts summarizes Specs.
	Counts Counts `json:"counts"`

	// Profile is the value of --profile, and Partial is set if Selection or Shards excludes part of it.
	Profile   string    `json:"profile" text:"identifier"`
	Partial   bool      `json:"partial"`
	Selection Selection `json:"selection"`
	// Shards is nil if the run was not sharded.
	Shards *Shards `json:"shards,omitempty"`

	// Seed is the seed of the first run of each spec.
	Seed int64 `json:"seed"`
	// Subject is the etcd under test, and Others are the auxiliary binaries.
	Subject Subject             `json:"subject"`
	Others  map[job.Role]Binary `json:"others,omitempty"`
	// Config, Repeat, Strict and Waivers record the flags of the same names.
	Config  *Config  `json:"config,omitempty"`
	Repeat  int      `json:"repeat"`
	Strict  bool     `json:"strict"`
	Waivers []Waiver `json:"waivers,omitempty"`
	// FailFast records --fail-fast. Specs that it stopped or kept from starting are not in Specs.
	FailFast bool `json:"failFast,omitzero"`
	// DurationSeconds records --duration. Specs that did not begin within it are not in Specs.
	DurationSeconds float64 `json:"durationSeconds,omitzero"`
	// MemberEnv holds the values of --member-env.
	MemberEnv []string `json:"memberEnv,omitempty"`

	// Platform is GOOS/GOARCH.
	Platform string `json:"platform"`
	// Started and Seconds are the start time and the duration of the run.
	Started time.Time `json:"started"`
	Seconds float64   `json:"seconds"`
	// Interrupted is set if a signal ended the run.
	Interrupted bool `json:"interrupted"`

	// Upgrade is set only by check-upgrade.
	Upgrade *Upgrade `json:"upgrade,omitempty"`

	// Specs are sorted by id.
	Specs []Spec `json:"specs"`
}

// DescribeCoverage returns Covers, followed by the other versions that the upgrade specs ran.
func (r *Report) DescribeCoverage() string {
	var parts []string
	for _, role := range slices.Sorted(maps.Keys(r.Others)) {
		switch version := r.Others[role].Version; {
		case role == job.From || role == job.To:
			parts = append(parts, fmt.Sprintf("%s %s", role, version))
		case role == job.OtherPatch:
			parts = append(parts, "from and to "+version)
		case strings.HasPrefix(version, string(role)+".") && !slices.Contains([]string{r.Subject.Version, r.Others[job.From].Version, r.Others[job.To].Version}, version):
			parts = append(parts, "through "+version)
		}
	}
	if len(parts) == 0 || r.Upgrade != nil {
		return r.Covers
	}
	slices.Sort(parts)
	return r.Covers + "; upgrades " + strings.Join(parts, ", ")
}

// Binary identifies an executable independently of its location on this machine.
type Binary struct {
	// Version is the version that it reports, and SHA256 the hash of the file.
	Version string `json:"version"`
	SHA256  string `json:"sha256" text:"identifier"`
	// Origin says how it was obtained, and Source is the user's name for it.
	Origin string `json:"origin" text:"identifier"`
	Source string `json:"source,omitempty"`
}

func (b Binary) String() string {
	if b.Version == "" {
		return cmp.Or(b.Source, "an unknown etcd")
	}
	return fmt.Sprintf("etcd %s (%s)", b.Version, b.Origin)
}

// OriginEndpoints is the origin of a subject that was already running.
const OriginEndpoints = "endpoints"

// Subject is the etcd under test: a binary, or a running store.
type Subject struct {
	Binary
	// Endpoints and Disposable record the flags of the same names.
	Endpoints  []string `json:"endpoints,omitempty"`
	Disposable bool     `json:"disposable,omitzero"`
}

func (s Subject) String() string {
	if s.Origin == OriginEndpoints {
		return fmt.Sprintf("the store at %s (it reports version %s)", strings.Join(s.Endpoints, ","), cmp.Or(s.Version, "unknown"))
	}
	return s.Binary.String()
}

// Config is the user's configuration, with the status of each setting.
type Config struct {
	// File is the base name of the file, and SHA256 its hash.
	File   string `json:"file"`
	SHA256 string `json:"sha256" text:"identifier"`
	inspect.Inspection
}

// Selection is the choice of specs, before any sharding.
type Selection struct {
	// Suites, Specs, Skips and LabelFilter are the values of --suite, --spec, --skip and --label-filter.
	Suites      []string `json:"suites,omitempty"`
	Specs       []string `json:"specs,omitempty"`
	Skips       []string `json:"skips,omitempty"`
	LabelFilter string   `json:"labelFilter,omitempty"`
	// RerunOf is the value of --rerun-failed.
	RerunOf string `json:"rerunOf,omitempty"`
	// Count is the number of selected specs.
	Count int `json:"count"`
	// SHA256 is the hash of the selected ids, by which merge checks that shards divided the same work.
	SHA256 string `json:"sha256" text:"identifier"`
}

// Shards says which parts of a sharded selection a report contains.
type Shards struct {
	// Count is the total number of shards, and Held lists those in this report, from 1.
	Count int   `json:"count"`
	Held  []int `json:"held"`
	// Merged is set by merge, whose verdict applies to the whole selection.
	Merged bool `json:"merged,omitzero"`
}

// Waiver is an entry of the user's waiver file.
type Waiver struct {
	// Spec, Failure and Reason are copied from the file.
	Spec    string `json:"spec"`
	Failure string `json:"failure"`
	Reason  string `json:"reason"`
	// Status says whether the run used the waiver.
	Status WaiverStatus `json:"status"`
}

// WaiverStatus says whether a run used a waiver.
type WaiverStatus string

// The statuses of a waiver.
const (
	// WaiverUsed matched a failure.
	WaiverUsed WaiverStatus = "used"
	// WaiverStale names a spec that has a result, but matched no failure.
	WaiverStale WaiverStatus = "stale"
	// WaiverIdle names no spec that has a result.
	WaiverIdle WaiverStatus = "idle"
)

// Spec is the outcome of one spec. With --repeat, its Result is that of the run that decided, but for the times,
// which are means.
type Spec struct {
	// ID, Suite and Guarantee describe the spec.
	ID    string `json:"id" text:"identifier"`
	Suite string `json:"suite" text:"identifier"`
	outcome.Result
	Guarantee string `json:"guarantee"`
	// Defects are the listed defects whose symptoms the findings have. They never decide the state.
	Defects []defects.Assessment `json:"defects,omitempty"`
	// Seed is the seed of the run that Result comes from.
	Seed int64 `json:"seed"`
	// Runs counts the outcomes of a repeated spec.
	Runs *Counts `json:"runs,omitempty"`
	// Waivers are the indexes, from 1, in Report.Waivers of those that matched a failure of this spec.
	Waivers []int `json:"waivers,omitempty"`
	// Evidence is the artifact directory, relative to the report and separated by slashes.
	Evidence string `json:"evidence,omitempty" text:"identifier"`
	// Rerun is a shell command that runs the spec again.
	Rerun string `json:"rerun,omitempty"`
}

// HasResult reports whether a state says anything about the subject.
func HasResult(state outcome.State) bool {
	return state == outcome.Passed || state == outcome.Failed || state == outcome.Known
}

// IsProblem reports whether the spec is a failure or an error to show in detail. Specs that were not run are only counted.
func (s Spec) IsProblem() bool {
	return s.State == outcome.Failed || s.State == outcome.Error && !s.NotRun
}

// Locations returns the distinct source locations of the spec's findings, without those of mere consequences.
func (s Spec) Locations() (locations []string) {
	const maxLocations = 10
	for _, finding := range s.Findings {
		if finding.Location != "" && finding.Kind != outcome.KindConsequence && len(locations) < maxLocations &&
			!slices.Contains(locations, finding.Location) {
			locations = append(locations, finding.Location)
		}
	}
	return locations
}

// Suite is the specs of one suite.
type Suite struct {
	// Name is the name of the suite. Counts and Seconds are totals over Specs.
	Name    string
	Counts  Counts
	Seconds float64
	Specs   []Spec
}

// Suites groups the specs, in order of first appearance.
func (r *Report) Suites() []Suite {
	var suites []Suite
	indexByName := map[string]int{}
	for _, spec := range r.Specs {
		if _, seen := indexByName[spec.Suite]; !seen {
			indexByName[spec.Suite] = len(suites)
			suites = append(suites, Suite{Name: spec.Suite})
		}
		suite := &suites[indexByName[spec.Suite]]
		suite.Counts.Add(spec.State)
		suite.Seconds += spec.Seconds
		suite.Specs = append(suite.Specs, spec)
	}
	return suites
}

// Problems lists the specs to show in detail, failures before errors.
func (r *Report) Problems() []Spec {
	var problems []Spec
	for _, spec := range append(r.ListSpecs(outcome.Failed), r.ListSpecs(outcome.Error)...) {
		if spec.IsProblem() {
			problems = append(problems, spec)
		}
	}
	return problems
}

// ListSpecs lists the specs in one state.
func (r *Report) ListSpecs(state outcome.State) []Spec {
	var specs []Spec
	for _, spec := range r.Specs {
		if spec.State == state {
			specs = append(specs, spec)
		}
	}
	return specs
}
