package datadir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func createDirectory(t *testing.T, files map[string]string) string {
	tree := fstest.MapFS{}
	for name, content := range files {
		tree[name] = &fstest.MapFile{Data: []byte(content)}
	}
	dir := filepath.Join(t.TempDir(), "data")
	require.NoError(t, os.CopyFS(dir, tree))
	return dir
}

func requireFileContent(t *testing.T, dir, name, expected string) {
	content, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	require.True(t, expected == string(content), "%s differs", name)
}

func TestCopyPreservesSparseFileContent(t *testing.T) {
	hole := strings.Repeat("\x00", 2<<20+7)
	files := map[string]string{"wal/0.wal": "head" + hole, "snap/db": hole + "middle" + hole + "tail", "empty": "", "snap/db.tmp": "x"}
	from := createDirectory(t, files)
	require.NoError(t, os.WriteFile(filepath.Join(from, "wal", "0.tmp"), nil, 0o600))
	require.NoError(t, CopyDirectory(from, from+".bak"))
	for name, content := range files {
		requireFileContent(t, from+".bak", name, content)
	}
	require.NoFileExists(t, filepath.Join(from+".bak", "wal", "0.tmp"))
}

func TestCopyDoesNotOverwriteTarget(t *testing.T) {
	to := createDirectory(t, map[string]string{"db": "precious"})
	require.ErrorIs(t, CopyDirectory(createDirectory(t, map[string]string{"db": "other"}), to), os.ErrExist)
	requireFileContent(t, to, "db", "precious")
}

func TestCopyRejectsSymlinkAndRemovesPartialCopy(t *testing.T) {
	from := createDirectory(t, map[string]string{"db": "x"})
	if err := os.Symlink(t.TempDir(), filepath.Join(from, "wal")); err != nil {
		t.Skip(err)
	}
	require.ErrorContains(t, CopyDirectory(from, from+".bak"), "wal is neither a file nor a directory")
	require.NoDirExists(t, from+".bak")
}

func TestSwapKeepsEveryBackup(t *testing.T) {
	dir := createDirectory(t, map[string]string{"db": "first"})
	for _, content := range []string{"second", "third"} {
		_, err := ReplaceDirectory(dir, createDirectory(t, map[string]string{"db": content}), dir+".old")
		require.NoError(t, err)
	}
	_, err := ReplaceDirectory(dir, dir+".missing", dir+".old")
	require.ErrorIs(t, err, os.ErrNotExist)
	requireFileContent(t, dir, "db", "third")
	requireFileContent(t, dir+".old", "db", "first")
	requireFileContent(t, dir+".old.1", "db", "second")
}
