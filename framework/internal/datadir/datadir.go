// Package datadir copies and moves etcd's data directories. It never overwrites or deletes a file that it did not
// create.
package datadir

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
)

// FindUnusedPath returns the first of path, path.1, path.2 and so on that does not exist.
func FindUnusedPath(path string) string {
	candidate := path
	for i := 1; ; i++ {
		if _, err := os.Lstat(candidate); err != nil {
			return candidate
		}
		candidate = fmt.Sprintf("%s.%d", path, i)
	}
}

// CopyDirectory copies the directory from, with its file modes, to the path to, which must not exist. A failed copy is removed.
func CopyDirectory(from, to string) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	if err := os.Mkdir(to, info.Mode().Perm()); err != nil {
		return err
	}
	err = fs.WalkDir(os.DirFS(from), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." || isPreallocatedSegment(name) {
			return err
		}
		info, err := entry.Info()
		switch {
		case err != nil:
			return err
		case info.IsDir():
			return os.Mkdir(filepath.Join(to, name), info.Mode().Perm())
		case !info.Mode().IsRegular():
			return fmt.Errorf("%s is neither a file nor a directory", name)
		}
		return copyFile(filepath.Join(from, name), filepath.Join(to, name), info.Mode().Perm())
	})
	if err != nil {
		return errors.Join(fmt.Errorf("copying %s: %w", from, err), os.RemoveAll(to))
	}
	return nil
}

// isPreallocatedSegment reports whether name is the empty file that etcd preallocates as its next WAL segment.
func isPreallocatedSegment(name string) bool {
	return filepath.Base(filepath.Dir(name)) == "wal" && filepath.Ext(name) == ".tmp"
}

// copyFile creates a sparse copy, because a WAL segment is 64 MB of mostly zeros.
func copyFile(from, to string, mode fs.FileMode) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	const blockSize = 1 << 20
	block, zeros := make([]byte, blockSize), make([]byte, blockSize)
	var size int64
	for err == nil {
		var n int
		if n, err = source.Read(block); !bytes.Equal(block[:n], zeros[:n]) {
			_, err = target.WriteAt(block[:n], size)
		}
		size += int64(n)
	}
	if errors.Is(err, io.EOF) {
		err = errors.Join(target.Truncate(size), target.Sync())
	}
	return errors.Join(err, target.Close())
}

// ReplaceDirectory moves the directory staged to path. It first moves the existing directory to an unused name that begins with
// backup, and returns that name. After an error, either path is unchanged or the error names the location of its
// content.
func ReplaceDirectory(path, staged, backup string) (string, error) {
	backup = FindUnusedPath(backup)
	if err := os.Rename(path, backup); errors.Is(err, fs.ErrNotExist) {
		return "", os.Rename(staged, path)
	} else if err != nil {
		return "", err
	}
	if err := os.Rename(staged, path); err != nil {
		if undo := os.Rename(backup, path); undo != nil {
			return backup, fmt.Errorf("%w; the content of %s is now in %s", err, path, backup)
		}
		return "", err
	}
	return backup, nil
}
