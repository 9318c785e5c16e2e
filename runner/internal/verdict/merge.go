package verdict

import (
	"fmt"
	"maps"
	"slices"

	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// Shard is a report to be merged.
type Shard struct {
	// Path is the report.json or its directory.
	Path string
	*report.Report
}

// getShards treats a run that was not sharded as shard 1 of 1.
func getShards(r *report.Report) report.Shards {
	if r.Shards == nil {
		return report.Shards{Count: 1, Held: []int{1}}
	}
	return *r.Shards
}

// A runProperty has the same value in all shards of a run that have it.
type runProperty struct{ name, value string }

func listRunProperties(r *report.Report) []runProperty {
	var config report.Config
	if r.Config != nil {
		config = *r.Config
	}
	var waivers []string
	for _, w := range r.Waivers {
		waivers = append(waivers, w.Spec, w.Failure)
	}
	formatBinary := func(b report.Binary) string { return fmt.Sprintf("%s with SHA-256 %s", b.Version, b.SHA256) }
	properties := []runProperty{
		{"profiles", r.Profile},
		{"values of --skip", fmt.Sprintf("%q", slices.Compact(slices.Sorted(slices.Values(r.Selection.Skips))))},
		{"selections", fmt.Sprintf("%d specs with digest %s", r.Selection.Count, r.Selection.SHA256)},
		{"shard counts", fmt.Sprint(getShards(r).Count)},
		{"versions of etcdconform", r.Harness},
		{"configurations", fmt.Sprintf("SHA-256 %q", config.SHA256)},
		{"options", fmt.Sprintf("--strict=%t --repeat=%d --disposable=%t", r.Strict, r.Repeat, r.Subject.Disposable)},
		{"values of --duration", fmt.Sprintf("%gs", r.DurationSeconds)},
		{"values of --member-env", fmt.Sprintf("%q", r.MemberEnv)},
		{"waivers", fmt.Sprintf("%q", waivers)},
	}
	for _, role := range slices.Sorted(maps.Keys(r.Others)) {
		properties = append(properties, runProperty{fmt.Sprintf("binaries in the role %q", role), formatBinary(r.Others[role])})
	}
	subject := formatBinary(r.Subject.Binary)
	if r.Subject.Origin == report.OriginEndpoints {
		subject = r.Subject.String()
	}
	return slices.Insert(properties, 0, runProperty{"subjects", subject})
}

// CheckMergeable returns an error unless the reports are distinct shards of one run.
func CheckMergeable(shards []Shard) error {
	type occurrence struct{ shard, value string }
	first := map[string]occurrence{}
	pathByItem := map[string]string{}
	var specs []report.Spec
	for _, shard := range shards {
		for _, t := range listRunProperties(shard.Report) {
			seen, ok := first[t.name]
			if ok && seen.value != t.value {
				return fmt.Errorf("the shards have different %s: %s in %s, and %s in %s", t.name, seen.value, seen.shard, t.value, shard.Path)
			}
			first[t.name] = occurrence{shard.Path, t.value}
		}
		var held []string
		for _, index := range getShards(shard.Report).Held {
			held = append(held, fmt.Sprintf("shard %d/%d", index, getShards(shard.Report).Count))
		}
		for _, spec := range shard.Specs {
			if !IsConfigSpec(spec) {
				held = append(held, "spec "+spec.ID)
			}
		}
		for _, item := range held {
			if other, isDuplicate := pathByItem[item]; isDuplicate {
				return fmt.Errorf("duplicate %s: it is in both %s and %s", item, other, shard.Path)
			}
			pathByItem[item] = shard.Path
		}
		specs = append(specs, shard.Specs...)
	}
	return report.CheckSize(specs, shards[0].Waivers)
}

// Merge returns the finalized report of shards that CheckMergeable accepts. Its seed is that of the lowest shard, and
// each spec keeps its own.
func Merge(shards []Shard) *report.Report {
	lowest := slices.MinFunc(shards, func(a, b Shard) int {
		return slices.Min(getShards(a.Report).Held) - slices.Min(getShards(b.Report).Held)
	})
	merged := *lowest.Report
	merged.Shards = &report.Shards{Count: getShards(lowest.Report).Count, Merged: true}
	merged.Others = map[job.Role]report.Binary{}
	merged.Waivers = slices.Clone(merged.Waivers)
	merged.Specs = nil
	for _, shard := range shards {
		merged.Shards.Held = append(merged.Shards.Held, getShards(shard.Report).Held...)
		merged.Specs = append(merged.Specs, shard.Specs...)
		maps.Copy(merged.Others, shard.Others)
		merged.Interrupted = merged.Interrupted || shard.Interrupted
		merged.FailFast = merged.FailFast || shard.FailFast
		merged.Seconds = max(merged.Seconds, shard.Seconds)
		if shard.Started.Before(merged.Started) {
			merged.Started = shard.Started
		}
	}
	slices.Sort(merged.Shards.Held)
	if i := slices.IndexFunc(merged.Specs, IsConfigSpec); i >= 0 { // Every shard has it, and the merged report needs it once.
		failure := merged.Specs[i]
		merged.Specs = append(slices.DeleteFunc(merged.Specs, IsConfigSpec), failure)
	}
	Finalize(&merged)
	return &merged
}
