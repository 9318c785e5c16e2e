package disk

import (
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
)

// journalMemoryLimit is the size of a journal's operations at which it is compacted.
const journalMemoryLimit = 32 << 20

// journal is a durable base state, whose file contents are on disk, and the operations since, which are in memory.
type journal struct {
	roots []string
	// anchors holds the parents of the roots. Their other entries are not journaled.
	anchors map[string]nodeID
	base    tree
	// storage is the directory with the contents of the base's files, named by nodeID. An empty file may be absent.
	storage    string
	operations []operation

	memorySize, memoryLimit int
	lastSequence            int
	lastNode                nodeID
}

// newJournal returns a journal whose base is the current content of roots, with its storage below scratchDirectory.
func newJournal(roots []string, scratchDirectory string) (*journal, error) {
	storage, err := os.MkdirTemp(scratchDirectory, "journal-")
	if err != nil {
		return nil, err
	}
	j := &journal{roots: roots, anchors: map[string]nodeID{}, base: tree{}, storage: storage, memoryLimit: journalMemoryLimit}
	for _, root := range roots {
		j.anchors[filepath.Dir(root)] = j.allocateNode()
	}
	nodes := maps.Clone(j.anchors)
	return j, walkRoots(roots, func(path string, mode fs.FileMode) error {
		nodes[path] = j.allocateNode()
		j.base[entryKey{nodes[filepath.Dir(path)], filepath.Base(path)}] = entry{nodes[path], mode}
		if mode.IsDir() {
			return nil
		}
		return copySparseFile(path, j.getStoragePath(nodes[path]))
	})
}

func (j *journal) allocateNode() nodeID {
	j.lastNode++
	return j.lastNode
}

func (j *journal) getStoragePath(node nodeID) string {
	return filepath.Join(j.storage, strconv.Itoa(int(node)))
}

// appendOperation numbers and stores o. The caller enforces memoryLimit.
func (j *journal) appendOperation(o operation) {
	j.lastSequence++
	o.sequence = j.lastSequence
	j.operations = append(j.operations, o)
	j.memorySize += o.memorySize()
}

// compactOperations moves the durable operations into the base. If the others exceed half of memoryLimit, the oldest
// become durable too, as when the kernel writes dirty pages back.
func (j *journal) compactOperations() error {
	isDurable := newDurabilityPredicate(j.operations, false)
	var durable, unsynced []operation
	unsyncedSize := 0
	j.memorySize = 0
	for _, o := range slices.Backward(j.operations) {
		if !isDurable(o) {
			if unsyncedSize += o.memorySize(); unsyncedSize <= j.memoryLimit/2 {
				unsynced, j.memorySize = append(unsynced, o), unsyncedSize
				continue
			}
		}
		durable = append(durable, o)
	}
	slices.Reverse(durable)
	slices.Reverse(unsynced)
	j.operations = unsynced

	previous := j.base
	j.base = j.base.applyDirectoryChanges(durable)
	linked := map[nodeID]bool{}
	var errs []error
	for _, file := range j.base {
		if linked[file.node] = true; !file.mode.IsDir() {
			errs = append(errs, applyFileChanges(j.getStoragePath(file.node), file.node, durable))
		}
	}
	for _, file := range previous {
		if !linked[file.node] {
			errs = append(errs, os.RemoveAll(j.getStoragePath(file.node)))
		}
	}
	return errors.Join(errs...)
}

// cloneJournal returns an independent copy of j.
func (j *journal) cloneJournal() (*journal, error) {
	clone := *j
	clone.operations = slices.Clone(j.operations)
	var err error
	if clone.storage, err = os.MkdirTemp(filepath.Dir(j.storage), "journal-"); err != nil {
		return nil, err
	}
	for _, file := range j.base {
		if !file.mode.IsDir() {
			err = errors.Join(err, copySparseFile(j.getStoragePath(file.node), clone.getStoragePath(file.node)))
		}
	}
	return &clone, err
}

// listPaths returns the files and directories that exist after operations are applied to the base.
func (j *journal) listPaths(operations []operation) map[string]entry {
	return j.base.applyDirectoryChanges(operations).listPaths(j.anchors)
}
