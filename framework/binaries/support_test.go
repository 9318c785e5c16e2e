//go:build unix

package binaries

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// refusedURL is a loopback port where nothing can listen.
const refusedURL = "http://127.0.0.1:0"

const childSourceVariable = "BINARIES_TEST_RESOLVE"

func TestMain(m *testing.M) {
	officialHost = refusedURL
	retryBackoff = time.Millisecond
	if source := os.Getenv(childSourceVariable); source != "" {
		b, err := FromEnvironment().Resolve(context.Background(), source)
		fmt.Print(b.Path, err)
		return
	}
	m.Run()
}

func overrideVariable[T any](t *testing.T, setting *T, value T) {
	old := *setting
	*setting = value
	t.Cleanup(func() { *setting = old })
}

func formatShellScript(body string) string { return "#!/bin/sh\n" + body + "\n" }

func formatFakeProgram(name, version string) string {
	if name == etcd {
		return formatShellScript("echo 'etcd Version: " + version + "'")
	}
	return formatShellScript(fmt.Sprintf("echo '%s version: %s'", name, version))
}

func writeTestFile(t *testing.T, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o755))
	return path
}

func hashString(content string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(content))) }

func mustResolve(t *testing.T, r Resolver, source string) Binary {
	t.Helper()
	b, err := r.Resolve(t.Context(), source)
	require.NoError(t, err)
	return b
}

func requireResolveError(t *testing.T, r Resolver, source string, phrases ...string) error {
	t.Helper()
	_, err := r.Resolve(t.Context(), source)
	require.Error(t, err)
	for _, phrase := range phrases {
		require.ErrorContains(t, err, phrase)
	}
	return err
}

func mustResolveTool(t *testing.T, r Resolver, server Binary, name string) Binary {
	t.Helper()
	b, err := r.Tool(t.Context(), server, name)
	require.NoError(t, err)
	return b
}

// listFiles omits the cache's lock files.
func listFiles(t *testing.T, dir string) []string {
	t.Helper()
	var files []string
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !strings.HasPrefix(path, ".locks/") {
			files = append(files, path)
		}
		return err
	}))
	return files
}

type archiveFile struct {
	name, content string
	// link makes the member a symbolic link to content.
	link bool
}

func buildArchive(t *testing.T, name string, files ...archiveFile) string {
	t.Helper()
	var out bytes.Buffer
	if isZip(name) {
		writer := zip.NewWriter(&out)
		for _, file := range files {
			header := &zip.FileHeader{Name: file.name, Method: zip.Deflate}
			if file.link {
				header.SetMode(fs.ModeSymlink)
			}
			content, err := writer.CreateHeader(header)
			require.NoError(t, err)
			fmt.Fprint(content, file.content)
		}
		require.NoError(t, writer.Close())
		return out.String()
	}
	zipped := gzip.NewWriter(&out)
	writer := tar.NewWriter(zipped)
	for _, file := range files {
		header := &tar.Header{Name: file.name, Size: int64(len(file.content))}
		if file.link {
			header, file.content = &tar.Header{Name: file.name, Typeflag: tar.TypeSymlink, Linkname: file.content}, ""
		}
		require.NoError(t, writer.WriteHeader(header))
		fmt.Fprint(writer, file.content)
	}
	require.NoError(t, writer.Close())
	require.NoError(t, zipped.Close())
	return out.String()
}

func listReleaseFiles(version string) []archiveFile {
	var files []archiveFile
	for _, name := range []string{etcd, etcdctl, etcdutl} {
		files = append(files, archiveFile{name: "etcd-v" + version + "/" + name, content: formatFakeProgram(name, version)})
	}
	return files
}

// fakeMirror serves one release on loopback.
type fakeMirror struct {
	*httptest.Server
	name, archive, sums string
	downloads           atomic.Int32
	// intercept reports whether it has answered the request.
	intercept func(http.ResponseWriter, *http.Request) bool
}

func newMirror(t *testing.T, version string, changes ...func(*fakeMirror)) *fakeMirror {
	v, err := ParseVersion(version)
	require.NoError(t, err)
	m := &fakeMirror{name: formatArchiveName(v, runtime.GOOS, runtime.GOARCH)}
	m.publishRelease(buildArchive(t, m.name, listReleaseFiles(version)...))
	for _, change := range changes {
		change(m)
	}
	m.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if isArchiveRequest(request) {
			m.downloads.Add(1)
		}
		switch {
		case m.intercept != nil && m.intercept(w, request):
		case request.URL.Path == "/v"+version+"/"+sumsName && m.sums != "":
			fmt.Fprint(w, m.sums)
		case request.URL.Path == "/v"+version+"/"+m.name:
			fmt.Fprint(w, m.archive)
		default:
			http.NotFound(w, request)
		}
	}))
	t.Cleanup(m.Close)
	return m
}

func (m *fakeMirror) publishRelease(archive string) {
	m.archive, m.sums = archive, hashString(archive)+"  "+m.name+"\n"
}

func (m *fakeMirror) newResolver(t *testing.T) Resolver {
	return Resolver{Policy: PolicyDownload, Mirror: m.URL, Cache: t.TempDir()}
}

func isArchiveRequest(request *http.Request) bool { return isArchive(request.URL.Path) }

// overrideArchiveResponse replaces the response to the first times requests for the archive.
func overrideArchiveResponse(times int32, respond func(*fakeMirror, http.ResponseWriter, *http.Request)) func(*fakeMirror) {
	return func(m *fakeMirror) {
		m.intercept = func(w http.ResponseWriter, request *http.Request) bool {
			if !isArchiveRequest(request) || m.downloads.Load() > times {
				return false
			}
			respond(m, w, request)
			return true
		}
	}
}

func sendTruncatedArchive(m *fakeMirror, w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Length", fmt.Sprint(len(m.archive)))
	fmt.Fprint(w, m.archive[:len(m.archive)/2])
	_ = http.NewResponseController(w).Flush()
}

func sendTruncatedArchiveAndStall(m *fakeMirror, w http.ResponseWriter, request *http.Request) {
	sendTruncatedArchive(m, w, request)
	<-request.Context().Done()
}

// seedCache stores a fake module build, so that a test of the policies needs no compiler.
func seedCache(t *testing.T, r Resolver, name, version string) Binary {
	t.Helper()
	v, err := ParseVersion(version)
	require.NoError(t, err)
	goVersion, _ := r.getGoVersion(t.Context()) // Some tests remove the toolchain from PATH.
	b, err := r.getOrPopulate(t.Context(), newModuleKey(v, name, goVersion), name, func(stagingDirectory string) (manifest, error) {
		writeTestFile(t, stagingDirectory, name, formatFakeProgram(name, version)+"# built\n")
		return manifest{Origin: OriginModule, Version: v, GoVersion: goVersion}, nil
	})
	require.NoError(t, err)
	return b
}
