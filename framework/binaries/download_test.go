//go:build unix

package binaries

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestDownloadIsVerifiedAndCached(t *testing.T) {
	m := newMirror(t, "3.6.1")
	var progress bytes.Buffer
	r := m.newResolver(t)
	r.Progress = &progress
	server := mustResolve(t, r, "v3.6.1")
	require.Equal(t, OriginDownload, server.Origin)
	require.Equal(t, hashString(formatFakeProgram(etcd, "3.6.1")), server.SHA256)
	require.Contains(t, progress.String(), "downloading "+m.URL)
	require.NotContains(t, progress.String(), "\r")
	require.Equal(t, hashString(formatFakeProgram(etcdctl, "3.6.1")), mustResolveTool(t, r, server, etcdctl).SHA256)
	require.Equal(t, server, mustResolve(t, r, "v3.6.1"))
	require.Equal(t, server, mustResolve(t, Resolver{Policy: PolicyOffline, Mirror: r.Mirror, Cache: r.Cache}, "v3.6.1"))
	_ = requireResolveError(t, Resolver{Policy: PolicyOffline, Cache: r.Cache}, "v3.6.1", "not in the cache")
	require.EqualValues(t, 1, m.downloads.Load())
	_ = requireResolveError(t, r, "3.6.99", "3.6.99", "no such release")
}

func TestTransientErrorsAreRetried(t *testing.T) {
	busy := func(_ *fakeMirror, w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "3600")
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	for _, fault := range []func(*fakeMirror){overrideArchiveResponse(2, busy), overrideArchiveResponse(2, sendTruncatedArchive)} {
		m := newMirror(t, "3.6.1", fault)
		mustResolve(t, m.newResolver(t), "3.6.1")
		require.EqualValues(t, 3, m.downloads.Load())
	}
}

// The cache holds a module build, so any fall-back would succeed.
func TestFailingMirrorReturnsErrorWithoutFallback(t *testing.T) {
	overrideVariable(t, &maxArchiveSize, 1<<20)
	const always = 100
	for expected, fault := range map[string]func(*fakeMirror){
		"checksum mismatch":  func(m *fakeMirror) { m.archive += "x" },
		"has no checksums":   func(m *fakeMirror) { m.sums = "" },
		"no checksum for":    func(m *fakeMirror) { m.sums = hashString(m.archive) + "  other.zip" },
		"that reports 3.6.2": func(m *fakeMirror) { m.publishRelease(buildArchive(t, m.name, listReleaseFiles("3.6.2")...)) },
		"limit of 1.0 MiB":   func(m *fakeMirror) { m.publishRelease(strings.Repeat("0", 2<<20)) },
		"truncated":          overrideArchiveResponse(always, sendTruncatedArchive),
		"stalled":            overrideArchiveResponse(always, sendTruncatedArchiveAndStall),
		"502 Bad Gateway": overrideArchiveResponse(always, func(_ *fakeMirror, w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(http.StatusBadGateway)
		}),
		"stalled after 0 bytes": func(m *fakeMirror) {
			m.intercept = func(_ http.ResponseWriter, request *http.Request) bool {
				<-request.Context().Done()
				return true
			}
		},
	} {
		t.Run(expected, func(t *testing.T) {
			if strings.HasPrefix(expected, "stalled") {
				overrideVariable(t, &stallTimeout, 500*time.Millisecond)
			}
			r := newMirror(t, "3.6.1", fault).newResolver(t)
			r.Policy = PolicyAuto
			seedCache(t, r, etcd, "3.6.1")
			before := listFiles(t, r.Cache)
			_ = requireResolveError(t, r, "3.6.1", "3.6.1", expected)
			require.Equal(t, before, listFiles(t, r.Cache))
		})
	}
}

func TestOnlyAutoFallsBackWhenUnreachable(t *testing.T) {
	var progress bytes.Buffer
	r := Resolver{Cache: t.TempDir(), Progress: &progress}
	setUpFakeModuleProxy(t)
	require.Equal(t, OriginModule, mustResolve(t, r, "3.6.1").Origin)
	require.Contains(t, progress.String(), "using the Go module instead")

	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	r.Policy = PolicyDownload
	_ = requireResolveError(t, r, "3.6.1", "cannot be reached")

	overrideVariable(t, &officialHost, untrusted.URL)
	_ = requireResolveError(t, Resolver{Cache: t.TempDir()}, "3.6.1", "certificate")
}

func TestPlatformWithoutArchiveIsBuiltFromTheModule(t *testing.T) {
	official := newMirror(t, "3.6.1")
	official.sums = hashString(official.archive) + "  etcd-v3.6.1-plan9-mips.tar.gz"
	overrideVariable(t, &officialHost, official.URL)
	setUpFakeModuleProxy(t)
	require.Equal(t, OriginModule, mustResolve(t, Resolver{Cache: t.TempDir()}, "3.6.1").Origin)
	_ = requireResolveError(t, Resolver{Policy: PolicyDownload, Cache: t.TempDir()}, "3.6.1", "the release has no archive for ")
}

