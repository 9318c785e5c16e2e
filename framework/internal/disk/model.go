package disk

import (
	"maps"
	"math/rand/v2"
	"slices"
)

// sectorSize is the unit that a disk writes atomically.
const sectorSize = 512

// Loss says what a crash does to unsynced operations.
type Loss int

// The kinds of loss.
const (
	// LoseWrites discards all of them.
	LoseWrites Loss = iota
	// TearWrites keeps, for each sector, a random prefix of the writes to it, and a random prefix of the
	// directory changes.
	TearWrites
	// KeepWrites keeps all of them, as when only the process dies.
	KeepWrites
)

// Model says which operations persist across a crash.
type Model struct {
	// Loss applies to the unsynced operations. The default is LoseWrites.
	Loss Loss
	// Seed determines the choices of TearWrites.
	Seed uint64
	// RequireDirectorySync makes a rename or removal durable only by a sync of its directory, and a creation also
	// by a sync of the new file or of one below it. By default any later sync makes a directory change durable, as
	// a journal commit of ext4 does.
	RequireDirectorySync bool
}

func (m Model) String() string {
	text := [...]string{"unsynced writes lost", "unsynced writes torn", "unsynced writes kept"}[m.Loss]
	if m.RequireDirectorySync {
		text += ", unsynced directory changes lost"
	}
	return text
}

// newDurabilityPredicate returns a function that reports whether a sync in operations covers one of them.
func newDurabilityPredicate(operations []operation, requireDirectorySync bool) func(operation) bool {
	syncedByNode, syncedByAny := map[nodeID]int{}, 0
	for _, o := range operations {
		if o.kind == Sync {
			syncedByNode[o.node] = max(syncedByNode[o.node], o.syncedSequence)
			syncedByAny = max(syncedByAny, o.syncedSequence)
		}
	}
	syncedBySubtree := maps.Clone(syncedByNode)
	for _, o := range slices.Backward(operations) {
		if o.kind == Create {
			syncedBySubtree[o.parent] = max(syncedBySubtree[o.parent], syncedBySubtree[o.node])
		}
	}
	return func(o operation) bool {
		switch {
		case o.kind == Sync:
			return true
		case o.kind&directoryChanges == 0:
			return o.sequence <= syncedByNode[o.node]
		case !requireDirectorySync:
			return o.sequence <= syncedByAny
		case o.kind == Create:
			return o.sequence <= max(syncedByNode[o.parent], syncedBySubtree[o.node])
		case o.kind == Rename:
			return o.sequence <= syncedByNode[o.newParent]
		}
		return o.sequence <= syncedByNode[o.parent]
	}
}

// selectPersisted returns the operations that are on the disk after a crash, in order, with torn writes split into
// sectors. It also counts the operations that were lost in whole or in part.
func (m Model) selectPersisted(operations []operation) (persisted []operation, lostCount int) {
	if m.Loss == KeepWrites {
		return operations, 0
	}
	isDurable := newDurabilityPredicate(operations, m.RequireDirectorySync)
	random := rand.New(rand.NewPCG(m.Seed, 0))
	// Half of the torn images keep all directory changes. Otherwise few would include a file that was created last.
	keepProbability, keepsDirectoryChanges := 0.0, false
	if m.Loss == TearWrites {
		keepProbability, keepsDirectoryChanges = 0.3+0.65*random.Float64(), random.IntN(2) == 0
	}
	// A stream is a sequence of operations that reach the disk in order: after one is lost, so are the later ones.
	type stream struct {
		node   nodeID
		sector int64
	}
	const metadata = -1
	interrupted := map[stream]bool{}
	drawPersistence := func(s stream) bool {
		interrupted[s] = interrupted[s] || random.Float64() >= keepProbability
		return !interrupted[s]
	}
	for _, o := range operations {
		switch {
		case isDurable(o),
			o.kind&directoryChanges != 0 && (keepsDirectoryChanges || drawPersistence(stream{sector: metadata})),
			o.kind == Resize && drawPersistence(stream{o.node, metadata}):
			persisted = append(persisted, o)
		// A write after a lost resize is lost too: the file system has not recorded its blocks.
		case o.kind == Write && m.Loss == TearWrites && !interrupted[stream{o.node, metadata}]:
			isComplete := true
			for remainder := o; len(remainder.data) > 0; {
				part := remainder
				part.data = part.data[:min(len(part.data), int(sectorSize-part.offset%sectorSize))]
				if drawPersistence(stream{o.node, part.offset / sectorSize}) {
					persisted = append(persisted, part)
				} else {
					isComplete = false
				}
				remainder.offset, remainder.data = part.offset+int64(len(part.data)), remainder.data[len(part.data):]
			}
			if !isComplete {
				lostCount++
			}
		default:
			lostCount++
		}
	}
	return persisted, lostCount
}
