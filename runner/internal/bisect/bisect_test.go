package bisect

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

func newVersion(minor, patch int) binaries.Version {
	return binaries.Version{Major: 3, Minor: minor, Patch: patch}
}

func TestListReleases(t *testing.T) {
	releases, err := ListReleases(newVersion(4, 44), newVersion(5, 1))
	require.NoError(t, err)
	require.Equal(t, []binaries.Version{newVersion(4, 44), newVersion(4, 45), newVersion(5, 0), newVersion(5, 1)}, releases)
	releases, err = ListReleases(newVersion(5, 150), newVersion(6, 0))
	require.NoError(t, err)
	require.Equal(t, []binaries.Version{newVersion(5, 150), newVersion(6, 0)}, releases, "a release after the pin is kept")
	_, err = ListReleases(newVersion(7, 0), newVersion(99, 0))
	require.ErrorContains(t, err, "no pin")
	_, err = ListReleases(newVersion(7, 0), newVersion(7, 999_999))
	require.ErrorContains(t, err, "patch numbers up to")
}

func TestTheSearchAgreesWithALinearScan(t *testing.T) {
	releases, err := ListReleases(newVersion(5, 3), newVersion(7, 5))
	require.NoError(t, err)
	random := rand.New(rand.NewPCG(1, 2))
	for trial := range 2000 {
		firstFixedPatch := map[int]int{5: 4 + random.IntN(60), 6: random.IntN(30), 7: random.IntN(6)}
		isFixed := func(v binaries.Version) bool { return v.Patch >= firstFixedPatch[v.Minor] }
		hasGaps, observed := trial%2 == 1, map[binaries.Version]Observation{}
		unchanged, changed := FindFirstChange(releases, func(v binaries.Version) Observation {
			require.NotContains(t, observed, v)
			switch {
			case hasGaps && random.IntN(3) == 0:
				observed[v] = Untestable
			case isFixed(v):
				observed[v] = Changed
			default:
				observed[v] = Unchanged
			}
			return observed[v]
		})
		require.True(t, !isFixed(releases[unchanged]) && isFixed(releases[changed]))
		for _, skipped := range releases[unchanged+1 : changed] {
			require.Equal(t, Untestable, observed[skipped])
		}
		if !hasGaps {
			require.Equal(t, slices.IndexFunc(releases, isFixed), changed)
			require.LessOrEqual(t, len(observed), 9)
		}
	}
}

func TestAnUntestableMinorIsTriedOnce(t *testing.T) {
	releases, err := ListReleases(newVersion(4, 45), newVersion(6, 1))
	require.NoError(t, err)
	callCount := 0
	_, changed := FindFirstChange(releases, func(v binaries.Version) Observation {
		callCount++
		return map[int]Observation{5: MinorUntestable, 6: Unchanged}[v.Minor]
	})
	require.Equal(t, newVersion(6, 1), releases[changed])
	require.Equal(t, 2, callCount)
}
