package gate

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// Shard is one of Count parts of a selection, counted from 1. The zero value is the whole. It implements pflag.Value.
type Shard struct{ Index, Count int }

// Set reads "2/3".
func (s *Shard) Set(value string) error {
	index, count, _ := strings.Cut(value, "/")
	s.Index, _ = strconv.Atoi(index) // A malformed number is 0, which is refused below.
	s.Count, _ = strconv.Atoi(count)
	if s.Index < 1 || s.Index > s.Count || s.Count > report.MaxShards {
		return fmt.Errorf("write I/N with 1 <= I <= N <= %d, as in 2/3", report.MaxShards)
	}
	return nil
}

func (s *Shard) String() string {
	if s.Count == 0 {
		return ""
	}
	return fmt.Sprintf("%d/%d", s.Index, s.Count)
}

// Type names the value in --help.
func (*Shard) Type() string { return "I/N" }

// SelectSpecs returns the shard's specs, in their given order. Each spec, longest first, goes to the shard with the least
// work so far. That is counted in whole milliseconds, so that every machine computes the same division.
func (s *Shard) SelectSpecs(specs []catalog.Spec) ([]catalog.Spec, error) {
	if s.Count == 0 {
		return specs, nil
	}
	if s.Count > len(specs) {
		return nil, fmt.Errorf("--shard %s: the selection has only %d specs, so some shards would be empty", s, len(specs))
	}
	getMilliseconds := func(spec catalog.Spec) int64 { return max(1, int64(math.Round(spec.Cost.Seconds*1000))) }
	longestFirst := slices.SortedFunc(slices.Values(specs), func(a, b catalog.Spec) int {
		return cmp.Or(cmp.Compare(getMilliseconds(b), getMilliseconds(a)), cmp.Compare(a.ID, b.ID))
	})
	loads := make([]int64, s.Count)
	selected := map[string]bool{}
	for _, spec := range longestFirst {
		lightest := slices.Index(loads, slices.Min(loads))
		loads[lightest] += getMilliseconds(spec)
		selected[spec.ID] = lightest == s.Index-1
	}
	return slices.DeleteFunc(slices.Clone(specs), func(spec catalog.Spec) bool { return !selected[spec.ID] }), nil
}