func TestMirrorIsNeverReplacedByAnotherOrigin(t *testing.T) {
	official, other := newMirror(t, "3.6.1"), newMirror(t, "3.6.1")
	overrideVariable(t, &officialHost, official.URL)
	r := Resolver{Policy: PolicyDownload, Cache: t.TempDir()}
	mustResolve(t, r, "3.6.1")
	mustResolve(t, Resolver{Mirror: other.URL, Cache: r.Cache}, "3.6.1")
	seedCache(t, r, etcd, "3.6.1")

	r.Mirror = refusedURL
	for policy, expected := range map[Policy]string{
		"":             "cannot be reached",
		PolicyAuto:     "cannot be reached",
		PolicyDownload: "cannot be reached",
		PolicyModule:   "would ignore the mirror",
		PolicyOffline:  "not in the cache",
	} {
		r.Policy = policy
		_ = requireResolveError(t, r, "3.6.1", expected)
	}
	_ = requireResolveError(t, Resolver{Mirror: " ", Cache: r.Cache}, "3.6.1", "not a valid")
}

func TestOnlyVendorSuffixMayDifferFromRequestedVersion(t *testing.T) {
	for _, test := range []struct {
		requested, reported string
		accepted            bool
	}{
		{"", "-k3s1", true},
		{"+k3s1", "", true},
		{"-rc.1", "-rc.1+vendor", true},
		{"", "-rc.1", false},
		{"-rc.1", "", false},
		{"-rc.1", "-rc.10", false},
	} {
		err := checkVersion(etcd, Version{3, 7, 0, test.requested}, Version{3, 7, 0, test.reported})
		require.Equal(t, test.accepted, err == nil, "%+v", test)
	}
}

func TestMirrorErrorsOmitPathTokensAndRedirectTargets(t *testing.T) {
	for _, location := range []string{
		refusedURL + "/secret1?signature=secret2", "/secret1%zz?signature=secret2", "/loop?signature=secret2", "ftp://secret1@127.0.0.1:0/",
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Location", location)
			w.WriteHeader(http.StatusFound)
		}))
		t.Cleanup(server.Close)
		err := requireResolveError(t, Resolver{Mirror: server.URL + "/secret3/etcd", Cache: t.TempDir()}, "3.6.1", server.URL)
		require.NotContains(t, err.Error(), "secret")
	}
	require.NotContains(t, requireResolveError(t, Resolver{}, "http://secret1@127.0.0.1:0/etcd.zip?secret2").Error(), "secret")
}

func TestOriginsAndMirrorsHaveSeparateCacheEntries(t *testing.T) {
	r := newMirror(t, "3.6.1").newResolver(t)
	downloaded := mustResolve(t, r, "3.6.1")

	for _, r.Mirror = range []string{r.Mirror + "?vendor=other", newMirror(t, "3.6.1").URL} {
		require.NotEqual(t, downloaded.Path, mustResolve(t, r, "3.6.1").Path)
	}

	t.Setenv("PATH", t.TempDir())
	r.Policy, r.Mirror = PolicyModule, ""
	_ = requireResolveError(t, r, "3.6.1", "3.6.1", "no Go toolchain")
}

func TestMirrorCredentialsAreSentButNotLogged(t *testing.T) {
	m := newMirror(t, "3.6.1", func(m *fakeMirror) {
		m.intercept = func(w http.ResponseWriter, request *http.Request) bool {
			user, password, _ := request.BasicAuth()
			denied := user != "secret1" || password != "secret2" || request.URL.RawQuery != "token=secret3"
			if denied {
				w.WriteHeader(http.StatusUnauthorized)
			}
			return denied
		}
	})
	host := m.Listener.Addr().String()
	var output bytes.Buffer
	r := Resolver{Policy: PolicyDownload, Cache: t.TempDir(), Progress: &output}
	for mirror, expected := range map[string]string{
		"http://secret1@" + host:                       "401",
		"http://secret1:secret2@127.0.0.1:0/?secret3":  "cannot be reached",
		"http://secret1:sec/secret2@" + host:           "not a valid",
		"secret1:secret2@" + host:                      "not a valid",
		"http://127.0.0.1:0/secret2@" + host + "/etcd": "percent-encode",
	} {
		r.Mirror = mirror
		fmt.Fprintln(&output, requireResolveError(t, r, "3.6.1", expected))
	}
	r.Mirror = "http://secret1:secret2@" + host + "/?token=secret3"
	server := mustResolve(t, r, "3.6.1")
	stored, err := os.ReadFile(filepath.Join(filepath.Dir(server.Path), manifestName))
	require.NoError(t, err)
	require.NotContains(t, fmt.Sprint(output.String(), server, string(stored)), "secret")
}
