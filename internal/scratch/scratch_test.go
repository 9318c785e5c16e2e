package scratch

import (
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRemoveStaleDirectoriesRemovesOnlyAbandoned(t *testing.T) {
	root := t.TempDir()
	t.Setenv("TMPDIR", root)
	live, err := New()
	require.NoError(t, err)
	abandoned, err := New()
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(abandoned.Path, "data"), nil, 0o600))
	require.NoError(t, abandoned.lock.Unlock())
	foreign := filepath.Join(root, prefix+"of-a-user", "notes")
	require.NoError(t, os.MkdirAll(foreign, 0o700))
	require.True(t, IsAbandoned(abandoned.Path))
	require.False(t, IsAbandoned(live.Path))

	RemoveStaleDirectories()

	require.NoDirExists(t, abandoned.Path)
	require.True(t, IsAbandoned(abandoned.Path))
	require.DirExists(t, foreign)
	require.DirExists(t, live.Path)
	require.NoError(t, live.Remove())
	require.NoDirExists(t, live.Path)
}

func TestConcurrentCleanupKeepsLiveDirectories(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	var workers sync.WaitGroup
	for range 8 {
		workers.Go(func() {
			for range 100 {
				d, err := New()
				if !assert.NoError(t, err) {
					return
				}
				RemoveStaleDirectories()
				assert.NoError(t, os.WriteFile(filepath.Join(d.Path, "data"), nil, 0o600))
				assert.NoError(t, d.Remove())
			}
		})
	}
	workers.Wait()
}

func TestPathIsPortableForAnyTMPDIR(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows does not use TMPDIR")
	}
	t.Chdir(t.TempDir())
	long := strings.Repeat(strings.Repeat("x", 200)+"/", 4)
	for _, name := range []string{"relative", "a=b", "a b", "a,b", "a:b", "a%zz", "a#b", "a?b", `a'"b`, "a$(b)", "a[b*", "é", long} {
		require.NoError(t, os.MkdirAll(name, 0o700))
		t.Setenv("TMPDIR", name)
		d, err := New()
		require.NoError(t, err)
		require.Regexp(t, `^/[\w./-]{1,170}$`, d.Path)
		require.DirExists(t, filepath.Join(name, filepath.Base(d.Path)), "the data belongs in TMPDIR")
		require.False(t, IsAbandoned(d.Path))

		require.NoError(t, d.Remove())
		require.DirExists(t, name)
		require.Empty(t, ListDirectories())
		if d.alias != nil {
			require.NoDirExists(t, d.alias.Path)
		}
	}
}
