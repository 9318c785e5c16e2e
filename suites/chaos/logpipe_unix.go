//go:build unix

package chaos

import (
	"os"
	"syscall"
)

// openPipe creates a named pipe and opens it for reading and writing, because opening only one end would block.
func openPipe(path string) (*os.File, error) {
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		return nil, &os.PathError{Op: "mkfifo", Path: path, Err: err}
	}
	return os.OpenFile(path, os.O_RDWR, 0)
}
