//go:build unix

package binaries

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func forEachArchiveFormat(t *testing.T, test func(t *testing.T, r Resolver, name string)) {
	for _, name := range []string{"release.tar.gz", "release.zip"} {
		t.Run(name, func(t *testing.T) { test(t, Resolver{Policy: PolicyOffline, Cache: t.TempDir()}, name) })
	}
}

func TestResolveExtractsArchiveAndRecordsLayout(t *testing.T) {
	forEachArchiveFormat(t, func(t *testing.T, r Resolver, name string) {
		dir := t.TempDir()
		content := buildArchive(t, name, append(listReleaseFiles("3.6.1"), archiveFile{name: "./etcd-v3.6.1/etc/default/etcd"})...)
		path := writeTestFile(t, dir, name, content)
		server := mustResolve(t, r, path)
		require.Equal(t, OriginArchive, server.Origin)
		require.Equal(t, hashString(formatFakeProgram(etcd, "3.6.1")), server.SHA256)
		archive, err := GetArchive(server)
		require.NoError(t, err)
		require.Equal(t, Archive{Name: name, SHA256: hashString(content), TopDirectory: "etcd-v3.6.1", Members: []string{
			"etcd-v3.6.1/etcd", "etcd-v3.6.1/etcdctl", "etcd-v3.6.1/etcdutl", "etcd-v3.6.1/etc/default/etcd",
		}}, archive)

		require.NoError(t, os.Remove(mustResolveTool(t, r, server, etcdutl).Path))
		require.Equal(t, hashString(formatFakeProgram(etcdutl, "3.6.1")), mustResolveTool(t, r, server, etcdutl).SHA256, "a lost tool is unpacked again")

		require.NoError(t, os.Remove(mustResolveTool(t, r, server, etcdutl).Path))
		writeTestFile(t, dir, name, buildArchive(t, name, listReleaseFiles("3.6.2")...))
		_, err = r.Tool(t.Context(), server, etcdutl)
		require.ErrorContains(t, err, "no longer provides the server's archive")
		require.Equal(t, "3.6.2", mustResolve(t, r, path).Version.String(), "a replaced archive is read afresh")
	})
}

func TestArchiveIsVerifiedAgainstAdjacentChecksums(t *testing.T) {
	forEachArchiveFormat(t, func(t *testing.T, r Resolver, name string) {
		dir, content := t.TempDir(), buildArchive(t, name, listReleaseFiles("3.6.1")...)
		path := writeTestFile(t, dir, name, content)
		mustResolve(t, r, path)

		writeTestFile(t, dir, sumsName, hashString(content)+"  "+name)
		archive, err := GetArchive(mustResolve(t, r, path))
		require.NoError(t, err)
		require.True(t, archive.Verified)

		writeTestFile(t, dir, sumsName, hashString("other")+"  "+name)
		_ = requireResolveError(t, r, path, "checksum mismatch")
		writeTestFile(t, dir, sumsName, hashString(content)+"  other.zip")
		_ = requireResolveError(t, r, path, "no checksum for "+name)
	})
}

func TestInvalidArchiveIsRejectedWithoutLeavingFiles(t *testing.T) {
	overrideVariable(t, &maxUnpackedSize, 1<<20)
	forEachArchiveFormat(t, func(t *testing.T, r Resolver, name string) {
		outside := t.TempDir()
		server := archiveFile{name: "top/etcd", content: formatFakeProgram(etcd, "3.6.1")}
		for _, test := range []struct {
			expected string
			files    []archiveFile
		}{
			{"points outside", []archiveFile{server, {name: "top/../../escaped"}}},
			{"points outside", []archiveFile{server, {name: `..\escaped`}}},
			{"points outside", []archiveFile{server, {name: filepath.Join(outside, "escaped")}}},
			{"is a link", []archiveFile{{name: "top/etcd", content: outside, link: true}}},
			{"more than one etcd", []archiveFile{server, {name: "top/bin/etcd"}}},
			{"larger than the limit", []archiveFile{server, {name: "top/zeros", content: strings.Repeat("0", 2<<20)}}},
			{"holds no etcd", []archiveFile{{name: "top/README"}}},
			{"is not etcd", []archiveFile{{name: "top/etcd", content: formatShellScript("echo hello")}}},
		} {
			_ = requireResolveError(t, r, writeTestFile(t, t.TempDir(), name, buildArchive(t, name, test.files...)), name, test.expected)
		}
		complete := buildArchive(t, name, server)
		for _, content := range []string{"", "<html>", complete[:len(complete)/2], complete[:len(complete)-4]} {
			_ = requireResolveError(t, r, writeTestFile(t, t.TempDir(), name, content), "unpacking", name)
		}
		require.Empty(t, listFiles(t, r.Cache))

		throughLink := buildArchive(t, name, archiveFile{name: "top", content: outside, link: true}, server)
		mustResolve(t, r, writeTestFile(t, t.TempDir(), name, throughLink))
		require.Empty(t, listFiles(t, outside))
	})
}
