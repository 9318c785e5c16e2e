package durability

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/etcdconform/etcdconform/runner/spec"
)

// listAllowedIndexes takes the start and acknowledged positions of each request.
func listAllowedIndexes(requests [][2]int, position int) (indexes []int64) {
	checkpoints := []checkpoint{{}}
	for i, request := range requests {
		checkpoints = append(checkpoints, checkpoint{startPosition: request[0], acknowledgedPosition: request[1], contents: spec.Contents{Revision: int64(i + 1)}})
	}
	for _, c := range listAllowedCheckpoints(checkpoints, position) {
		indexes = append(indexes, c.contents.Revision)
	}
	return indexes
}

func TestAllowedCheckpoints(t *testing.T) {
	// The third request is acknowledged without any file operation.
	requests := [][2]int{{1, 3}, {4, 6}, {7, 7}}
	for position, expected := range [][]int64{{0}, {0}, {0, 1}, {1}, {1}, {1, 2}, {2}, {3}, {3}} {
		require.Equal(t, expected, listAllowedIndexes(requests, position), "position %d", position)
	}
}

func TestNoAllowedCheckpointPrecedesAnAcknowledgedOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var requests [][2]int
		end := 0
		for range rapid.IntRange(0, 8).Draw(t, "count") {
			start := end + rapid.IntRange(0, 3).Draw(t, "gap")
			end = start + rapid.IntRange(0, 3).Draw(t, "length")
			requests = append(requests, [2]int{start, end})
		}
		position := rapid.IntRange(0, end+1).Draw(t, "position")
		allowed := listAllowedIndexes(requests, position)
		require.Contains(t, []int{1, 2}, len(allowed))
		for i, request := range requests {
			require.Equal(t, request[1] <= position, allowed[0] > int64(i), "request %d", i)
		}
	})
}
