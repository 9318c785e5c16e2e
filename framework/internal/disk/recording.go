package disk

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// recordingMemoryLimit is the size of a recording's operations at which it fails.
const recordingMemoryLimit = 256 << 20

// Recording is a journal that is never compacted, so that each prefix of it yields an image.
type Recording struct {
	disk *Disk
	// The disk's mutex guards journal and err.
	journal *journal
	err     error
	// startPosition is the number of unsynced operations from before the recording.
	startPosition int
}

// StartRecording records the operations on directories from now on, across processes, until Recording.Stop.
func (d *Disk) StartRecording(directories []string) (*Recording, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.recording != nil {
		return nil, errors.New("another recording is in progress")
	}
	if !d.running {
		if err := d.openJournal(directories); err != nil {
			return nil, err
		}
	}
	if err := d.journal.compactOperations(); err != nil {
		return nil, err
	}
	clone, err := d.journal.cloneJournal()
	if err != nil {
		return nil, err
	}
	d.recording = &Recording{disk: d, journal: clone, startPosition: len(clone.operations)}
	return d.recording, nil
}

// Position is the number of operations in the recording so far.
func (r *Recording) Position() int {
	r.disk.mu.Lock()
	defer r.disk.mu.Unlock()
	return len(r.journal.operations)
}

// Stop ends the recording. It returns an error if the recording is incomplete or empty.
func (r *Recording) Stop() error {
	r.disk.mu.Lock()
	defer r.disk.mu.Unlock()
	if r.disk.recording == r {
		r.disk.recording = nil
	}
	if r.err == nil && len(r.journal.operations) == r.startPosition {
		return errors.New("the recording has no file operation")
	}
	return errors.Join(r.err, r.disk.err)
}

// CountOperations returns the number of recorded operations that selector selects.
func (r *Recording) CountOperations(selector Selector) (count int) {
	r.disk.mu.Lock()
	defer r.disk.mu.Unlock()
	for i, o := range r.journal.operations {
		if i >= r.startPosition && selector.matchOperation(o) {
			count++
		}
	}
	return count
}

// String lists the operations, each with the position that follows it.
func (r *Recording) String() string {
	r.disk.mu.Lock()
	defer r.disk.mu.Unlock()
	var text strings.Builder
	for i, o := range r.journal.operations {
		fmt.Fprintf(&text, "%d %s\n", i+1, o)
	}
	return text.String()
}

// CrashPoint is a prefix of a recording, and the model of the crash that ends it.
type CrashPoint struct {
	Model
	// Position is the number of operations that were complete at the crash.
	Position int
	// Next is the kind and class of the first incomplete operation. It is zero at the end of the recording.
	Next Selector
	// Ordinal counts, from 1, the recorded operations with the kind and class of Next. Unlike Position, it is
	// mostly stable between runs.
	Ordinal int

	recording *Recording
}

func (p CrashPoint) String() string {
	location := "after the last operation"
	if p.Ordinal > 0 {
		location = fmt.Sprintf("before %s %d of the %s", p.Next.Operations, p.Ordinal, p.Next.Files)
	}
	return fmt.Sprintf("crash %s (position %d; %s)", location, p.Position, p.Model)
}

// ListCrashPoints returns the crash points of a stopped recording. Of the prefixes that have the same image it takes
// the longest, in which the most has been acknowledged. Each prefix that ends in unsynced writes is torn in
// tearCount ways, which depend on seed. RequireDirectorySync is added where it would lose a rename.
func (r *Recording) ListCrashPoints(seed uint64, tearCount int) []CrashPoint {
	var points []CrashPoint
	random := rand.New(rand.NewPCG(seed, 0))
	operations, ordinals := r.journal.operations, map[Selector]int{}
	for position := r.startPosition; position <= len(operations); position++ {
		point := CrashPoint{Position: position, recording: r}
		if position < len(operations) {
			point.Next = Selector{operations[position].kind, operations[position].class()}
			ordinals[point.Next]++
			point.Ordinal = ordinals[point.Next]
		}
		addPoint := func(model Model) {
			point.Model = model
			points = append(points, point)
		}
		// A sync does not change the image in which all writes are kept. Only a sync changes the other images.
		if point.Next.Operations != Sync {
			addPoint(Model{Loss: KeepWrites})
		}
		if point.Next.Operations&^Sync != 0 {
			continue
		}
		addPoint(Model{Loss: LoseWrites})
		persisted, lostCount := Model{}.selectPersisted(operations[:position])
		isStrictlyDurable := newDurabilityPredicate(operations[:position], true)
		if slices.ContainsFunc(persisted, func(o operation) bool { return o.kind == Rename && !isStrictlyDurable(o) }) {
			addPoint(Model{RequireDirectorySync: true})
		}
		for i := 0; i < tearCount && lostCount > 0; i++ {
			addPoint(Model{Loss: TearWrites, Seed: random.Uint64()})
		}
	}
	return points
}

// LoadCrashPoint replaces the real files with the image of point. The process must have exited.
func (d *Disk) LoadCrashPoint(point CrashPoint) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case point.recording == nil || point.recording.disk != d:
		return errors.New("the crash point is not from a recording of this disk")
	case point.Position < 0 || point.Position > len(point.recording.journal.operations):
		return fmt.Errorf("the recording has no position %d", point.Position)
	case d.running:
		return errors.New("the process is still running")
	}
	j := point.recording.journal
	persisted, _ := point.selectPersisted(j.operations[:point.Position])
	return errors.Join(d.err, d.discardJournal(), j.writeImage(persisted))
}
