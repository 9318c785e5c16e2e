package settings

import "syscall"

// limitDescriptors lowers the limit on file descriptors of this spec's process, which members inherit. It lowers the
// hard limit too, because a Go program raises its soft limit to that.
func limitDescriptors(count uint64) error {
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: count, Max: count})
}
