package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// entry is a directory entry.
type entry struct {
	node nodeID
	mode fs.FileMode
}

type entryKey struct {
	parent nodeID
	name   string
}

// tree holds the entries of all directories.
type tree map[entryKey]entry

// applyDirectoryChanges returns a copy of t with the directory changes among operations applied.
func (t tree) applyDirectoryChanges(operations []operation) tree {
	t = maps.Clone(t)
	for _, o := range operations {
		source := entryKey{o.parent, o.name}
		if o.kind&(Rename|Remove) != 0 && t[source].node == o.node {
			delete(t, source)
		}
		switch o.kind {
		case Create:
			t[source] = entry{o.node, o.mode}
		case Rename:
			t[entryKey{o.newParent, o.newName}] = entry{o.node, o.mode}
		}
	}
	return t
}

// listPaths maps the path of each entry that is reachable from the anchors to that entry.
func (t tree) listPaths(anchors map[string]nodeID) map[string]entry {
	paths := map[string]entry{}
	var visitDirectory func(path string, directory nodeID)
	visitDirectory = func(path string, directory nodeID) {
		for key, child := range t {
			if key.parent == directory {
				paths[filepath.Join(path, key.name)] = child
				if child.mode.IsDir() {
					visitDirectory(filepath.Join(path, key.name), child.node)
				}
			}
		}
	}
	for path, anchor := range anchors {
		visitDirectory(path, anchor)
	}
	return paths
}

// resolveRoots returns the paths that a journal of these absolute directories covers, without symbolic links and
// with none inside another. It creates their parents. etcd builds a WAL directory under its name plus ".tmp", so
// those siblings are roots too.
func resolveRoots(directories []string) ([]string, error) {
	var roots []string
	for _, directory := range directories {
		directory = filepath.Clean(directory)
		if isInsideAny(directory, directories) {
			continue
		}
		if err := os.MkdirAll(filepath.Dir(directory), 0o700); err != nil {
			return nil, err
		}
		parent, err := filepath.EvalSymlinks(filepath.Dir(directory))
		if err != nil {
			return nil, err
		}
		root := filepath.Join(parent, filepath.Base(directory))
		roots = append(roots, root+".tmp")
		if target, err := filepath.EvalSymlinks(root); err == nil {
			root = target
		}
		roots = append(roots, root)
	}
	slices.Sort(roots)
	return slices.Compact(roots), nil
}

func isInsideAny(path string, directories []string) bool {
	return slices.ContainsFunc(directories, func(directory string) bool {
		return strings.HasPrefix(path, filepath.Clean(directory)+string(filepath.Separator))
	})
}

// walkRoots calls visit for each file and directory that exists at or below the roots, parents first.
func walkRoots(roots []string, visit func(path string, mode fs.FileMode) error) error {
	for _, root := range roots {
		err := filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
			switch {
			case path == root && errors.Is(err, fs.ErrNotExist):
				return nil
			case err != nil:
				return err
			case !info.IsDir() && !info.Mode().IsRegular():
				return fmt.Errorf("%s is neither a regular file nor a directory, so it cannot be journaled", path)
			}
			return visit(path, info.Mode())
		})
		if err != nil {
			return err
		}
	}
	return nil
}
