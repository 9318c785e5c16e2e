// Package disk simulates power loss and disk faults for an unmodified process.
//
// A seccomp filter sends the file system calls of the process to a supervisor in this program, which executes them
// and appends them to a journal. The real files receive every write. The journal tells which writes were synced,
// so it can produce the files that a power loss would leave: an image.
package disk

import (
	"fmt"
	"io/fs"
	"strings"
)

// Kind is a set of kinds of file operation.
type Kind uint

// The kinds of operation.
const (
	Create Kind = 1 << iota
	Write
	Resize
	Sync
	Rename
	Remove

	directoryChanges = Create | Rename | Remove
)

func (k Kind) String() string {
	return formatBitSet(uint(k), "any operation", "create", "write", "resize", "sync", "rename", "remove")
}

// Class is a set of classes of file.
type Class uint

// The classes of file.
const (
	WAL Class = 1 << iota
	Database
	DefragmentationCopy
	RaftSnapshot
	ReceivedSnapshot
	Directory
	OtherFile
)

func (c Class) String() string {
	return formatBitSet(uint(c), "any file",
		"WAL", "database", "defragmentation copy", "raft snapshot", "received snapshot", "directory", "other file")
}

func formatBitSet(set uint, emptyName string, bitNames ...string) string {
	var names []string
	for bit, name := range bitNames {
		if set&(1<<bit) != 0 {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return emptyName
	}
	return strings.Join(names, " or ")
}

// classifyFile derives the class from the base name that etcd gives to a file.
func classifyFile(name string, mode fs.FileMode) Class {
	switch {
	case mode.IsDir():
		return Directory
	case name == "db":
		return Database
	case strings.HasPrefix(name, "db.tmp"):
		return DefragmentationCopy
	case strings.HasSuffix(name, ".wal"), name == "0.tmp", name == "1.tmp":
		return WAL
	case strings.HasSuffix(name, ".snap"):
		return RaftSnapshot
	case strings.HasSuffix(name, ".snap.db"), strings.HasPrefix(name, "tmp"):
		return ReceivedSnapshot
	}
	return OtherFile
}

// nodeID identifies a file or directory in one journal. Unlike an inode number, it is never reused.
type nodeID int

// operation is one entry of the journal.
type operation struct {
	kind Kind
	node nodeID
	mode fs.FileMode
	// name is the node's base name when the operation began.
	name string
	// parent is set for directory changes. newParent and newName are the target of a rename.
	parent, newParent nodeID
	newName           string
	// offset is the start of a write, or the size after a resize.
	offset int64
	data   []byte
	// sequence numbers the entries from 1. A sync covers the entries up to syncedSequence, which is the last one
	// that was complete when the sync began.
	sequence, syncedSequence int
}

func (o operation) class() Class { return classifyFile(o.name, o.mode) }

// memorySize estimates the bytes that the entry occupies.
func (o operation) memorySize() int { return 256 + len(o.data) }

func (o operation) String() string {
	text := o.kind.String() + " " + o.name
	switch o.kind {
	case Write:
		return fmt.Sprintf("%s: %d bytes at offset %d", text, len(o.data), o.offset)
	case Resize:
		return fmt.Sprintf("%s to %d bytes", text, o.offset)
	case Rename:
		return text + " to " + o.newName
	}
	return text
}
