package disk

import (
	"bytes"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// journalBuilder appends operations on the files of the directory "data" to a journal.
type journalBuilder struct {
	*journal
	root      string
	directory nodeID
	files     map[string]nodeID
}

func newJournalBuilder(t require.TestingT, parent string) *journalBuilder {
	scratchDirectory, err := os.MkdirTemp(parent, "")
	require.NoError(t, err)
	root := filepath.Join(scratchDirectory, "data")
	require.NoError(t, os.Mkdir(root, 0o700))
	j, err := newJournal([]string{root}, scratchDirectory)
	require.NoError(t, err)
	return &journalBuilder{j, root, j.lastNode, map[string]nodeID{}}
}

// step is an operation by file name. The name "." is the directory.
type step struct {
	kind           Kind
	name, argument string
	offset         int64
}

func (b *journalBuilder) appendSteps(steps ...step) {
	for _, s := range steps {
		if s.kind == Create {
			b.files[s.name] = b.allocateNode()
		}
		o := operation{
			kind: s.kind, node: b.files[s.name], mode: 0o600, name: s.name, offset: s.offset,
			parent: b.directory, newParent: b.directory, newName: s.argument, syncedSequence: b.lastSequence,
		}
		switch {
		case s.name == ".":
			o.node, o.mode = b.directory, fs.ModeDir
		case s.kind == Write:
			o.data = []byte(s.argument)
		case s.kind == Rename:
			b.files[s.argument] = o.node
			fallthrough
		case s.kind == Remove:
			delete(b.files, s.name)
		}
		b.appendOperation(o)
	}
}

func (b *journalBuilder) readImage(t require.TestingT, model Model) map[string]string {
	persisted, _ := model.selectPersisted(b.operations)
	require.NoError(t, b.writeImage(persisted))
	return readFiles(t, b.root)
}

// readFiles maps the relative path of each regular file below root to its content.
func readFiles(t require.TestingT, root string) map[string]string {
	files := map[string]string{}
	require.NoError(t, walkRoots([]string{root}, func(path string, mode fs.FileMode) error {
		if mode.IsDir() {
			return nil
		}
		content, err := os.ReadFile(path)
		files[filepath.ToSlash(path[len(root)+1:])] = string(content)
		return err
	}))
	return files
}

func TestImageHoldsWhatTheModelMakesDurable(t *testing.T) {
	type files = map[string]string
	durableFile := []step{{kind: Create, name: "a"}, {kind: Write, name: "a", argument: "one"}, {kind: Sync, name: "a"}}
	rename := step{kind: Rename, name: "a", argument: "b"}
	for name, test := range map[string]struct {
		steps                []step
		lost, strict, intact files
	}{
		"synced write":   {nil, files{"a": "one"}, files{"a": "one"}, files{"a": "one"}},
		"unsynced write": {[]step{{Write, "a", "two", 2}}, files{"a": "one"}, files{"a": "one"}, files{"a": "ontwo"}},
		"unsynced resize": {
			[]step{{kind: Resize, name: "a", offset: 1}}, files{"a": "one"}, files{"a": "one"}, files{"a": "o"},
		},
		"directory sync covers no data": {
			[]step{{kind: Create, name: "b"}, {Write, "b", "two", 0}, {kind: Sync, name: "."}},
			files{"a": "one", "b": ""}, files{"a": "one", "b": ""}, files{"a": "one", "b": "two"},
		},
		"unsynced rename":  {[]step{rename}, files{"a": "one"}, files{"a": "one"}, files{"b": "one"}},
		"unsynced removal": {[]step{{kind: Remove, name: "a"}}, files{"a": "one"}, files{"a": "one"}, files{}},
		"rename and file sync": {
			[]step{rename, {kind: Sync, name: "b"}}, files{"b": "one"}, files{"a": "one"}, files{"b": "one"},
		},
		"rename and directory sync": {
			[]step{rename, {kind: Sync, name: "."}}, files{"b": "one"}, files{"b": "one"}, files{"b": "one"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newJournalBuilder(t, t.TempDir())
			b.appendSteps(slices.Concat(durableFile, test.steps)...)
			require.Equal(t, test.lost, b.readImage(t, Model{}))
			require.Equal(t, test.strict, b.readImage(t, Model{RequireDirectorySync: true}))
			require.Equal(t, test.intact, b.readImage(t, Model{Loss: KeepWrites}))
		})
	}
}

func drawStep(t *rapid.T, existing []string) step {
	name := rapid.SampledFrom([]string{"a", "b", "c"}).Draw(t, "name")
	if !slices.Contains(existing, name) {
		return step{kind: Create, name: name}
	}
	s := step{kind: rapid.SampledFrom([]Kind{Write, Write, Write, Sync, Sync, Resize, Rename, Remove}).Draw(t, "kind"), name: name}
	s.offset = rapid.Int64Range(0, 1500).Draw(t, "offset")
	if s.argument = name + "'"; s.kind == Write {
		s.argument = string(bytes.Repeat([]byte{rapid.ByteMin(1).Draw(t, "byte")}, rapid.IntRange(1, 1500).Draw(t, "size")))
	}
	return s
}

func TestCompactionChangesNoImage(t *testing.T) {
	parent := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		compacted, complete := newJournalBuilder(t, parent), newJournalBuilder(t, parent)
		for range rapid.IntRange(1, 25).Draw(t, "count") {
			s := drawStep(t, slices.Collect(maps.Keys(complete.files)))
			compacted.appendSteps(s)
			complete.appendSteps(s)
			if rapid.IntRange(0, 4).Draw(t, "compact") == 0 {
				require.NoError(t, compacted.compactOperations())
			}
		}
		for _, model := range []Model{{}, {Loss: TearWrites, Seed: rapid.Uint64().Draw(t, "seed")}, {Loss: KeepWrites}} {
			require.Equal(t, complete.readImage(t, model), compacted.readImage(t, model), model)
		}
		require.NoError(t, compacted.auditFiles())
		stored, err := os.ReadDir(compacted.storage)
		require.NoError(t, err)
		require.Len(t, stored, len(compacted.base)-1, "the storage has one file for each file of the base")
	})
}

