package inspect

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
	"github.com/etcdconform/etcdconform/framework/settings/internal/catalog"
)

const (
	featureGates = "feature-gates"
	// omittedValue stands for the value of an unknown setting, which may be a secret.
	omittedValue = "…"
)

var (
	modernVersion = binaries.Version{Major: 3, Minor: fixtures.GraduatedFlagsOnly.Minor}
	// commonWords occur in the variables of wrappers and clients as often as in etcd's settings.
	commonWords = strings.Fields("client peer cert enable enabled initial cluster version on with")
	// distinctWords occur only in etcd's settings.
	distinctWords = strings.Fields("quota heartbeat election compaction fsync keepalive txn wals")
)

// listSpellings returns the ways in which releases of etcd spell a setting, with the newest first.
func listSpellings(name, value string) []settings.Values {
	bare := catalog.TrimExperimentalPrefix(name)
	experimental := settings.Values{"experimental-" + bare: value}
	return []settings.Values{
		experimental.TranslateForVersion(modernVersion), {bare: value}, experimental, settings.Values{bare: value}.TranslateForVersion(binaries.Version{Major: 3}),
	}
}

// findSpelling returns the spelling of a setting that this etcd has, or nil.
func (in *inspector) findSpelling(name, value string) settings.Values {
	for _, spelling := range listSpellings(name, value) {
		if len(spelling) > 0 && !slices.ContainsFunc(slices.Collect(maps.Keys(spelling)), func(name string) bool { return !in.flags.known[name] }) {
			return spelling
		}
	}
	return nil
}

// suggestReplacement records what to write instead of a setting that etcd does not know, or adds what else is known to its note.
func (in *inspector) suggestReplacement(it *inspectedSetting) {
	if it.replacement = in.findSpelling(it.Name, it.formatRedactedValue()); it.replacement != nil {
		return
	}
	switch near := in.findSpelling(findIntendedName(it.Setting), omittedValue); {
	case it.Name == "experimental-max-learners" || it.Name == "force-new-cluster-bump-amount":
		it.note += "; only OpenShift's fork has it"
	case it.Role != catalog.Unlisted:
		it.note += "; it belongs to another release"
	case near != nil:
		it.note += "; did you mean " + in.formatSettings(near, it.Setting) + "?"
	}
}

// findIntendedName returns the setting of which s is probably a misspelling or an invented variant, or "".
func findIntendedName(s configfile.Setting) string {
	name := strings.TrimPrefix(strings.Trim(strings.ToLower(strings.ReplaceAll(s.Name, "_", "-")), "-"), "etcd-")
	name = catalog.TrimExperimentalPrefix(name)
	if len(name) > 100 {
		return ""
	}
	if len(s.Path) == 2 && s.Path[0] == "peer-transport-security" && findClosestName("peer-"+name) != "" {
		return findClosestName("peer-" + name)
	}
	if closest := findClosestName(name); closest != "" {
		return closest
	}
	words, best, bestScore := strings.Split(name, "-"), "", 1
	for _, known := range catalog.ListNames() {
		if role := catalog.Lookup(known).Role; role != catalog.Behaviour && role != catalog.LosesData {
			continue
		}
		score := 0
		for word := range strings.SplitSeq(known, "-") {
			if slices.Contains(words, word) && slices.Contains(distinctWords, word) {
				score += 2
			} else if slices.Contains(words, word) && !slices.Contains(commonWords, word) {
				score++
			}
		}
		if score > bestScore || score == bestScore && len(known) < len(best) {
			best, bestScore = known, score
		}
	}
	return best
}

// findClosestName returns the setting within a small edit distance of name. Short names must match exactly.
func findClosestName(name string) string {
	best, allowed := "", min(len(name)/5, 2)
	if len(name) < 7 {
		allowed = 0
	}
	for _, known := range catalog.ListNames() {
		if catalog.Lookup(known).Role == catalog.Retired || max(len(name)-len(known), len(known)-len(name)) > allowed {
			continue
		}
		if distance := levenshtein.ComputeDistance(name, known); distance <= allowed {
			best, allowed = known, distance-1
		}
	}
	return best
}

