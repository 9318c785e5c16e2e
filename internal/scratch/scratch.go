// Package scratch creates temporary directories that a later process removes if their owner is killed.
package scratch

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"github.com/gofrs/flock"
)

const (
	prefix   = "etcdconform-scratch-"
	lockName = ".owner.lock"
	// aliasRoot holds the symbolic links to a temporary directory whose own path is not portable.
	aliasRoot = "/tmp"
)

// The limits on the length of the temporary directory's path. With maxSocketRootLength, the path of a Dir and a name of
// up to 15 bytes fit the 103 bytes that macOS allows for a Unix socket.
const (
	maxRootLength       = 128
	maxSocketRootLength = 56
)

// portablePath matches a path that needs no escaping in a URL, in a shell, or in one of etcd's lists, such as
// the name=value pairs of --auth-token, which have no escape syntax.
var portablePath = regexp.MustCompile(`^[\w./-]+$`)

// Dir is a private directory. Its owner holds a file lock in it, which the kernel releases when the owner exits.
type Dir struct {
	// Path is the absolute path of the directory.
	Path string

	lock *flock.Flock
	// alias contains the symbolic link through which Path leads. It is nil if there is none.
	alias *Dir
}

// New creates a directory under os.TempDir. If the path of that is not portable, Path leads there through a symbolic
// link under /tmp, so that it is valid in every etcd setting.
func New() (*Dir, error) { return createDirectory(maxRootLength) }

// NewForSocket is New with a Path that is short enough for a Unix socket whose name has up to 15 bytes.
func NewForSocket() (*Dir, error) { return createDirectory(maxSocketRootLength) }

func createDirectory(maxLength int) (*Dir, error) {
	root, err := filepath.Abs(os.TempDir())
	if err != nil {
		return nil, err
	}
	if !needsAlias(root, maxLength) {
		d, err := createLockedDirectory(root)
		if err != nil {
			return nil, fmt.Errorf("%w; set TMPDIR to a writable directory", err)
		}
		return d, nil
	}
	alias, err := createLockedDirectory(aliasRoot)
	if err != nil {
		return nil, fmt.Errorf("TMPDIR %q is too long or has special characters, and linking to it from %s failed: %w", root, aliasRoot, err)
	}
	var d *Dir
	link := filepath.Join(alias.Path, "tmp")
	if err = os.Symlink(root, link); err == nil {
		d, err = createLockedDirectory(link)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("TMPDIR %q: %w", root, err), alias.Remove())
	}
	d.alias = alias
	return d, nil
}

func needsAlias(root string, maxLength int) bool {
	return runtime.GOOS != "windows" && (len(root) > maxLength || !portablePath.MatchString(root))
}

func createLockedDirectory(root string) (*Dir, error) {
	for {
		path, err := os.MkdirTemp(root, prefix)
		if err != nil {
			return nil, err
		}
		d := &Dir{Path: path, lock: flock.New(filepath.Join(path, lockName))}
		if err = d.lock.Lock(); err == nil {
			_, err = os.Stat(d.lock.Path())
		}
		if err == nil {
			return d, nil
		}
		// RemoveStaleDirectories in another process can remove the directory before it is locked. Retry only then.
		if _ = d.Remove(); !errors.Is(err, os.ErrNotExist) {
			return nil, err
		}
	}
}

// Remove deletes the directory. It deletes the lock file last, so that RemoveStaleDirectories can complete an
// interrupted removal.
func (d *Dir) Remove() (err error) {
	if d.alias != nil {
		defer func() { err = errors.Join(err, d.alias.Remove()) }()
	}
	entries, _ := os.ReadDir(d.Path)
	for _, entry := range entries {
		if entry.Name() == lockName {
			continue
		}
		if err := os.RemoveAll(filepath.Join(d.Path, entry.Name())); err != nil {
			return errors.Join(err, d.lock.Unlock())
		}
	}
	_ = os.Remove(d.lock.Path()) // This fails on Windows, where an open file cannot be deleted.
	return errors.Join(d.lock.Unlock(), os.RemoveAll(d.Path))
}

// ListDirectories lists the scratch directories of all processes, whether or not their owners are running.
func ListDirectories() []string { return listDirectoriesIn(os.TempDir()) }

func listDirectoriesIn(root string) (paths []string) {
	entries, _ := os.ReadDir(root)
	for _, entry := range entries {
		if entry.IsDir() && strings.HasPrefix(entry.Name(), prefix) {
			paths = append(paths, filepath.Join(root, entry.Name()))
		}
	}
	return paths
}

// RemoveStaleDirectories removes the scratch directories whose owners have exited.
func RemoveStaleDirectories() {
	paths := ListDirectories()
	if root, err := filepath.Abs(os.TempDir()); err == nil && needsAlias(root, maxSocketRootLength) {
		paths = append(paths, listDirectoriesIn(aliasRoot)...)
	}
	for _, path := range paths {
		d := &Dir{Path: path, lock: flock.New(filepath.Join(path, lockName), flock.SetFlag(os.O_RDWR))}
		if abandoned, err := d.lock.TryLock(); abandoned {
			_ = d.Remove()
		} else if errors.Is(err, os.ErrNotExist) {
			_ = os.Remove(path) // Without a lock file it may belong to a user, so it is removed only if it is empty.
		}
	}
}

// IsAbandoned reports whether the directory at path does not exist, or its owner has exited.
func IsAbandoned(path string) bool {
	lock := flock.New(filepath.Join(path, lockName), flock.SetFlag(os.O_RDWR))
	defer lock.Close()
	unlocked, err := lock.TryRLock()
	return unlocked || errors.Is(err, os.ErrNotExist)
}
