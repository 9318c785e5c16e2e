// Package upgradecheck is the engine of check-upgrade. The main process builds a Plan and copies the user's data once.
// The process of each spec reads the plan, and checks one route or history on a cluster of its own.
package upgradecheck

import (
	"encoding/json"
	"os"
	"path/filepath"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/internal/datacopy"
	"github.com/etcdconform/etcdconform/runner/internal/job"
)

// Plan is one upgrade to check. At most one of Members and Snapshot is set. Without either, the data is generated.
type Plan struct {
	// Directory is a private directory. It holds the plan, the first copy of the user's data and the specs' step logs.
	Directory string
	// Stages lists the releases in the order of the upgrade. There are at least two.
	Stages []Stage
	// Shape is the layout of the listeners in the user's configuration.
	Shape settings.Shape
	// Members lists the members of the cluster that --data belongs to.
	Members []MemberCopy
	// Snapshot is the copy of --snapshot.
	Snapshot *SnapshotCopy
	// MemberBytes is the size of the largest member's copy.
	MemberBytes int64
	// MaxClusters is the number of clusters that may run at once. The default, 0, is no limit.
	MaxClusters int
}

// Stage is one release of an upgrade, with its configuration.
type Stage struct {
	// Binary is the etcd server.
	Binary binaries.Binary
	// Etcdutl is the release's etcdutl. The last stage has none.
	Etcdutl job.AuxiliaryBinary
	// ConfigFile is the base name of the stage's configuration. It is empty if there is none.
	ConfigFile string
	// Settings holds the settings of that file that this release accepts, as the file spells them.
	Settings settings.Values
	// ConfigProblems describes each setting that this release refuses or ignores, or that loses data.
	ConfigProblems []string
	// UnseenSettings names the sources of settings outside the file.
	UnseenSettings []string
}

// MemberCopy is a member of the user's cluster.
type MemberCopy struct {
	// Member is its record in the most recent of the given raft logs.
	Member datacopy.Member
	// Original is the value of --data for this member. If it is empty, Path and State are those of another member.
	Original string
	// Path is the first copy of the directory, and State describes it.
	Path  string
	State datacopy.State
}

// SnapshotCopy is the user's snapshot.
type SnapshotCopy struct {
	// Original is the value of --snapshot, and Path its copy.
	Original, Path string
	// Database describes the snapshot.
	Database datacopy.Database
}

const planFile = "plan.json"

// ReadPlan reads the plan that NewRunner wrote to a directory.
func ReadPlan(directory string) (*Plan, error) {
	content, err := os.ReadFile(filepath.Join(directory, planFile))
	if err != nil {
		return nil, err
	}
	var plan Plan
	return &plan, json.Unmarshal(content, &plan)
}

func (p *Plan) writeFile() error {
	content, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(p.Directory, planFile), content, 0o600)
}

func (p *Plan) from() binaries.Binary { return p.Stages[0].Binary }
func (p *Plan) to() binaries.Binary   { return p.Stages[len(p.Stages)-1].Binary }

// HasUserData reports whether the check runs on a copy of the user's data.
func (p *Plan) HasUserData() bool { return p.Members != nil || p.Snapshot != nil }

// introduces reports whether the upgrade leads from a minor without the feature to one with it.
func (p *Plan) introduces(feature fixtures.Feature) bool {
	return !p.from().Version.Has(feature) && p.to().Version.Has(feature)
}

// countMembers returns the size of each cluster that checks a route. A snapshot is restored to at most three members.
func (p *Plan) countMembers() int {
	const defaultMemberCount = 3
	switch {
	case p.Members != nil:
		return len(p.Members)
	case p.Snapshot != nil && len(p.Snapshot.Database.Members) > 0:
		return min(len(p.Snapshot.Database.Members), defaultMemberCount)
	}
	return defaultMemberCount
}

// findLargestDatabase returns the size of the largest database in the user's data, and 0 without such data.
func (p *Plan) findLargestDatabase() (size int64) {
	if p.Snapshot != nil {
		return p.Snapshot.Database.Bytes
	}
	for _, member := range p.Members {
		size = max(size, member.State.DatabaseBytes)
	}
	return size
}

// quota returns the stage's limit on the database size. It is negative if there is none.
func (s Stage) quota() int64 {
	if quota := s.Settings.GetInt("quota-backend-bytes", 0); quota != 0 {
		return int64(quota)
	}
	return 2 << 30
}