// addAdvice adds each recorded replacement to its setting's note, after it has checked that etcd accepts the replacement.
func (in *inspector) addAdvice(ctx context.Context) error {
	// One variable or key must hold all feature gates.
	allGates := settings.Values{}
	if gates := in.findEffective(featureGates); gates.status == Kept {
		allGates[featureGates] = gates.Value
	}
	for _, it := range in.items {
		if gates, has := it.replacement[featureGates]; has {
			allGates, _ = allGates.MergeOverrides(settings.Values{featureGates: gates})
		}
	}
	for _, it := range in.items {
		if len(it.replacement) == 0 {
			continue
		}
		merged := maps.Clone(it.replacement)
		if _, has := merged[featureGates]; has {
			maps.Copy(merged, allGates)
		}
		if it.Form != configfile.Flag || in.file.Notation != "" {
			it.replacement = merged
		}
		if it.status == Kept {
			it.note = strings.TrimPrefix(it.note+"; 3.7 drops this spelling; from 3.6 write "+in.formatSettings(it.replacement, it.Setting), "; ")
			continue
		}
		obstacle, err := in.findObstacle(ctx, it, merged)
		if err != nil {
			return err
		}
		if obstacle == "" {
			obstacle = "write " + in.formatSettings(it.replacement, it.Setting)
		}
		it.note += "; " + obstacle
	}
	return nil
}

// findObstacle says why writing replacement instead of it would not work, or returns "".
func (in *inspector) findObstacle(ctx context.Context, it *inspectedSetting, replacement settings.Values) (string, error) {
	var probed []*inspectedSetting
	for _, name := range slices.Sorted(maps.Keys(replacement)) {
		s := newProbeSetting(name, replacement[name], it.Form)
		if other := in.findEffective(name); other.isGiven() && other != it && name != featureGates {
			return "remove it, since " + other.Given + " is set", nil
		}
		if it.Form == configfile.Key {
			isKnown, err := in.prober.probeKey(ctx, s.Path)
			if err != nil || !isKnown || len(s.Path) > 1 && in.file.IsManaged {
				return "this file has no key for " + name, err
			}
			if _, err := strconv.Atoi(s.Value); err == nil && in.file.IsManaged && s.JSON != s.Value && !strings.HasPrefix(s.JSON, "[") {
				return "k3s and RKE2 turn this value into a number, but etcd needs a string", nil
			}
		}
		if candidate := (&inspectedSetting{Setting: s, Entry: catalog.Lookup(name)}); candidate.isSafeToProbe() && !strings.Contains(s.Value, hidden) {
			probed = append(probed, candidate)
		}
		if timer := in.findEffective(timerDependencies[name]); timer.isGiven() && timer.isSafeToProbe() {
			probed = append(probed, &inspectedSetting{Setting: newProbeSetting(timer.Name, timer.Value, it.Form), Entry: timer.Entry})
		}
	}
	startupError, err := in.probeSettings(ctx, validationStage, probed)
	if startupError == "" || err != nil {
		return "", err
	}
	return "etcd refuses this value for " + strings.Join(slices.Sorted(maps.Keys(replacement)), " and "), nil
}

// formatSettings formats values in the notation of the setting that they replace.
func (in *inspector) formatSettings(values settings.Values, replaced configfile.Setting) string {
	var written []string
	for _, name := range slices.Sorted(maps.Keys(values)) {
		switch value := values[name]; {
		case replaced.Form == configfile.Variable:
			written = append(written, settings.FormatVariableName(name)+"="+value)
		case replaced.Form == configfile.Key:
			written = append(written, in.formatKey(name, value, len(replaced.Path) > 1))
		case in.file.Notation != "":
			written = append(written, fmt.Sprintf(in.file.Notation, name, value))
		default:
			written = append(written, "--"+name+"="+value)
		}
	}
	return strings.Join(written, " and ")
}

func (in *inspector) formatKey(name, value string, wasNested bool) string {
	path, literal := configfile.FindKeyPath(name), string(settings.EncodeFileValue(name, value))
	if value == omittedValue && catalog.Lookup(name).Kind == catalog.Duration {
		literal = omittedValue + " (in nanoseconds)"
	} else if value == omittedValue || strings.HasPrefix(literal, `"`) && (name == featureGates || in.file.IsManaged) {
		literal = value
	}
	switch {
	case in.file.IsManaged:
		return fmt.Sprintf(in.file.Notation, path[len(path)-1], literal)
	case len(path) > 1:
		return path[1] + ": " + literal + " under " + path[0]
	case wasNested:
		return path[0] + ": " + literal + " at the top level"
	}
	return path[0] + ": " + literal
}
