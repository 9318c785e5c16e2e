package binaries

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// A cache directory holds, for each key:
//
//	<key>/                  executables, and a manifest that is written last and so commits the entry
//	<key>.partial-<random>/ a staging directory
//	.locks/<key>            held while the entry is populated or removed; never deleted, since that would race
//
// Readers take no lock. They verify the hashes, which also detects unsynced writes lost in a power failure.
type cache struct{ dir string }

const (
	manifestName = "etcdconform-entry.json"
	cacheRemedy  = "set ETCDCONFORM_CACHE to a writable directory"
)

var (
	errNotCached    = errors.New("not in the cache")
	errCorrupt      = errors.New("the cached copy is damaged")
	errNotInArchive = errors.New("the archive does not hold it")
)

// cacheKey identifies an entry by its origin, a readable label, and a digest of its other identifying values.
type cacheKey string

var keyPattern = regexp.MustCompile(`^((?:download|module|archive|checkout|embedded)-[0-9A-Za-z.+~_-]+-[0-9a-f]{16})(\.partial-\d+)?$`)

func newKey(origin Origin, label string, identity ...string) cacheKey {
	sum := sha256.Sum256([]byte(strings.Join(append(identity, runtime.GOOS, runtime.GOARCH), "\x00")))
	return cacheKey(fmt.Sprintf("%s-%s-%x", origin, label, sum[:8]))
}

type manifest struct {
	Origin  Origin  `json:"origin"`
	Version Version `json:"version"`
	// From is the archive, checkout, module or URL (without credentials) that the entry was created from.
	From string `json:"from"`
	// GoVersion is the toolchain of a module build.
	GoVersion string `json:"goVersion,omitempty"`
	// Programs maps each program's name to its SHA-256.
	Programs map[string]string `json:"programs"`
	Archive  *Archive          `json:"archive,omitempty"`
}

func (r Resolver) openCache() (cache, error) {
	dir := r.Cache
	if dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return cache{}, fmt.Errorf("no cache directory: %w; set ETCDCONFORM_CACHE", err)
		}
		dir = filepath.Join(base, "etcdconform")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return cache{}, err
	}
	c := cache{dir}
	c.removeStaleStagingDirectories()
	return c, nil
}

func (c cache) getEntryPath(k cacheKey) string { return filepath.Join(c.dir, string(k)) }

func joinProgramPath(dir, name string) string {
	if runtime.GOOS == "windows" {
		name += ".exe"
	}
	return filepath.Join(dir, name)
}

func readManifest(dir string) (manifest, error) {
	var m manifest
	data, err := os.ReadFile(filepath.Join(dir, manifestName))
	if err != nil {
		return m, fmt.Errorf("%w: %w", errNotCached, err)
	}
	if err := json.Unmarshal(data, &m); err != nil || len(m.Programs) == 0 {
		return m, fmt.Errorf("%w (%s is not valid)", errCorrupt, filepath.Join(dir, manifestName))
	}
	return m, nil
}

// loadVerifiedProgram returns a program of the entry in dir if its hash matches the manifest.
func loadVerifiedProgram(dir, name string) (Binary, error) {
	m, err := readManifest(dir)
	if err != nil {
		return Binary{}, err
	}
	stored, ok := m.Programs[name]
	if !ok {
		return Binary{}, fmt.Errorf("no %s in %s: %w", name, m.From, errNotInArchive)
	}
	path := joinProgramPath(dir, name)
	if err := checkExecutable(path); err != nil {
		return Binary{}, fmt.Errorf("%w (%w)", errCorrupt, err)
	}
	b, err := newBinary(path, m.Origin)
	if err != nil || b.SHA256 != stored {
		return Binary{}, fmt.Errorf("%w (%s no longer has its SHA-256)", errCorrupt, path)
	}
	b.Version = m.Version
	return b, nil
}

func (c cache) lookupProgram(k cacheKey, name string) (Binary, error) {
	return loadVerifiedProgram(c.getEntryPath(k), name)
}

// lookupFirstProgram returns the program from the first of keys that has it intact. Otherwise it returns the error of a
// corrupt entry, or errNotCached.
func (c cache) lookupFirstProgram(keys []cacheKey, name string) (Binary, error) {
	result := errNotCached
	for _, k := range keys {
		b, err := c.lookupProgram(k, name)
		if err == nil {
			return b, nil
		}
		if errors.Is(err, errCorrupt) {
			result = err
		}
	}
	return Binary{}, result
}

// populateFunc writes programs to an empty directory and returns their manifest. The cache computes manifest.Programs.
type populateFunc func(stagingDirectory string) (manifest, error)

