package framework

import (
	"slices"
	"strings"
)

// limitVerification returns the overrides of variables that keep etcd's assertions, but turn off its check of the data
// directory at exit. That check ignores wal-dir, and after a refused start it fails on the missing or damaged files and
// hides the cause.
func limitVerification(variables []string) []string {
	if slices.ContainsFunc(variables, func(variable string) bool { return strings.EqualFold(variable, "ETCD_VERIFY=all") }) {
		return []string{"ETCD_VERIFY=assert"}
	}
	return nil
}
