package binaries

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

// Entry is one item of the cache.
type Entry struct {
	// Path is the entry's directory.
	Path string `json:"path"`
	// Origin is the kind of source that provided the programs.
	Origin Origin `json:"origin"`
	// Version is the etcd version of the programs.
	Version Version `json:"version"`
	// From is the URL, module, archive or checkout that the entry was created from.
	From string `json:"from"`
	// Programs lists the names of the executables.
	Programs []string `json:"programs"`
	// Bytes is the total size of the entry's files.
	Bytes int64 `json:"bytes"`
	// Stored is when the entry was written.
	Stored time.Time `json:"stored"`
	// Corrupt is true if the manifest is invalid or a program does not match its hash. Origin and Version may then be unknown.
	Corrupt bool `json:"damaged"`
}

// ListEntries lists the cache in the order of Path, and checks each program against its hash.
func (r Resolver) ListEntries() ([]Entry, error) {
	c, keys, err := r.listCacheKeys()
	if err != nil {
		return nil, err
	}
	var entries []Entry
	for _, k := range keys {
		if entry, ok := c.describeEntry(k); ok {
			entries = append(entries, entry)
		}
	}
	return entries, nil
}

// Prune removes the entries that filter accepts, or all if it is nil, and returns them.
// It skips an entry that another process is populating, and every file that the cache did not write.
func (r Resolver) Prune(filter func(Entry) bool) ([]Entry, error) {
	c, keys, err := r.listCacheKeys()
	if err != nil {
		return nil, err
	}
	var removed []Entry
	for _, k := range keys {
		lock, locked, err := c.tryLock(k)
		if locked {
			if entry, ok := c.describeEntry(k); ok && (filter == nil || filter(entry)) {
				if err = c.removeEntry(k); err == nil {
					removed = append(removed, entry)
				}
			}
			_ = lock.Unlock()
		}
		if err != nil {
			return removed, fmt.Errorf("pruning %s: %w", c.getEntryPath(k), err)
		}
	}
	return removed, nil
}

func (r Resolver) listCacheKeys() (cache, []cacheKey, error) {
	c, err := r.openCache()
	if err != nil {
		return c, nil, err
	}
	keys, _, err := c.listDirectories()
	if err != nil {
		return c, nil, fmt.Errorf("reading the cache: %w", err)
	}
	return c, keys, nil
}

// describeEntry returns false for a directory that has no file written by the cache.
func (c cache) describeEntry(k cacheKey) (Entry, bool) {
	m, err := readManifest(c.getEntryPath(k))
	entry := Entry{Path: c.getEntryPath(k), Origin: m.Origin, Version: m.Version, From: m.From, Corrupt: err != nil}
	for _, name := range cachedPrograms {
		if _, ok := m.Programs[name]; ok {
			entry.Programs = append(entry.Programs, name)
			_, err := c.lookupProgram(k, name)
			entry.Corrupt = entry.Corrupt || err != nil
		}
	}
	for _, path := range c.listOwnedFiles(k) {
		if info, err := os.Lstat(path); err == nil {
			entry.Bytes += info.Size()
			entry.Stored = info.ModTime()
		}
	}
	return entry, !entry.Stored.IsZero()
}

// listOwnedFiles returns the files that the manifest lists and then the manifest, so that an interrupted removal can resume.
func (c cache) listOwnedFiles(k cacheKey) []string {
	m, err := readManifest(c.getEntryPath(k))
	var paths []string
	for _, name := range cachedPrograms {
		if _, listed := m.Programs[name]; listed || errors.Is(err, errCorrupt) {
			paths = append(paths, joinProgramPath(c.getEntryPath(k), name))
		}
	}
	return append(paths, filepath.Join(c.getEntryPath(k), manifestName))
}

func (c cache) removeEntry(k cacheKey) error {
	for _, path := range c.listOwnedFiles(k) {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	_ = os.Remove(c.getEntryPath(k)) // This fails, as intended, if the directory contains other files.
	return nil
}
