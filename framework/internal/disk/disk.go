package disk

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	"github.com/etcdconform/etcdconform/internal/process"
)

// Disk is the simulated storage of one member. Like a page cache, it keeps unsynced writes from one process to the
// next. It runs one process at a time.
type Disk struct {
	scratchDirectory string

	mu sync.Mutex
	// journal is nil if the real files are the durable state.
	journal   *journal
	recording *Recording
	faults    []*Fault
	// running is true from Start until the audit after the process's exit. suspended stops the execution of calls.
	running, suspended bool
	// operationCount is the number of operations of all processes so far.
	operationCount int
	// err is the first failure of the supervisor or of an audit.
	err error
}

// New returns a disk that keeps its own files below scratchDirectory. The caller removes that directory.
func New(scratchDirectory string) *Disk { return &Disk{scratchDirectory: scratchDirectory} }

// Process is a supervised process.
type Process struct {
	*process.Process
	done chan struct{}
}

// Done is closed when the process has exited and the audit is complete.
func (p *Process) Done() <-chan struct{} { return p.done }

// Err returns the first failure of the supervisor or of an audit. After one, the journal is unreliable.
func (d *Disk) Err() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.err
}

func (d *Disk) recordError(err error) { d.err = cmp.Or(d.err, err) }

// openJournal continues the journal if the directories are unchanged since the last process exited. Otherwise the
// caller has replaced or edited files, and their content counts as durable.
func (d *Disk) openJournal(directories []string) error {
	roots, err := resolveRoots(directories)
	if err != nil || d.journal != nil && slices.Equal(roots, d.journal.roots) && d.journal.auditFiles() == nil {
		return err
	}
	if err := d.discardJournal(); err != nil {
		return err
	}
	j, err := newJournal(roots, d.scratchDirectory)
	if err == nil {
		d.journal = j
	}
	return err
}

func (d *Disk) discardJournal() error {
	if d.recording != nil {
		d.recording.err = errors.New("the files were replaced during the recording")
		d.recording = nil
	}
	if d.journal == nil {
		return nil
	}
	storage := d.journal.storage
	d.journal = nil
	return os.RemoveAll(storage)
}

func (d *Disk) appendOperation(o operation) {
	d.operationCount++
	if d.journal.appendOperation(o); d.journal.memorySize > d.journal.memoryLimit {
		d.recordError(d.journal.compactOperations())
	}
	if r := d.recording; r != nil {
		if r.journal.appendOperation(o); r.journal.memorySize > recordingMemoryLimit {
			r.err = fmt.Errorf("the recording exceeds its limit of %d MiB", recordingMemoryLimit>>20)
			r.journal.operations, d.recording = nil, nil
		}
	}
}

// Suspend blocks every further file operation of the running process, which the caller must then kill. Suspending
// several disks before the first kill makes them lose power at the same point.
func (d *Disk) Suspend() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.suspended = true
}

// PowerOff replaces the real files with what model leaves of them, and returns the number of operations that were
// lost in whole or in part. The process must have exited.
func (d *Disk) PowerOff(model Model) (lostCount int, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.err != nil:
		return 0, d.err
	case d.running:
		return 0, errors.New("the process is still running")
	case d.operationCount == 0:
		return 0, errors.New("the journal has recorded no file operation")
	// Files that the caller has edited since the process exited count as durable, and must not be overwritten.
	case d.journal != nil && d.journal.auditFiles() == nil:
		var persisted []operation
		persisted, lostCount = model.selectPersisted(d.journal.operations)
		err = d.journal.writeImage(persisted)
	}
	return lostCount, errors.Join(err, d.discardJournal())
}
