//go:build unix

package binaries

import (
	"bytes"
	"debug/buildinfo"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// formatMainPackage needs only the runtime, which keeps the build quick.
func formatMainPackage(arguments, imports string) string {
	return fmt.Sprintf("package main\n%s\nfunc main() { println(%s) }\n", imports, arguments)
}

// setUpFakeModuleProxy gives the real go command a proxy on disk that serves tiny stand-ins for etcd's modules.
func setUpFakeModuleProxy(t *testing.T) {
	proxy := t.TempDir()
	t.Setenv("GOPROXY", "file://"+proxy)
	t.Setenv("GONOPROXY", "none")
	t.Setenv("GOSUMDB", "off")
	t.Setenv("GOMODCACHE", t.TempDir())
	t.Setenv("GOFLAGS", "-modcacherw")
	t.Setenv("GOOS", "plan9") // A user's cross-compiling settings must not reach the build.
	publishRelease := func(name, version, directives, file, code string) {
		module := getModulePath(name)
		dir, root := filepath.Join(proxy, module, "@v"), module+"@v"+version+"/"
		goMod := "module " + module + "\n" + directives
		writeTestFile(t, dir, "v"+version+".info", `{"Version":"v`+version+`"}`)
		writeTestFile(t, dir, "v"+version+".mod", goMod)
		writeTestFile(t, dir, "v"+version+".zip", buildArchive(t, ".zip", archiveFile{name: root + "go.mod", content: goMod}, archiveFile{name: root + file, content: code}))
	}
	publishRelease("api", "3.6.1", "", "version/version.go", "package version\nvar Version = \"3.6.1\"\n")
	publishRelease(etcd, "3.6.1", "require go.etcd.io/etcd/api/v3 v3.6.1\n", "main.go",
		formatMainPackage(`"etcd Version:", version.Version`, `import "go.etcd.io/etcd/api/v3/version"`))
	// As in a pre-release, the server requires an older sibling module.
	publishRelease("api", "3.6.3", "", "version/version.go", "package version\nvar Version = \"3.6.3\"\n")
	publishRelease(etcd, "3.6.3", "go 1.23.0\ngodebug panicnil=1\nrequire go.etcd.io/etcd/api/v3 v3.6.1\n", "main.go",
		formatMainPackage(`"etcd Version:", version.Version`, `import "go.etcd.io/etcd/api/v3/version"`))
	publishRelease(etcd, "3.6.4", "go 1.26.0\ntoolchain go1.27.0\n", "main.go", formatMainPackage(`"etcd Version: 3.6.4"`, ""))
	publishRelease(etcd, "3.6.2", "", "main.go", formatMainPackage("missingName", ""))
	publishRelease(etcdctl, "3.6.1", "", "main.go", formatMainPackage(`"etcdctl version: 3.6.1"`, ""))
}

func TestResolveBuildsModule(t *testing.T) {
	setUpFakeModuleProxy(t)
	var progress bytes.Buffer
	r := Resolver{Policy: PolicyModule, Cache: t.TempDir(), Progress: &progress}

	relabelled, err := r.BuildRelabelled(t.Context(), Version{3, 6, 1, ""}, Version{3, 6, 77, ""}, t.TempDir())
	require.NoError(t, err)
	require.Equal(t, "3.6.77", relabelled.Version.String())
	_ = requireResolveError(t, r, "3.6.77", "etcd 3.6.77", "did not provide")
	_ = requireResolveError(t, r, "3.6.2", "etcd 3.6.2", "undefined: missingName")
	_ = requireResolveError(t, r, "3.4.23", "from 3.5 on")
	_ = requireResolveError(t, r, "3.6.1+vendor", "not a canonical module version")
	require.Empty(t, listFiles(t, r.Cache))

	server := mustResolve(t, r, "3.6.1")
	require.Equal(t, OriginModule, server.Origin)
	require.Equal(t, "3.6.1", server.Version.String())
	require.Contains(t, progress.String(), "building etcd 3.6.1")
	require.Equal(t, server.Version, mustResolveTool(t, r, server, etcdctl).Version)

	pin, _, err := parseVersionSource("3.6")
	require.NoError(t, err)
	pinned := seedCache(t, r, etcdutl, pin.String())
	require.Equal(t, pinned.Path, mustResolveTool(t, r, server, etcdutl).Path, "etcdutl 3.6.1 is not served")

	t.Setenv("PATH", t.TempDir())
	require.Equal(t, server, mustResolve(t, r, "3.6.1"), "a cached build needs no toolchain")
}

func readBuildSettings(t *testing.T, b Binary) map[string]string {
	info, err := buildinfo.ReadFile(b.Path)
	require.NoError(t, err)
	settings := map[string]string{}
	for _, setting := range info.Settings {
		settings[setting.Key] = setting.Value
	}
	return settings
}

func TestModuleBuildFollowsReleaseAndIgnoresUserSettings(t *testing.T) {
	setUpFakeModuleProxy(t)
	t.Setenv("GOFLAGS", "-modcacherw -cover")
	t.Setenv("GOEXPERIMENT", "")
	t.Setenv("GOENV", writeTestFile(t, t.TempDir(), "env", "GOEXPERIMENT=unknown\nGOFIPS140=latest\nGOTOOLCHAIN=local\n"))
	r := Resolver{Policy: PolicyModule, Cache: t.TempDir()}

	settings := readBuildSettings(t, mustResolve(t, r, "3.6.3"))
	require.Equal(t, "http2legacy", settings["-tags"])
	require.Subset(t, strings.Split(settings["DefaultGODEBUG"], ","), []string{"panicnil=1", "tlsmlkem=0"})
	require.NotContains(t, settings["DefaultGODEBUG"], "httpmuxgo121", "that default is of Go 1.21")
	require.NotContains(t, settings["DefaultGODEBUG"], "fips140")
	require.NotContains(t, settings, "-cover")

	require.NotContains(t, readBuildSettings(t, mustResolve(t, r, "3.6.4")), "-tags", "it was released with Go 1.27")
}

func TestCachedBuildRequiresSameRecipeAndGoVersion(t *testing.T) {
	t.Setenv("GOPROXY", "off")
	r := Resolver{Policy: PolicyModule, Cache: t.TempDir()}
	offline := Resolver{Policy: PolicyOffline, Cache: r.Cache}
	version := Version{3, 6, 999, ""}
	store := func(k cacheKey) {
		_, err := r.getOrPopulate(t.Context(), k, etcd, func(stagingDirectory string) (manifest, error) {
			writeTestFile(t, stagingDirectory, etcd, formatFakeProgram(etcd, version.String()))
			return manifest{Origin: OriginModule, Version: version, GoVersion: "go1.26.0"}, nil
		})
		require.NoError(t, err)
	}
	store(newKey(OriginModule, "etcd-3.6.999", "another recipe", "go1.26.0"))
	_ = requireResolveError(t, offline, "3.6.999", "not in the cache")

	store(newModuleKey(version, etcd, "go1.26.0"))
	_ = requireResolveError(t, r, "3.6.999", "cannot build")
	mustResolve(t, offline, "3.6.999")
}

func TestBuildErrorsOmitProxyCredentials(t *testing.T) {
	setUpFakeModuleProxy(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		user, password, _ := request.BasicAuth()
		http.Error(w, fmt.Sprint("denied: ", user, " ", password, " ", request.RequestURI), http.StatusForbidden)
	}))
	defer server.Close()
	for proxy, expected := range map[string]string{
		server.URL + "/secret1/go?token=secret2":      "403 Forbidden",
		"https://secret1:secret2@127.0.0.1:0/secret3": "127.0.0.1:0",
		"http://secret1@127.0.0.1:0":                  "127.0.0.1:0",
		"https://user:secret1/secret2@127.0.0.1:0":    "invalid port",
		"ftp://secret1@127.0.0.1:0/secret2":           "scheme",
	} {
		r := Resolver{Policy: PolicyModule, Cache: t.TempDir()}
		t.Setenv("GOPROXY", proxy)
		require.NotContains(t, requireResolveError(t, r, "3.6.1", expected).Error(), "secret")

		t.Setenv("GOPROXY", "")
		t.Setenv("GOENV", writeTestFile(t, t.TempDir(), "env", "GOPROXY="+proxy+"\n"))
		require.NotContains(t, requireResolveError(t, r, "3.6.1", expected).Error(), "secret")
	}
}

