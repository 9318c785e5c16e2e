// Package atomicfile replaces files that another program may be reading.
//
// It does not sync, as renameio and atomicwriter do: no file here must survive a power failure, and a cluster's
// certificates would slow its start.
package atomicfile

import (
	"os"
	"path/filepath"
)

// Write replaces path atomically. The file, and any directory created for it, is accessible only to its owner.
func Write(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	staged := path + ".new"
	if err := os.WriteFile(staged, content, 0o600); err != nil {
		return err
	}
	return os.Rename(staged, path)
}
