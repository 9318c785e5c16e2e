// Package migrate reproduces the legacy migration tool of Kubernetes' etcd image, which Kubernetes removed in 1.36.
// The tool ran before etcd. It read version.txt, and migrated the data to the target version through the releases
// that the image bundled.
package migrate

import (
	"errors"
	"fmt"
	"slices"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

// ErrRefused is wrapped by the error of a migration that was refused before it changed anything.
var ErrRefused = errors.New("the migration is refused")

// Action is what a Step does.
type Action string

// The actions. Each ends by writing the step's version to version.txt.
const (
	// Record only writes version.txt, because etcd upgrades its data by one minor when it starts.
	Record Action = "record"
	// PassThrough starts the step's version, waits until it acknowledges a write, and stops it.
	PassThrough Action = "pass through"
	// RollBack saves a snapshot with the current version, and restores it for the step's version.
	RollBack Action = "roll back to"
)

// Step is one step of a migration.
type Step struct {
	// Action is what the step does.
	Action Action
	// Version is the version that version.txt names after the step.
	Version binaries.Version
}

// String returns the action and the version, such as "record 3.6.3".
func (s Step) String() string { return fmt.Sprintf("%s %s", s.Action, s.Version) }

// planSteps returns the steps from current to target. bundled has one version of each available minor.
func planSteps(current, target VersionFile, bundled []binaries.Version) ([]Step, error) {
	refuse := func(reason string) ([]Step, error) {
		return nil, fmt.Errorf("%w: from %s to %s: %s", ErrRefused, current, target, reason)
	}
	from, to := current.Version, target.Version
	switch {
	case target.Storage != Etcd3 || to.Major != 3:
		return nil, fmt.Errorf("%w: the target %s is not etcd 3 with etcd3 storage", ErrRefused, target)
	case !slices.Contains(bundled, to):
		return nil, fmt.Errorf("%w: the target %s is not among the bundled versions %v", ErrRefused, to, bundled)
	case current == VersionFile{}:
		return []Step{{Record, to}}, nil
	case current.Storage != Etcd3 || from.Major != 3:
		return refuse("only etcd 3 with etcd3 storage can be migrated")
	case to.Minor < from.Minor-1:
		return refuse("a rollback goes down one minor at most")
	case to.Minor == from.Minor-1:
		if _, found := findMinor(bundled, from.Minor); !found {
			return refuse(fmt.Sprintf("no etcd %s is bundled to save the snapshot", from.MajorMinor()))
		}
		return []Step{{RollBack, to}}, nil
	}
	var steps []Step
	for minor := from.Minor + 1; minor < to.Minor; minor++ {
		version, found := findMinor(bundled, minor)
		if !found {
			return refuse(fmt.Sprintf("no etcd 3.%d is bundled to pass through", minor))
		}
		steps = append(steps, Step{PassThrough, version})
	}
	return append(steps, Step{Record, to}), nil
}

func findMinor(versions []binaries.Version, minor int) (binaries.Version, bool) {
	for _, version := range versions {
		if version.Major == 3 && version.Minor == minor {
			return version, true
		}
	}
	return binaries.Version{}, false
}
