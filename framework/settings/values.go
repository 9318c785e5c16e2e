// Package settings translates etcd's server settings into the names that each minor uses.
package settings

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/binaries"
)

// Values maps flag names, without leading dashes, to their values. Old and new spellings may be mixed:
// "experimental-initial-corrupt-check": "true" and "feature-gates": "InitialCorruptCheck=true" are one setting.
type Values map[string]string

const (
	featureGates       = "feature-gates"
	experimentalPrefix = "experimental-"
)

// graduatedFlags lists the flags that lost their "experimental-" prefix in 3.6.
var graduatedFlags = []string{
	"bootstrap-defrag-threshold-megabytes", "compact-hash-check-time", "compaction-batch-limit",
	"compaction-sleep-interval", "corrupt-check-time", "downgrade-check-time", "enable-distributed-tracing",
	"distributed-tracing-address", "distributed-tracing-instance-id", "distributed-tracing-sampling-rate",
	"distributed-tracing-service-name", "memory-mlock", "peer-skip-client-san-verification",
	"snapshot-catchup-entries", "warning-apply-duration", "warning-unary-request-duration",
	"watch-progress-notify-interval",
}

// gateFlags maps each feature gate to the flag that it replaced in 3.6.
var gateFlags = map[string]string{
	"InitialCorruptCheck":          "experimental-initial-corrupt-check",
	"CompactHashCheck":             "experimental-compact-hash-check-enabled",
	"StopGRPCServiceOnDefrag":      "experimental-stop-grpc-service-on-defrag",
	"LeaseCheckpoint":              "experimental-enable-lease-checkpoint",
	"LeaseCheckpointPersist":       "experimental-enable-lease-checkpoint-persist",
	"TxnModeWriteWithSharedBuffer": "experimental-txn-mode-write-with-shared-buffer",
}

// setting is one flag or one feature gate, as it was written.
type setting struct {
	name, value string
	gate        bool
}

func (s setting) toModernName() setting {
	for gate, flag := range gateFlags {
		if flag == s.name {
			return setting{name: gate, value: s.value, gate: true}
		}
	}
	if bare := strings.TrimPrefix(s.name, experimentalPrefix); slices.Contains(graduatedFlags, bare) {
		s.name = bare
	}
	return s
}

func (s setting) toLegacyName() setting {
	if flag, replaced := gateFlags[s.name]; s.gate && replaced {
		return setting{name: flag, value: s.value}
	}
	if slices.Contains(graduatedFlags, s.name) {
		s.name = experimentalPrefix + s.name
	}
	return s
}

func (v Values) splitSettings() []setting {
	var all []setting
	for _, name := range slices.Sorted(maps.Keys(v)) {
		if name != featureGates {
			all = append(all, setting{name: name, value: v[name]})
			continue
		}
		for pair := range strings.SplitSeq(v[name], ",") {
			if gate, value, _ := strings.Cut(strings.TrimSpace(pair), "="); gate != "" {
				all = append(all, setting{name: gate, value: value, gate: true})
			}
		}
	}
	return all
}

func joinSettings(all []setting) Values {
	joined := Values{}
	for _, s := range all {
		if s.gate {
			joined[featureGates] = strings.TrimPrefix(joined[featureGates]+","+s.name+"="+s.value, ",")
		} else {
			joined[s.name] = s.value
		}
	}
	return joined
}

// TranslateForVersion translates v into the names that version accepts. 3.6 accepts both old and new names, so v is unchanged for it.
// A minor newer than the known ones is treated as the newest known.
func (v Values) TranslateForVersion(version binaries.Version) Values {
	all := v.splitSettings()
	for i, s := range all {
		switch {
		case version.Has(fixtures.GraduatedFlagsOnly):
			all[i] = s.toModernName()
		case !version.Has(fixtures.FeatureGates):
			all[i] = s.toLegacyName()
		}
	}
	return joinSettings(all)
}

// MergeOverrides returns v with the settings of overrides applied, matching old and new names of one setting. It also returns
// the names of the settings of v whose value changed.
func (v Values) MergeOverrides(overrides Values) (merged Values, overridden []string) {
	overriding := overrides.splitSettings()
	var kept []setting
	for _, base := range v.splitSettings() {
		i := slices.IndexFunc(overriding, func(s setting) bool { return s.toModernName().name == base.toModernName().name })
		switch {
		case i < 0:
			kept = append(kept, base)
		case overriding[i].value != base.value:
			overridden = append(overridden, base.name)
		}
	}
	return joinSettings(append(kept, overriding...)), overridden
}

// Flags renders v as command-line arguments, in name order.
func (v Values) Flags() []string {
	flags := make([]string, 0, len(v))
	for _, name := range slices.Sorted(maps.Keys(v)) {
		flags = append(flags, "--"+name+"="+v[name])
	}
	return flags
}

// FormatVariableName returns the name of the environment variable for a flag.
func FormatVariableName(flag string) string {
	return "ETCD_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// GetInt returns a numeric setting, or fallback if it is absent or not a number.
func (v Values) GetInt(name string, fallback int) int {
	if n, err := strconv.Atoi(v[name]); err == nil {
		return n
	}
	return fallback
}
