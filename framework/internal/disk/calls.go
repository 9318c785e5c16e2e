//go:build linux && (amd64 || arm64)

package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// maximumWriteSize bounds the memory for one write. A longer one is cut short, as the kernel may do.
const maximumWriteSize = 8 << 20

// call is a decoded system call on a journaled file. Its kind is 0 if it changes nothing.
type call struct {
	operation
	// execute performs the call on the real files and, if it succeeds, journals it.
	execute func() response
}

// newCall returns a call that journals o if perform succeeds.
func (s *supervisor) newCall(o operation, perform func(*operation) error) *call {
	c := &call{operation: o}
	c.execute = func() response {
		err := perform(&c.operation)
		if err == nil {
			s.disk.appendOperation(c.operation)
		}
		return newResponse(0, err)
	}
	return c
}

// decodeCall returns nil for a call that the kernel can execute, because it changes no journaled file.
func (s *supervisor) decodeCall(n *notification) (*call, error) {
	var c *call
	var err error
	switch n.number {
	case unix.SYS_OPENAT, unix.SYS_MKDIRAT, unix.SYS_UNLINKAT, unix.SYS_RENAMEAT, unix.SYS_RENAMEAT2:
		c, err = s.decodePathCall(n)
	case unix.SYS_COPY_FILE_RANGE:
		c, err = s.decodeCopy(n)
	default:
		c, err = s.decodeDescriptorCall(n)
	}
	// The caller passed a bad address or descriptor, or is exiting. The kernel reports that to it.
	if errors.Is(err, unix.EFAULT) || errors.Is(err, unix.ESRCH) || errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return c, err
}

// findNode returns the journal's node for the file at path, or 0.
func (s *supervisor) findNode(path string) (nodeID, fs.FileInfo) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, nil
	}
	return s.nodes[getInodeKey(info)], info
}

// findEntryKey returns the directory entry that path names. Its parent is 0 if the entry is not journaled.
func (s *supervisor) findEntryKey(path string) entryKey {
	directory, name := filepath.Split(strings.TrimRight(path, "/"))
	parent, _ := s.findNode(directory)
	isAnchor := false
	for _, root := range s.disk.journal.roots {
		if s.disk.journal.anchors[filepath.Dir(root)] == parent {
			if isAnchor = true; filepath.Base(root) == name {
				return entryKey{parent, name}
			}
		}
	}
	if isAnchor {
		parent = 0
	}
	return entryKey{parent, name}
}

func (s *supervisor) decodePathCall(n *notification) (*call, error) {
	path, err := n.readPath(0)
	if err != nil {
		return nil, err
	}
	key := s.findEntryKey(path)
	if key.parent == 0 {
		if n.number == unix.SYS_OPENAT && strings.HasSuffix(path, ".wal") {
			return nil, fmt.Errorf("the process writes %s, which is outside the journaled directories", path)
		}
		return nil, nil
	}
	o := operation{parent: key.parent, name: key.name}
	node, info := s.findNode(path)
	if node != 0 {
		o.node, o.mode = node, info.Mode()
	}
	switch {
	case info != nil && node == 0: // A file that bypassed the journal, which the audit reports.
	case n.number == unix.SYS_OPENAT:
		return s.decodeOpen(n, path, o), nil
	case n.number == unix.SYS_MKDIRAT && node == 0:
		o.kind, o.mode = Create, fs.ModeDir
		return s.newCall(o, func(o *operation) error {
			if err := unix.Mkdir(path, uint32(n.arguments[2])); err != nil {
				return err
			}
			return s.registerNode(path, o)
		}), nil
	case n.number == unix.SYS_MKDIRAT || node == 0: // The kernel returns EEXIST or ENOENT.
	case n.number == unix.SYS_UNLINKAT:
		o.kind = Remove
		return s.newCall(o, func(*operation) error {
			return s.unregisterNode(info, unix.Unlinkat(unix.AT_FDCWD, path, int(n.arguments[2])))
		}), nil
	default:
		return s.decodeRename(n, path, o)
	}
	return nil, nil
}

// registerNode gives the new file at path a node, and sets it in o.
func (s *supervisor) registerNode(path string, o *operation) error {
	info, err := os.Stat(path)
	if err == nil {
		o.node, o.mode = s.disk.journal.allocateNode(), info.Mode()
		s.nodes[getInodeKey(info)] = o.node
	}
	return err
}

// unregisterNode removes an unlinked file from nodes, since its inode number can be reused. It does nothing if info
// is nil or unlinkErr is not, and returns unlinkErr.
func (s *supervisor) unregisterNode(info fs.FileInfo, unlinkErr error) error {
	if info != nil && unlinkErr == nil {
		delete(s.nodes, getInodeKey(info))
	}
	return unlinkErr
}

