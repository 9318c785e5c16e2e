//go:build unix

package binaries

import (
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"
)

// readFingerprint includes the change time, which reveals a write that preserves the size and the modification time.
func readFingerprint(path string) (string, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return "", &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	return fmt.Sprint(stat.Dev, stat.Ino, stat.Size, stat.Mtim.Nano(), stat.Ctim.Nano()), nil
}