func TestCheckoutIsRebuiltAndNotModified(t *testing.T) {
	r := Resolver{Policy: PolicyOffline, Cache: t.TempDir()}
	dir := t.TempDir()
	write := func(name, arguments string) {
		writeTestFile(t, dir, getModuleDirectory(name)+"/go.mod", "module "+getModulePath(name)+"\ngo 1.21\n")
		writeTestFile(t, dir, getModuleDirectory(name)+"/main.go", formatMainPackage(arguments, ""))
	}
	write(etcd, `"etcd Version: 3.8.0-alpha.0"`)
	write(etcdutl, `"etcdutl version: 3.8.0-alpha.0"`)
	writeTestFile(t, dir, "bin/etcd", formatFakeProgram(etcd, "3.7.0"))
	before := listFiles(t, dir)

	first := mustResolve(t, r, dir)
	require.Equal(t, OriginCheckout, first.Origin)
	require.Equal(t, "http2legacy", readBuildSettings(t, first)["-tags"])
	require.Equal(t, "3.8.0-alpha.0", first.Version.String())
	require.Equal(t, OriginCheckout, mustResolveTool(t, r, first, etcdutl).Origin)

	write(etcd, `"etcd Version: 3.8.0-alpha.1"`)
	require.Equal(t, "3.8.0-alpha.1", mustResolve(t, r, dir).Version.String())
	sum, err := hashFile(first.Path)
	require.NoError(t, err)
	require.Equal(t, first.SHA256, sum, "a binary that a run may be using stays as it is")
	require.Equal(t, before, listFiles(t, dir))
}
