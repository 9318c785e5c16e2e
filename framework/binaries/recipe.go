package binaries

import (
	"fmt"
	"go/version"
	"os"
	"runtime"
	"strings"

	"golang.org/x/mod/modfile"
)

const (
	// recipeRevision must be incremented when a change to the build logic, other than to the constants below,
	// alters the executables.
	recipeRevision = "1"

	buildFlags = "-trimpath -buildvcs=false"
	stripFlags = "-s -w"

	// buildEnvironment overrides the user's variables that affect the compiler's output. No value is empty, because
	// the go command would then read it from its configuration file; "," is a list of no experiments.
	buildEnvironment = "CGO_ENABLED=0 GOWORK=off GO111MODULE=on GOFIPS140=off GOEXPERIMENT=, GOAMD64=v1 GOARM64=v8.0 " +
		"GOOS=" + runtime.GOOS + " GOARCH=" + runtime.GOARCH

	// From Go 1.27 on, golang.org/x/net/http2 wraps net/http. etcd then advertises 250 concurrent streams instead of
	// its own limit, and some versions of gRPC do not compile. The tag selects the previous implementation.
	http2WrapperGoVersion = "go1.27"
	legacyHTTP2Flag       = "-tags=http2legacy"

	// recipeID is part of the cache key of a module build, along with the etcd version and the Go version.
	recipeID = recipeRevision + " " + buildFlags + " " + stripFlags + " " + buildEnvironment + " " +
		http2WrapperGoVersion + " " + legacyHTTP2Flag
)

// getBuildFlags returns the flags that make a build of the module goMod behave like its release. Source that is
// released with Go 1.27 or later gets no tag, which would hide the behaviour of the released executable.
func getBuildFlags(goMod *modfile.File) []string {
	flags := strings.Fields(buildFlags)
	releaseGoVersion := getLanguageVersion(goMod)
	if goMod.Toolchain != nil && version.Compare(goMod.Toolchain.Name, releaseGoVersion) > 0 {
		releaseGoVersion = goMod.Toolchain.Name
	}
	if version.Compare(releaseGoVersion, http2WrapperGoVersion) < 0 {
		flags = append(flags, legacyHTTP2Flag)
	}
	return flags
}

// getLanguageVersion returns the go directive of goMod, such as "go1.26.0", or the go command's default for none.
func getLanguageVersion(goMod *modfile.File) string {
	if goMod.Go == nil {
		return "go1.16"
	}
	return "go" + goMod.Go.Version
}

// formatWrapperModule returns a go.mod that builds the released module goMod as if it were the main module: with its
// GODEBUG defaults, and with the same release of the sibling modules that its repository replaces with directories.
func formatWrapperModule(goMod *modfile.File, release Version) string {
	language := getLanguageVersion(goMod)
	// An older go directive would disable the pruning of the module graph.
	directive := "go1.21"
	if version.Compare(language, directive) > 0 {
		directive = language
	}
	var text strings.Builder
	fmt.Fprintf(&text, "module build\ngo %s\ngodebug default=%s\n", strings.TrimPrefix(directive, "go"), version.Lang(language))
	for _, setting := range goMod.Godebug {
		fmt.Fprintf(&text, "godebug %s=%s\n", setting.Key, setting.Value)
	}
	fmt.Fprintf(&text, "require %s v%s\n", goMod.Module.Mod.Path, release)
	for _, required := range goMod.Require {
		if path := required.Mod.Path; strings.HasPrefix(path, "go.etcd.io/etcd/") && strings.HasSuffix(path, "/v3") {
			fmt.Fprintf(&text, "require %s v%s\n", path, release)
		}
	}
	return text.String()
}

func readGoMod(path string) (*modfile.File, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	goMod, err := modfile.Parse(path, data, nil)
	if err == nil && goMod.Module == nil {
		err = fmt.Errorf("%s has no module directive", path)
	}
	return goMod, err
}