func (s *supervisor) decodeOpen(n *notification, path string, o operation) *call {
	flags := int(n.arguments[2])
	switch {
	case o.node == 0 && flags&unix.O_CREAT == 0:
		return nil
	case o.node == 0:
		o.kind = Create
	case flags&unix.O_TRUNC != 0:
		o.kind = Resize
	}
	return &call{o, func() response {
		return s.transferDescriptor(n, 0, flags&unix.O_CLOEXEC != 0, func() (int, error) {
			descriptor, err := unix.Open(path, flags|unix.O_CLOEXEC, uint32(n.arguments[3]))
			if err == nil && o.kind == Create {
				s.disk.recordError(s.registerNode(fmt.Sprintf("/proc/self/fd/%d", descriptor), &o))
			}
			if err == nil && o.kind != 0 {
				s.disk.appendOperation(o)
			}
			return descriptor, err
		})
	}}
}

func (s *supervisor) decodeRename(n *notification, path string, o operation) (*call, error) {
	targetPath, err := n.readPath(2)
	if err != nil {
		return nil, err
	}
	var flags uint
	if n.number == unix.SYS_RENAMEAT2 {
		flags = uint(n.arguments[4])
	}
	target := s.findEntryKey(targetPath)
	replacedNode, replaced := s.findNode(targetPath)
	if target.parent == 0 || replacedNode == o.node || flags&^unix.RENAME_NOREPLACE != 0 {
		return nil, nil
	}
	o.kind, o.newParent, o.newName = Rename, target.parent, target.name
	return s.newCall(o, func(*operation) error {
		return s.unregisterNode(replaced, unix.Renameat2(unix.AT_FDCWD, path, unix.AT_FDCWD, targetPath, flags))
	}), nil
}

func (s *supervisor) decodeDescriptorCall(n *notification) (*call, error) {
	descriptor := int(int32(n.arguments[0]))
	link := n.getDescriptorPath(descriptor)
	node, info := s.findNode(link)
	if node == 0 {
		return nil, nil
	}
	// The link has the current path, also after a rename.
	path, err := os.Readlink(link)
	if err != nil {
		return nil, err
	}
	o := operation{node: node, mode: info.Mode(), name: filepath.Base(path)}
	switch n.number {
	case unix.SYS_DUP, unix.SYS_FCNTL:
		return s.decodeDuplicate(n)
	case unix.SYS_FSYNC, unix.SYS_FDATASYNC:
		o.kind = Sync
		return s.newCall(o, func(*operation) error { return nil }), nil
	}
	fields, err := n.readProcFields(fmt.Sprintf("fdinfo/%d", descriptor), "pos", "flags")
	if err != nil || fields[1]&unix.O_ACCMODE == unix.O_RDONLY {
		return nil, err
	}
	switch n.number {
	case unix.SYS_FTRUNCATE:
		o.offset = int64(n.arguments[1])
	case unix.SYS_FALLOCATE:
		if n.arguments[1] != 0 { // Of the modes, etcd uses only KEEP_SIZE, which changes no content.
			return nil, nil
		}
		o.offset = max(info.Size(), int64(n.arguments[2]+n.arguments[3])) // The file stays sparse.
	default:
		return s.decodeWrite(n, path, o, info.Size(), fields[0], fields[1])
	}
	o.kind = Resize
	return s.newCall(o, func(*operation) error { return unix.Truncate(path, o.offset) }), nil
}

// decodeWrite decodes a write to a descriptor with this position and these flags, on a file of fileSize bytes.
func (s *supervisor) decodeWrite(n *notification, path string, o operation, fileSize, position, flags int64) (*call, error) {
	if n.arguments[2] == 0 {
		return nil, nil
	}
	// Only the kernel can advance the caller's position. It does so by repeating the write, with the same bytes.
	isRepeated := n.number == unix.SYS_WRITE && flags&unix.O_APPEND == 0
	size := min(n.arguments[2], maximumWriteSize)
	switch o.kind, o.offset = Write, int64(n.arguments[3]); {
	case isRepeated:
		o.offset, size = position, min(n.arguments[2], 1<<31-4096)
	case flags&unix.O_APPEND != 0:
		o.offset = fileSize
	}
	var err error
	if o.data, err = n.readMemory(n.arguments[1], int(size)); err != nil {
		return nil, err
	}
	return &call{o, func() response {
		descriptor, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			s.disk.recordError(fmt.Errorf("opening %s: %w", path, err))
			return newResponse(0, err)
		}
		defer unix.Close(descriptor)
		count, err := unix.Pwrite(descriptor, o.data, o.offset)
		if err != nil {
			return newResponse(0, err)
		}
		o.data = o.data[:count]
		s.disk.appendOperation(o)
		if flags&unix.O_DSYNC != 0 {
			s.disk.appendOperation(operation{kind: Sync, node: o.node, mode: o.mode, name: o.name, syncedSequence: s.disk.journal.lastSequence})
		}
		if isRepeated {
			return continueResponse
		}
		return newResponse(count, nil)
	}}, nil
}

