// Package bisect finds the first release of etcd at which a result changes.
package bisect

import (
	"fmt"
	"slices"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/binaries"
)

const (
	// lastReleaseOf34 ends the one minor that has releases to search but no pin.
	lastReleaseOf34 = "3.4.45"
	maxPatch        = 200
)

// ListReleases returns the releases from oldest to newest, both included, in the order of their versions. Each minor
// before that of newest ends at its pinned patch.
func ListReleases(oldest, newest binaries.Version) (releases []binaries.Version, err error) {
	if oldest.Major != newest.Major || max(oldest.Patch, newest.Patch) > maxPatch {
		return nil, fmt.Errorf("%s and %s must have the same major version, and patch numbers up to %d", oldest, newest, maxPatch)
	}
	for release := oldest; release.Minor <= newest.Minor; release.Minor, release.Patch = release.Minor+1, 0 {
		last := newest
		if release.Minor < newest.Minor {
			if last, err = findLastRelease(release.MajorMinor()); err != nil {
				return nil, err
			}
		}
		for lastPatch := max(release.Patch, last.Patch); release.Patch <= lastPatch; release.Patch++ {
			releases = append(releases, release)
		}
	}
	return releases, nil
}

func findLastRelease(minor string) (binaries.Version, error) {
	if pin, isPinned := fixtures.FindPin(minor); isPinned {
		return binaries.ParseVersion(pin.Newest)
	}
	if minor == "3.4" {
		return binaries.ParseVersion(lastReleaseOf34)
	}
	return binaries.Version{}, fmt.Errorf("the last release of etcd %s is not known, because that minor has no pin: bisect one minor at a time", minor)
}

// Observation is how a release's result relates to that of the oldest release.
type Observation int

// The observations.
const (
	Unchanged Observation = iota
	Changed
	// Untestable means that the release gave no result.
	Untestable
	// MinorUntestable means that no release of its minor can give a result.
	MinorUntestable
)

// FindFirstChange searches releases, of which the last must be Changed. It returns the indexes of the last release that
// is Unchanged and of the first that is Changed. Any releases between them are untestable.
//
// A fix is backported, so it can be in the last release of one minor and missing from the first of the next. The search
// therefore tests the ends of each minor in order, and assumes only that the result changes once within a minor.
func FindFirstChange(releases []binaries.Version, observe func(binaries.Version) Observation) (unchanged, changed int) {
	changed = len(releases) - 1
	var candidates []int
	for index := 1; index < changed; index++ {
		candidates = append(candidates, index)
	}
	for len(candidates) > 0 {
		position := len(candidates) / 2
		if minor := releases[unchanged].Minor; minor != releases[changed].Minor {
			// This is the last candidate in the minor of unchanged or, if it has none, the first in a later minor.
			inMinorCount, _ := slices.BinarySearchFunc(candidates, minor+1, func(index, minor int) int { return releases[index].Minor - minor })
			position = max(0, inMinorCount-1)
		}
		switch index := candidates[position]; observe(releases[index]) {
		case Unchanged:
			unchanged, candidates = index, candidates[position+1:]
		case Changed:
			changed, candidates = index, candidates[:position]
		case Untestable:
			candidates = slices.Delete(candidates, position, position+1)
		case MinorUntestable:
			candidates = slices.DeleteFunc(candidates, func(other int) bool { return releases[other].Minor == releases[index].Minor })
		}
	}
	return unchanged, changed
}
