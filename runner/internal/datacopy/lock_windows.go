package datacopy

import (
	"errors"
	"io"
	"os"

	"golang.org/x/sys/windows"
)

// isLocked reports whether another process has locked a file. Locks on Windows are mandatory, so a read detects them.
func isLocked(path string) (bool, error) {
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		_, err = io.Copy(io.Discard, io.LimitReader(file, 2))
	}
	if errors.Is(err, windows.ERROR_SHARING_VIOLATION) || errors.Is(err, windows.ERROR_LOCK_VIOLATION) {
		return true, nil
	}
	return false, err
}
