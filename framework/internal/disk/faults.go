package disk

import (
	"fmt"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
)

// Selector selects file operations. The zero value selects all.
type Selector struct {
	// Operations is the set of kinds to select. The default is all kinds.
	Operations Kind
	// Files is the set of classes to select. A rename has the class of its source. The default is all classes.
	Files Class
}

func (s Selector) matchOperation(o operation) bool {
	return (s.Operations == 0 || s.Operations&o.kind != 0) && (s.Files == 0 || s.Files&o.class() != 0)
}

func (s Selector) String() string { return fmt.Sprintf("%s of %s", s.Operations, s.Files) }

// Fault delays the selected operations or makes them fail.
type Fault struct {
	Selector
	// Errno, if not 0, is returned to the process, and the operation is not executed.
	Errno syscall.Errno
	// Latency elapses before the operation is executed. RemoveFault ends it early.
	Latency time.Duration

	hitCount atomic.Int64
	removed  chan struct{}
}

// HitCount is the number of operations that the fault has affected.
func (f *Fault) HitCount() int { return int(f.hitCount.Load()) }

// AddFault puts f into effect, also for later processes, until RemoveFault.
func (d *Disk) AddFault(f *Fault) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f.removed = make(chan struct{})
	d.faults = append(d.faults, f)
}

// RemoveFault ends f and resumes the operations that it delays. It reports whether f was in effect.
func (d *Disk) RemoveFault(f *Fault) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	index := slices.Index(d.faults, f)
	if index >= 0 {
		d.faults = slices.Delete(d.faults, index, index+1)
		close(f.removed)
	}
	return index >= 0
}
