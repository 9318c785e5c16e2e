// Package datacopy makes private copies of etcd's data directories and snapshots, and describes their content. It opens
// the originals only for reading and takes no lock on them. No error and no exported field contains a key or a value,
// except the result of SampleKeys.
package datacopy

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
)

// Directory is the location of one member's files.
type Directory struct {
	// Data is the value of etcd's --data-dir.
	Data string
	// WAL is the value of etcd's --wal-dir. The default is member/wal in Data.
	WAL string
}

func (d Directory) snapPath() string { return filepath.Join(d.Data, "member", "snap") }

// DatabasePath returns the path of the member's database file.
func (d Directory) DatabasePath() string { return filepath.Join(d.snapPath(), "db") }

func (d Directory) walPath() string {
	if d.WAL != "" {
		return d.WAL
	}
	return filepath.Join(d.Data, "member", "wal")
}

// Only files with these names are copied, so that etcd finds no file whose peer URLs were not rewritten.
var (
	databaseName     = regexp.MustCompile(`^(db|[0-9a-f]{16}\.snap\.db)$`)
	raftSnapshotName = regexp.MustCompile(`^[0-9a-f]{16}-[0-9a-f]{16}\.snap$`)
	segmentName      = regexp.MustCompile(`^[0-9a-f]{16}-[0-9a-f]{16}\.wal$`)
)

// sourceFile is a file of the original, with its metadata at the time of listing.
type sourceFile struct {
	path string
	fs.FileInfo
}

// fileList holds the files that etcd reads at a start, each kind in name order.
type fileList struct{ databases, raftSnapshots, segments []sourceFile }

func (l fileList) all() []sourceFile { return slices.Concat(l.databases, l.raftSnapshots, l.segments) }

// MeasureSize returns an upper bound on the size of a copy, in bytes. It returns an error if d is not the directory of
// a stopped member.
func (d Directory) MeasureSize() (size int64, err error) {
	files, err := d.listFiles()
	for _, file := range files.all() {
		size += file.Size()
	}
	return size, err
}

// listFiles returns an error if the directory is in use. It follows symbolic links.
func (d Directory) listFiles() (files fileList, err error) {
	if info, err := os.Stat(d.Data); err != nil {
		return files, err
	} else if !info.IsDir() {
		return files, errors.New("it is not a directory: pass a snapshot file with --snapshot")
	}
	if _, err := os.Stat(d.DatabasePath()); errors.Is(err, fs.ErrNotExist) {
		return files, errors.New("it has no member/snap/db, so it is not the value of a member's --data-dir")
	}
	if files.databases, err = listMatchingFiles(d.snapPath(), databaseName); err != nil {
		return files, err
	}
	if files.raftSnapshots, err = listMatchingFiles(d.snapPath(), raftSnapshotName); err != nil {
		return files, err
	}
	if files.segments, err = listMatchingFiles(d.walPath(), segmentName); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return files, err
	}
	if len(files.segments) == 0 {
		return files, fmt.Errorf("%s has no WAL segment: if the member has a separate WAL directory, pass that with --wal-dir", d.walPath())
	}
	for _, file := range slices.Concat(files.segments, files.databases) {
		if locked, err := isLocked(file.path); err != nil {
			return files, err
		} else if locked {
			return files, fmt.Errorf("it is in use: another process has locked %s; stop the member, or use --snapshot", file.path)
		}
	}
	return files, nil
}

func listMatchingFiles(directory string, pattern *regexp.Regexp) (files []sourceFile, err error) {
	entries, err := os.ReadDir(directory)
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if pattern.MatchString(entry.Name()) {
			file, err := statRegularFile(filepath.Join(directory, entry.Name()))
			if err != nil {
				return nil, err
			}
			files = append(files, file)
		}
	}
	return files, nil
}

func statRegularFile(path string) (sourceFile, error) {
	info, err := os.Stat(path)
	if err == nil && !info.Mode().IsRegular() {
		err = fmt.Errorf("%s is not a regular file", path)
	}
	return sourceFile{path, info}, err
}

// checkUnchanged detects a member that ran during the copy, or whose locks this machine cannot see.
func (d Directory) checkUnchanged(before fileList) error {
	after, err := d.listFiles()
	isSame := func(a, b sourceFile) bool {
		return a.path == b.path && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
	}
	if err == nil && !slices.EqualFunc(before.all(), after.all(), isSame) {
		return errors.New("it is in use: its files changed during the copy; stop the member, or use --snapshot")
	}
	return err
}
