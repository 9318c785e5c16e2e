package resources

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// blockedWatchClientPattern matches the stack of a member's in-process watch client while it sends a request. That
// client receives no response meanwhile.
var blockedWatchClientPattern = regexp.MustCompile(`(?is)\(\*chanStream\)\.SendMsg.*\(\*watchGRPCStream\)\.run\+`)

// hasBlockedWatchClient reports whether one stack of a goroutine profile matches blockedWatchClientPattern.
func hasBlockedWatchClient(profile string) bool {
	return slices.ContainsFunc(strings.Split(profile, "\n\n"), blockedWatchClientPattern.MatchString)
}

// serviceWatchClientPattern matches the function of the main goroutine of a member's in-process watch client.
var serviceWatchClientPattern = regexp.MustCompile(`(?i)\(\*watchGRPCStream\)\.run$`)

// serviceWatchStreamPattern matches the functions that run once for each stream of that client, at both of its ends.
var serviceWatchStreamPattern = regexp.MustCompile(
	`(?i)(\(\*watchGRPCStream\)\.(run|serveWatchClient)|(\(\*watchServer\)\.Watch|\.newPipeStream|\.propagateCancel)\.func\d)$`)

// hasOnlyOrphanedWatches reports whether all that remains after repetitions is one stream of the in-process watch
// client, with its goroutines and at most two watchers.
func hasOnlyOrphanedWatches(before, after usage, repetitions int) bool {
	if after.gauges[watchStreamGauge]-before.gauges[watchStreamGauge] != 1 || after.gauges[watcherGauge]-before.gauges[watcherGauge] > 2 {
		return false
	}
	after.gauges, after.goroutines = maps.Clone(after.gauges), maps.Clone(after.goroutines)
	after.gauges[watchStreamGauge], after.gauges[watcherGauge] = before.gauges[watchStreamGauge], before.gauges[watcherGauge]
	hasClient := false
	for function, count := range after.goroutines {
		if count > before.goroutines[function] && serviceWatchStreamPattern.MatchString(function) {
			after.goroutines[function]--
			hasClient = hasClient || serviceWatchClientPattern.MatchString(function)
		}
	}
	return hasClient && checkReleased(before, after, repetitions) == nil
}

// failOnServiceWatchDefect ends the spec if the in-process watch client of m, which serves locks and elections, explains
// why m has not released its resources. profile is the goroutine profile of m.
func failOnServiceWatchDefect(m *framework.Member, profile string, before, after usage, repetitions int) {
	switch {
	case hasBlockedWatchClient(profile):
		FailWithCode(codeServiceWatchDeadlock, "the watches of the lock and election services of %s are deadlocked after concurrent cancellations", m)
	case hasOnlyOrphanedWatches(before, after, repetitions):
		FailWithCode(codeOrphanedServiceWatch, "%s keeps a watch of its lock and election services after all their calls have ended", m)
	}
}
