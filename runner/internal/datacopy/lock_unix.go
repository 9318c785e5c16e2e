//go:build unix

package datacopy

import (
	"os"

	"golang.org/x/sys/unix"
)

// isLocked reports whether another process holds a write lock on a file, as etcd does on its WAL segments. F_GETLK only
// queries, so it cannot delay or fail the start of a member.
func isLocked(path string) (bool, error) {
	file, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	// A file system that rejects the query has no locks. checkUnchanged detects a running member there.
	return unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock) == nil && lock.Type != unix.F_UNLCK, nil
}
