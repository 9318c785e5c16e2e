//go:build unix

package binaries

import (
	"bytes"
	"context"
	"debug/elf"
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestResolveAcceptsExecutablesAndDirectories(t *testing.T) {
	t.Chdir(t.TempDir())
	program := formatFakeProgram(etcd, "3.5.21-k3s1")
	for source, file := range map[string]string{"vendor etcd": "vendor etcd", "flat": "flat/etcd", "tree/": "tree/bin/etcd"} {
		path, err := filepath.Abs(writeTestFile(t, ".", file, program))
		require.NoError(t, err)
		expected := Binary{Path: path, Version: Version{3, 5, 21, "-k3s1"}, SHA256: hashString(program), Origin: OriginExecutable, Source: source}
		expected.Fingerprint, err = readFingerprint(path)
		require.NoError(t, err)
		require.Equal(t, expected, mustResolve(t, Resolver{}, source))
	}
}

func TestCommandFailsAfterExecutableChanges(t *testing.T) {
	original, replacement := formatFakeProgram(etcd, "3.6.1"), formatFakeProgram(etcd, "3.6.2")
	modTime := time.Now().Add(-time.Hour)
	for name, change := range map[string]func(t *testing.T, dir string){
		"rewritten": func(t *testing.T, dir string) { writeTestFile(t, dir, "target", replacement) },
		"renamed over": func(t *testing.T, dir string) {
			require.NoError(t, os.Rename(writeTestFile(t, dir, "new", replacement), filepath.Join(dir, "target")))
		},
		"link redirected": func(t *testing.T, dir string) {
			require.NoError(t, os.Remove(filepath.Join(dir, etcd)))
			require.NoError(t, os.Symlink(writeTestFile(t, dir, "new", replacement), filepath.Join(dir, etcd)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			path := filepath.Join(dir, etcd)
			require.NoError(t, os.Symlink(writeTestFile(t, dir, "target", original), path))
			require.NoError(t, os.Chtimes(path, modTime, modTime))
			b := mustResolve(t, Resolver{}, dir)
			require.NoError(t, b.Command(t.Context()).Run())

			change(t, dir)
			require.NoError(t, os.Chtimes(path, modTime, modTime))
			require.ErrorContains(t, b.Command(t.Context()).Run(), "has changed since it was resolved")

			writeTestFile(t, dir, etcd, original)
			require.NoError(t, b.Command(t.Context()).Run(), "identical content is the same binary")
			require.NoError(t, os.Remove(path))
			require.ErrorIs(t, b.Command(t.Context()).Run(), os.ErrNotExist)
		})
	}
}

func TestInvalidExecutableErrorIncludesCause(t *testing.T) {
	var foreign bytes.Buffer
	require.NoError(t, binary.Write(&foreign, binary.LittleEndian, elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', 2, 1, 1}, Type: uint16(elf.ET_EXEC), Machine: uint16(elf.EM_IA_64), Version: 1,
	}))
	for expected, content := range map[string]string{
		`printed "hello"`:                   formatShellScript("echo hello"),
		"printed nothing":                   formatShellScript("true"),
		"exit status 3":                     formatFakeProgram(etcd, "3.6.0") + "exit 3",
		"printed more than 64 KiB":          formatShellScript("yes"),
		"the tool etcdctl":                  formatShellScript("echo '  etcdctl [flags]' >&2; exit 1"),
		"it is an ELF executable for ia_64": foreign.String(),
		"is not a program":                  "plain text",
		"CRLF":                              "#!/bin/sh\r\necho\r\n",
	} {
		path := writeTestFile(t, t.TempDir(), etcd, content)
		_ = requireResolveError(t, Resolver{}, path, path, expected)
	}

	dir := t.TempDir()
	_ = requireResolveError(t, Resolver{}, dir, "holds no etcd")
	_ = requireResolveError(t, Resolver{}, filepath.Join(dir, "absent"), "absent does not exist")
	_ = requireResolveError(t, Resolver{}, os.DevNull, "not a regular file")
	require.NoError(t, os.Chmod(writeTestFile(t, dir, etcd, formatFakeProgram(etcd, "3.6.0")), 0o644))
	_ = requireResolveError(t, Resolver{}, dir, "not executable")

	overrideVariable(t, &probeTimeout, 100*time.Millisecond)
	_ = requireResolveError(t, Resolver{}, writeTestFile(t, t.TempDir(), etcd, formatShellScript("sleep 600")), "did not answer --version")
}

func TestResolveRejectsInvalidSourcesAndPolicy(t *testing.T) {
	_ = requireResolveError(t, Resolver{}, "", "empty")
	_ = requireResolveError(t, Resolver{}, "3.9", "3.9 has no pinned patch")
	_ = requireResolveError(t, Resolver{}, "embedded", "import _", "framework/embedded")
	_ = requireResolveError(t, Resolver{}, "image:etcd:v3", "framework/container")
	_ = requireResolveError(t, Resolver{}, "image:", "needs a reference")
	t.Setenv("ETCDCONFORM_ORIGIN", "modul")
	_ = requireResolveError(t, FromEnvironment(), "3.6", `"modul"`, "ETCDCONFORM_ORIGIN")
}

func TestImageSourceUsesImagesCallback(t *testing.T) {
	r := Resolver{Images: func(_ context.Context, ref, _ string, _ ...string) (Binary, error) {
		return Binary{Path: "/etcd", Image: ref}, nil
	}}
	b := mustResolve(t, r, "image:etcd:v3.6.18")
	require.Equal(t, Binary{Path: "/etcd", Image: "etcd:v3.6.18", Source: "image:etcd:v3.6.18"}, b)
	_, err := r.GetStandalonePath(t.Context(), b)
	require.ErrorContains(t, err, "only in its container")
}

func TestVersionTakesPrecedenceOverPath(t *testing.T) {
	t.Chdir(t.TempDir())
	var progress bytes.Buffer
	r := Resolver{Policy: PolicyOffline, Cache: t.TempDir(), Progress: &progress}
	seedCache(t, r, etcd, "3.6.1")
	writeTestFile(t, "3.6.1", etcd, formatFakeProgram(etcd, "3.6.2"))
	writeTestFile(t, ".", "3.6.1.zip", buildArchive(t, "a.zip", listReleaseFiles("3.6.3")...))

	require.Equal(t, OriginModule, mustResolve(t, r, "3.6.1").Origin)
	require.Contains(t, progress.String(), "./3.6.1")
	require.Equal(t, OriginExecutable, mustResolve(t, r, "./3.6.1").Origin)
	require.Equal(t, OriginArchive, mustResolve(t, r, "3.6.1.zip").Origin)
}

func TestToolPrefersAdjacentExecutable(t *testing.T) {
	r := Resolver{Policy: PolicyOffline, Cache: t.TempDir()}
	pinned := func(majorMinor string) string {
		version, _, err := parseVersionSource(majorMinor)
		require.NoError(t, err)
		return seedCache(t, r, etcdutl, version.String()).Path
	}
	install := func(version, tool, toolVersion string) (Binary, string) {
		dir := t.TempDir()
		return mustResolve(t, r, writeTestFile(t, dir, etcd, formatFakeProgram(etcd, version))), writeTestFile(t, dir, tool, formatFakeProgram(tool, toolVersion))
	}

	server, adjacentTool := install("3.6.1", etcdutl, "3.6.1")
	require.Equal(t, adjacentTool, mustResolveTool(t, r, server, etcdutl).Path)
	_, err := r.Tool(t.Context(), server, "benchmark")
	require.ErrorContains(t, err, "unknown tool")

	server, _ = install("3.6.1", etcdutl, "3.5.1")
	require.Equal(t, pinned("3.6"), mustResolveTool(t, r, server, etcdutl).Path, "a tool of another minor is passed over")

	server, _ = install("3.99.0", etcdctl, "3.99.0")
	require.Equal(t, pinned("3.7"), mustResolveTool(t, r, server, etcdutl).Path, "a newer minor gets the newest known")

	server, adjacentTool = install("3.4.23", etcdctl, "3.4.23")
	require.Equal(t, adjacentTool, mustResolveTool(t, r, server, etcdutl).Path)
	require.NoError(t, os.Remove(adjacentTool))
	_, err = r.Tool(t.Context(), server, etcdutl)
	require.ErrorContains(t, err, "has no etcdutl")
}
