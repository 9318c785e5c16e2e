//go:build unix

package binaries

import (
	"bytes"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// resolveInChild starts a process that resolves 3.6.1 and prints the path and the error.
func resolveInChild(t *testing.T, r Resolver) (*exec.Cmd, *bytes.Buffer) {
	var output bytes.Buffer
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), childSourceVariable+"=3.6.1",
		"ETCDCONFORM_ORIGIN="+string(r.Policy), "ETCDCONFORM_MIRROR="+r.Mirror, "ETCDCONFORM_CACHE="+r.Cache)
	child.Stdout = &output
	require.NoError(t, child.Start())
	return child, &output
}

// signalWriter closes itself on the first write.
type signalWriter chan struct{}

func (s signalWriter) Write(p []byte) (int, error) {
	select {
	case <-s:
	default:
		close(s)
	}
	return len(p), nil
}

func TestConcurrentProcessesDownloadOnce(t *testing.T) {
	requested, lockWaitSignal := make(chan struct{}), make(signalWriter)
	m := newMirror(t, "3.6.1", overrideArchiveResponse(1, func(m *fakeMirror, w http.ResponseWriter, _ *http.Request) {
		close(requested)
		<-lockWaitSignal
		_, _ = w.Write([]byte(m.archive))
	}))
	r := m.newResolver(t)
	child, output := resolveInChild(t, r)
	<-requested
	r.Progress = lockWaitSignal
	b := mustResolve(t, r, "3.6.1")
	require.NoError(t, child.Wait())
	require.Equal(t, b.Path+"<nil>", output.String())
	require.EqualValues(t, 1, m.downloads.Load())
}

func TestStagingDirectoryIsRemovedOnlyAfterItsProcessExits(t *testing.T) {
	r := newMirror(t, "3.6.1", overrideArchiveResponse(1, sendTruncatedArchiveAndStall)).newResolver(t)
	child, _ := resolveInChild(t, r)
	require.Eventually(t, func() bool { return len(listFiles(t, r.Cache)) == 1 }, 10*time.Second, 10*time.Millisecond)
	half := filepath.Join(r.Cache, listFiles(t, r.Cache)[0])

	_, err := r.Prune(nil)
	require.NoError(t, err)
	require.FileExists(t, half)

	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())
	mustResolve(t, r, "3.6.1")
	require.NoDirExists(t, filepath.Dir(half))
}

func TestCorruptEntryIsDetectedAndReplaced(t *testing.T) {
	for name, corrupt := range map[string]func(path string) error{
		"changed":        func(path string) error { return os.WriteFile(path, []byte(formatFakeProgram(etcd, "3.6.2")), 0) },
		"removed":        os.Remove,
		"not executable": func(path string) error { return os.Chmod(path, 0o644) },
		"manifest cut":   func(path string) error { return os.Truncate(filepath.Join(filepath.Dir(path), manifestName), 9) },
	} {
		t.Run(name, func(t *testing.T) {
			r := newMirror(t, "3.6.1").newResolver(t)
			offline := Resolver{Policy: PolicyOffline, Mirror: r.Mirror, Cache: r.Cache}
			_ = requireResolveError(t, offline, "3.6.1", "3.6.1 is not in the cache", "offline")
			good := mustResolve(t, r, "3.6.1")
			require.NoError(t, corrupt(good.Path))

			_ = requireResolveError(t, offline, "3.6.1", "damaged", "offline")
			entries, err := r.ListEntries()
			require.NoError(t, err)
			require.True(t, entries[0].Corrupt)

			repaired := mustResolve(t, r, "3.6.1")
			require.Equal(t, good.Path, repaired.Path)
			require.NoError(t, good.Verify())
			require.Equal(t, repaired, mustResolve(t, offline, "3.6.1"))
		})
	}
}

func TestPruneSkipsFilteredLockedAndForeignFiles(t *testing.T) {
	r := Resolver{Cache: t.TempDir()}
	first := filepath.Dir(seedCache(t, r, etcd, "3.6.1").Path)
	busy := seedCache(t, r, etcd, "3.6.2")
	seedCache(t, r, etcd, "3.6.3")
	foreign := []string{"etcd", "module-cache/etcd", filepath.Base(first) + "/etcdctl", "notes.partial-1/etcd"}
	for _, name := range foreign {
		writeTestFile(t, r.Cache, name, "mine")
	}
	lock, _, err := cache{r.Cache}.tryLock(cacheKey(filepath.Base(filepath.Dir(busy.Path))))
	require.NoError(t, err)

	removed, err := r.Prune(func(entry Entry) bool { return entry.Version.Patch < 3 })
	require.NoError(t, err)
	require.Len(t, removed, 1)
	require.Equal(t, first, removed[0].Path)
	require.Equal(t, []string{etcd}, removed[0].Programs)
	require.FileExists(t, busy.Path)

	require.NoError(t, lock.Unlock())
	removed, err = r.Prune(nil)
	require.NoError(t, err)
	require.Len(t, removed, 2)
	require.ElementsMatch(t, foreign, listFiles(t, r.Cache))
}

func TestCacheErrorIncludesPath(t *testing.T) {
	r := Resolver{Policy: PolicyModule, Cache: writeTestFile(t, t.TempDir(), "file", "")}
	_ = requireResolveError(t, r, "3.6.1", "cache "+r.Cache, "not a directory")
}
