//go:build unix

package schedule

import "syscall"

// getOpenFileLimit returns the limit on file descriptors. Go programs, etcd included, raise theirs to the hard limit.
func getOpenFileLimit() uint64 {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return unlimitedOpenFiles
	}
	return min(uint64(limit.Max), unlimitedOpenFiles) //nolint:unconvert // The type depends on the platform.
}