// decodeCopy decodes copy_file_range. It journals the copy of a whole file into an empty one, without the holes: a WAL
// repair copies a 64 MB segment, which would otherwise take 2,000 calls. Other copies get ENOSYS, on which callers fall
// back to read and write.
func (s *supervisor) decodeCopy(n *notification) (*call, error) {
	sourceDescriptor, targetDescriptor := int(int32(n.arguments[0])), int(int32(n.arguments[2]))
	sourceLink, targetLink := n.getDescriptorPath(sourceDescriptor), n.getDescriptorPath(targetDescriptor)
	node, target := s.findNode(targetLink)
	if node == 0 {
		return nil, nil
	}
	source, statErr := os.Stat(sourceLink)
	path, linkErr := os.Readlink(targetLink)
	sourcePosition, sourceErr := n.readProcFields(fmt.Sprintf("fdinfo/%d", sourceDescriptor), "pos")
	targetPosition, targetErr := n.readProcFields(fmt.Sprintf("fdinfo/%d", targetDescriptor), "pos")
	if err := errors.Join(statErr, linkErr, sourceErr, targetErr); err != nil {
		return nil, err
	}
	usesPositions := source.Mode().IsRegular() && n.arguments[1] == 0 && n.arguments[3] == 0
	if usesPositions && sourcePosition[0] >= source.Size() {
		return nil, nil
	}
	if !usesPositions || sourcePosition[0] != 0 || targetPosition[0] != 0 || target.Size() != 0 || n.arguments[4] < uint64(source.Size()) {
		return &call{execute: func() response { return newResponse(0, unix.ENOSYS) }}, nil
	}
	o := operation{kind: Write, node: node, mode: target.Mode(), name: filepath.Base(path)}
	return &call{o, func() response {
		if err := s.copyWholeFile(sourceLink, path, o); err != nil {
			s.disk.recordError(fmt.Errorf("copying a file to %s: %w", path, err))
		}
		return continueResponse // The kernel repeats the copy, which advances both positions.
	}}, nil
}

// copyWholeFile copies a file, and journals that as operations on the node of template.
func (s *supervisor) copyWholeFile(sourcePath, targetPath string, template operation) error {
	source, err := os.Open(sourcePath)
	if errors.Is(err, fs.ErrNotExist) { // The caller has died.
		return nil
	} else if err != nil {
		return err
	}
	defer source.Close()
	applyOperation := func(kind Kind, offset int64, data []byte) error {
		o := template
		o.kind, o.offset, o.data = kind, offset, data
		s.disk.appendOperation(o)
		return applyFileChanges(targetPath, o.node, []operation{o})
	}
	size, err := readDataChunks(source, func(offset int64, data []byte) error { return applyOperation(Write, offset, slices.Clone(data)) })
	if err != nil {
		return err
	}
	return applyOperation(Resize, size, nil)
}

// decodeDuplicate makes the copy of a descriptor a high one too, so that the filter reports writes to it. Where
// pidfd_getfd is forbidden, the kernel makes a low one, and the audit reports any write to that.
func (s *supervisor) decodeDuplicate(n *notification) (*call, error) {
	command, minimum := n.arguments[1], int(n.arguments[2])
	if n.number == unix.SYS_DUP {
		command, minimum = unix.F_DUPFD, 0
	}
	if command != unix.F_DUPFD && command != unix.F_DUPFD_CLOEXEC {
		return nil, nil
	}
	processID, err := n.readProcFields("status", "Tgid")
	return &call{execute: func() response {
		isForbidden := false
		r := s.transferDescriptor(n, minimum, command == unix.F_DUPFD_CLOEXEC, func() (int, error) {
			handle, err := unix.PidfdOpen(int(processID[0]), 0)
			descriptor := -1
			if err == nil {
				defer unix.Close(handle)
				descriptor, err = unix.PidfdGetfd(handle, int(n.arguments[0]), 0)
			}
			isForbidden = err != nil
			return descriptor, err
		})
		if isForbidden {
			return continueResponse
		}
		return r
	}}, err
}