func TestTornSectorHoldsAPrefixOfItsWrites(t *testing.T) {
	const fileSize = 6 * sectorSize
	parent, mixedImageCount := t.TempDir(), 0
	rapid.Check(t, func(t *rapid.T) {
		b := newJournalBuilder(t, parent)
		content := bytes.Repeat([]byte{0xff}, fileSize)
		b.appendSteps(step{kind: Create, name: "a"}, step{Write, "a", string(content), 0}, step{kind: Sync, name: "a"})
		versions := []string{string(content)}
		for i := range rapid.IntRange(1, 5).Draw(t, "count") {
			offset := rapid.IntRange(0, fileSize-1).Draw(t, "offset")
			data := bytes.Repeat([]byte{byte(i)}, rapid.IntRange(1, fileSize-offset).Draw(t, "size"))
			b.appendSteps(step{Write, "a", string(data), int64(offset)})
			copy(content[offset:], data)
			versions = append(versions, string(content))
		}
		actual := b.readImage(t, Model{Loss: TearWrites, Seed: rapid.Uint64().Draw(t, "seed")})["a"]
		require.Len(t, actual, fileSize)
		for offset := 0; offset < fileSize; offset += sectorSize {
			require.True(t, slices.ContainsFunc(versions, func(version string) bool {
				return version[offset:][:sectorSize] == actual[offset:][:sectorSize]
			}), "the sector at offset %d", offset)
		}
		if !slices.Contains(versions, actual) {
			mixedImageCount++
		}
	})
	require.Positive(t, mixedImageCount, "no write was torn")
}

func TestJournalMemoryIsBoundedWithoutSyncs(t *testing.T) {
	b := newJournalBuilder(t, t.TempDir())
	b.memoryLimit = 64 << 10
	b.appendSteps(step{kind: Create, name: "a"})
	d, data := &Disk{journal: b.journal}, bytes.Repeat([]byte("x"), 1000)
	for i := range int64(500) {
		d.appendOperation(operation{kind: Write, node: b.files["a"], offset: i * 1000, data: data})
		require.LessOrEqual(t, len(b.operations)*len(data), b.memoryLimit)
	}
	require.NoError(t, d.Err())
	require.Len(t, b.readImage(t, Model{Loss: KeepWrites})["a"], 500_000)
	writtenBack := len(b.readImage(t, Model{})["a"])
	require.True(t, writtenBack > 400_000 && writtenBack < 500_000, "%d bytes were written back", writtenBack)
}

func TestAuditReportsEveryDifference(t *testing.T) {
	for expected, changeFile := range map[string]func(path string) error{
		"differs from the journal": func(path string) error { return os.WriteFile(path, []byte("onE"), 0o600) },
		"has 2 bytes":              func(path string) error { return os.Truncate(path, 2) },
		"has 1048576 bytes":        func(path string) error { return os.Truncate(path, 1<<20) },
		"does not exist":           os.Remove,
		"is not in the journal":    func(path string) error { return os.Mkdir(path+"2", 0o700) },
	} {
		b := newJournalBuilder(t, t.TempDir())
		b.appendSteps(step{kind: Create, name: "a"}, step{Write, "a", "one", 0})
		b.readImage(t, Model{Loss: KeepWrites})
		require.NoError(t, b.auditFiles())
		require.NoError(t, changeFile(filepath.Join(b.root, "a")))
		require.ErrorContains(t, b.auditFiles(), expected)
	}
}

func TestCrashPointsCoverEveryPrefix(t *testing.T) {
	parent := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		b := newJournalBuilder(t, parent)
		for range rapid.IntRange(1, 15).Draw(t, "count") {
			b.appendSteps(drawStep(t, slices.Collect(maps.Keys(b.files))))
		}
		formatImage := func(model Model, position int, kinds Kind) string {
			persisted, _ := model.selectPersisted(b.operations[:position])
			return fmt.Sprint(slices.DeleteFunc(slices.Clone(persisted), func(o operation) bool { return o.kind&kinds == 0 }))
		}
		points := (&Recording{journal: b.journal}).ListCrashPoints(1, 0)
		for position := range len(b.operations) + 1 {
			for model, kinds := range map[Model]Kind{{}: ^Sync, {Loss: KeepWrites}: ^Sync, {RequireDirectorySync: true}: Write | Rename} {
				require.True(t, slices.ContainsFunc(points, func(p CrashPoint) bool {
					return p.Position >= position && formatImage(p.Model, p.Position, kinds) == formatImage(model, position, kinds)
				}), "no crash point has the image of position %d with %s", position, model)
			}
		}
	})
}

func TestClassifyFile(t *testing.T) {
	for name, expected := range map[string]Class{
		"0000000000000000-0000000000000000.wal": WAL, "0.tmp": WAL, "db": Database, "db.tmp.123": DefragmentationCopy,
		"0000000000000002-0000000000000015.snap": RaftSnapshot, "0000000000000015.snap.db": ReceivedSnapshot,
		"tmp123": ReceivedSnapshot, ".touch": OtherFile,
	} {
		require.Equal(t, expected, classifyFile(name, 0o600), name)
	}
	require.Equal(t, Directory, classifyFile("db", fs.ModeDir))
}
