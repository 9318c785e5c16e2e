package disk

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
)

// writeImage replaces the real files with the base, after operations are applied to it.
func (j *journal) writeImage(operations []operation) error {
	for _, root := range j.roots {
		if err := os.RemoveAll(root); err != nil {
			return err
		}
	}
	paths := j.listPaths(operations)
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		var err error
		if file := paths[path]; file.mode.IsDir() {
			err = os.Mkdir(path, file.mode.Perm())
		} else if err = j.renderFile(path, file.node, operations); err == nil {
			err = os.Chmod(path, file.mode.Perm())
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// auditFiles returns an error unless the image with all operations equals the real files, byte for byte. A difference
// means that a change bypassed the journal.
func (j *journal) auditFiles() error {
	expected := j.listPaths(j.operations)
	renderedPath := filepath.Join(j.storage, "audit")
	err := walkRoots(j.roots, func(path string, mode fs.FileMode) error {
		file, exists := expected[path]
		delete(expected, path)
		if !exists || file.mode.IsDir() != mode.IsDir() {
			return fmt.Errorf("%s is not in the journal", path)
		}
		if mode.IsDir() {
			return nil
		}
		defer os.Remove(renderedPath)
		if err := j.renderFile(renderedPath, file.node, j.operations); err != nil {
			return err
		}
		return compareSparseFiles(renderedPath, path)
	})
	if err == nil && len(expected) > 0 {
		return fmt.Errorf("%s is in the journal, but does not exist", slices.Min(slices.Collect(maps.Keys(expected))))
	}
	return err
}

// renderFile creates a file at path with the node's content after operations.
func (j *journal) renderFile(path string, node nodeID, operations []operation) error {
	if err := copySparseFile(j.getStoragePath(node), path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return applyFileChanges(path, node, operations)
}

// applyFileChanges applies the node's writes and resizes among operations to the file at path, which it may create.
func applyFileChanges(path string, node nodeID, operations []operation) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	for _, o := range operations {
		switch {
		case err != nil || o.node != node:
		case o.kind == Write:
			_, err = file.WriteAt(o.data, o.offset)
		case o.kind == Resize:
			err = file.Truncate(o.offset)
		}
	}
	return errors.Join(err, file.Close())
}

// readDataChunks calls visit for the parts of file that are not holes, and returns the file's size. WAL segments
// are preallocated, so most of their 64 MB is usually a hole.
func readDataChunks(file *os.File, visit func(offset int64, data []byte) error) (size int64, err error) {
	if size, err = file.Seek(0, io.SeekEnd); err != nil {
		return 0, err
	}
	buffer := make([]byte, min(size, 128<<10))
	for offset := findData(file, 0, size); offset < size; {
		data := buffer[:min(int64(len(buffer)), size-offset)]
		if _, err := file.ReadAt(data, offset); err != nil {
			return 0, err
		}
		if bytes.Count(data, []byte{0}) < len(data) {
			if err := visit(offset, data); err != nil {
				return 0, err
			}
		}
		offset = findData(file, offset+int64(len(data)), size)
	}
	return size, nil
}

func copySparseFile(sourcePath, targetPath string) error {
	source, err := os.Open(sourcePath)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(targetPath, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	size, err := readDataChunks(source, func(offset int64, data []byte) error {
		_, err := target.WriteAt(data, offset)
		return err
	})
	return errors.Join(err, target.Truncate(size), target.Close())
}

func compareSparseFiles(expectedPath, actualPath string) error {
	var files [2]*os.File
	for i, path := range []string{expectedPath, actualPath} {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		files[i] = file
	}
	var sizes [2]int64
	var otherData []byte
	for i, file := range files {
		var err error
		sizes[i], err = readDataChunks(file, func(offset int64, data []byte) error {
			otherData = slices.Grow(otherData[:0], len(data))[:len(data)]
			count, err := files[1-i].ReadAt(otherData, offset)
			if errors.Is(err, io.EOF) { // The comparison of sizes reports it.
				err = nil
			}
			if err == nil && !bytes.Equal(data[:count], otherData[:count]) {
				return fmt.Errorf("%s differs from the journal in the %d bytes at offset %d", actualPath, count, offset)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if sizes[0] != sizes[1] {
		return fmt.Errorf("%s has %d bytes, but %d in the journal", actualPath, sizes[1], sizes[0])
	}
	return nil
}