// getOrPopulate returns a program of the entry k. It calls populate first if the entry is missing or corrupt.
func (r Resolver) getOrPopulate(ctx context.Context, k cacheKey, name string, populate populateFunc) (Binary, error) {
	c, err := r.openCache()
	if err != nil {
		return Binary{}, err
	}
	if b, err := c.lookupProgram(k, name); err == nil || errors.Is(err, errNotInArchive) {
		return b, err
	}
	stagingDirectory, release, err := r.createStagingDirectory(ctx, c, k)
	if err != nil {
		return Binary{}, err
	}
	defer release()

	b, err := c.lookupProgram(k, name) // The previous holder of the lock may have populated the entry.
	if err == nil || errors.Is(err, errNotInArchive) {
		return b, err
	}
	if errors.Is(err, errCorrupt) {
		r.logProgress("%s: %v; replacing it", name, err)
	}
	m, err := populate(stagingDirectory)
	if err != nil {
		return Binary{}, err
	}
	if err := c.commitEntry(k, stagingDirectory, m); err != nil {
		return Binary{}, fmt.Errorf("storing %s in the cache %s: %w", name, c.dir, err)
	}
	return c.lookupProgram(k, name)
}

// createStagingDirectory locks k and creates a staging directory. release removes the directory and unlocks k.
func (r Resolver) createStagingDirectory(ctx context.Context, c cache, k cacheKey) (dir string, release func(), err error) {
	lock, locked, err := c.tryLock(k)
	if err == nil && !locked {
		r.logProgress("waiting for another process to finish %s", c.getEntryPath(k))
		_, err = lock.TryLockContext(ctx, 50*time.Millisecond)
	}
	if err != nil && ctx.Err() == nil {
		err = fmt.Errorf("%w; %s", err, cacheRemedy)
	}
	if err != nil {
		return "", nil, fmt.Errorf("locking the cache %s: %w", c.dir, err)
	}
	// The name is random because a compiler may outlive a killed process and continue writing to the old one.
	dir, err = os.MkdirTemp(c.dir, string(k)+".partial-")
	if err != nil {
		_ = lock.Unlock()
		return "", nil, fmt.Errorf("writing to the cache %s: %w; %s", c.dir, err, cacheRemedy)
	}
	return dir, func() {
		_ = os.RemoveAll(dir) // If this fails, the next openCache removes it.
		_ = lock.Unlock()
	}, nil
}

func (c cache) tryLock(k cacheKey) (*flock.Flock, bool, error) {
	dir := filepath.Join(c.dir, ".locks")
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return nil, false, err
	}
	lock := flock.New(filepath.Join(dir, string(k)), flock.SetPermissions(0o644))
	locked, err := lock.TryLock()
	return lock, locked, err
}

// cachedPrograms lists every executable that an entry can hold.
var cachedPrograms = []string{etcd, etcdctl, etcdutl, EmbeddedEtcd, EmbeddedEtcdutl}

func (c cache) commitEntry(k cacheKey, stagingDirectory string, m manifest) error {
	m.Programs = map[string]string{}
	for _, name := range cachedPrograms {
		sum, err := hashFile(joinProgramPath(stagingDirectory, name))
		if err == nil {
			m.Programs[name] = sum
		} else if !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	data, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(filepath.Join(stagingDirectory, manifestName), data, 0o644); err != nil {
		return err
	}
	if err := os.MkdirAll(c.getEntryPath(k), 0o755); err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(m.Programs)) {
		if err := os.Rename(joinProgramPath(stagingDirectory, name), joinProgramPath(c.getEntryPath(k), name)); err != nil {
			return err
		}
	}
	return os.Rename(filepath.Join(stagingDirectory, manifestName), filepath.Join(c.getEntryPath(k), manifestName))
}

// listDirectories returns the keys of the entries, and maps each staging directory to its key.
func (c cache) listDirectories() (entries []cacheKey, partial map[string]cacheKey, err error) {
	children, err := os.ReadDir(c.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil, nil
	}
	partial = map[string]cacheKey{}
	for _, child := range children {
		switch parts := keyPattern.FindStringSubmatch(child.Name()); {
		case parts == nil || !child.IsDir():
		case parts[2] == "":
			entries = append(entries, cacheKey(parts[1]))
		default:
			partial[filepath.Join(c.dir, child.Name())] = cacheKey(parts[1])
		}
	}
	return entries, partial, err
}

// listKeysByLabel lists the entries of one origin and label.
func (c cache) listKeysByLabel(origin Origin, label string) []cacheKey {
	entries, _, _ := c.listDirectories()
	labelKey := newKey(origin, label)
	prefix := string(labelKey[:strings.LastIndexByte(string(labelKey), '-')+1])
	return slices.DeleteFunc(entries, func(k cacheKey) bool {
		return len(k) != len(labelKey) || !strings.HasPrefix(string(k), prefix)
	})
}

// removeStaleStagingDirectories cleans up after killed processes. It ignores errors, so that a read-only cache is usable.
func (c cache) removeStaleStagingDirectories() {
	_, partial, _ := c.listDirectories()
	for dir, k := range partial {
		if lock, locked, _ := c.tryLock(k); locked {
			_ = os.RemoveAll(dir)
			_ = lock.Unlock()
		}
	}
}

func hashFile(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	hash := sha256.New()
	if _, err := io.Copy(hash, file); err != nil {
		return "", err
	}
	return hex.EncodeToString(hash.Sum(nil)), nil
}

// writeFile writes content to path, which must not exist.
func writeFile(path string, mode fs.FileMode, content io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Close())
}

func copyProgram(from, to string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer file.Close()
	return writeFile(to, 0o755, file)
}
