package binaries

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/mod/semver"

	"github.com/etcdconform/etcdconform/fixtures"
)

var errModuleUnavailable = errors.New("the Go module proxy did not provide that version")

// getModuleDirectory returns the directory of a program's module in etcd's repository.
func getModuleDirectory(name string) string {
	if name == etcd {
		return "server"
	}
	return name
}

func getModulePath(name string) string { return "go.etcd.io/etcd/" + getModuleDirectory(name) + "/v3" }

func newModuleKey(version Version, name, goVersion string) cacheKey {
	return newKey(OriginModule, name+"-"+version.String(), recipeID, goVersion)
}

// getGoVersion returns the version of the toolchain that the go command selects outside any module.
func (r Resolver) getGoVersion(ctx context.Context) (string, error) {
	return r.runGo(ctx, goCommandOptions{dir: string(filepath.Separator)}, "env", "GOVERSION")
}

// listModuleKeys returns the cached builds of a program that have the current recipe, the installed toolchain's first.
// Those of other toolchains are included only if nothing can be built: offline, or without a toolchain.
func (r Resolver) listModuleKeys(ctx context.Context, c cache, version Version, name string) []cacheKey {
	goVersion, err := r.getGoVersion(ctx)
	keys := []cacheKey{newModuleKey(version, name, goVersion)}
	if err != nil || r.Policy == PolicyOffline {
		for _, k := range c.listKeysByLabel(OriginModule, name+"-"+version.String()) {
			if m, err := readManifest(c.getEntryPath(k)); err == nil && k == newModuleKey(version, name, m.GoVersion) {
				keys = append(keys, k)
			}
		}
	}
	return keys
}

func (r Resolver) resolveModule(ctx context.Context, version Version, name string) (Binary, error) {
	goVersion, err := r.getGoVersion(ctx)
	if err != nil {
		if c, cacheErr := r.openCache(); cacheErr == nil {
			if b, err := c.lookupFirstProgram(r.listModuleKeys(ctx, c, version, name), name); err == nil {
				return b, nil
			}
		}
		return Binary{}, fmt.Errorf("cannot build %s %s from its Go module: %w", name, version, err)
	}
	return r.getOrPopulate(ctx, newModuleKey(version, name, goVersion), name, func(stagingDirectory string) (manifest, error) {
		if err := r.buildModule(ctx, stagingDirectory, version, name, stripFlags); err != nil {
			return manifest{}, err
		}
		built, err := r.identifyExecutable(ctx, joinProgramPath(stagingDirectory, name), name, OriginModule)
		if err != nil {
			return manifest{}, err
		}
		m := manifest{Origin: OriginModule, Version: built.Version, From: getModulePath(name) + "@v" + version.String(), GoVersion: goVersion}
		return m, checkVersion(name, version, built.Version)
	})
}

// BuildRelabelled builds the server of one version from its module, linked so that it reports reportedVersion.
// Tests use it to show that a result depends on behaviour, not on the version. It writes to dir, never to the cache.
func (r Resolver) BuildRelabelled(ctx context.Context, version, reportedVersion Version, dir string) (Binary, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return Binary{}, err
	}
	path := joinProgramPath(dir, etcd)
	if isFile(path) {
		return Binary{}, fmt.Errorf("%s already exists", path)
	}
	workDirectory, err := os.MkdirTemp(dir, "build-")
	if err != nil {
		return Binary{}, err
	}
	defer os.RemoveAll(workDirectory)
	versionFlag := " -X go.etcd.io/etcd/api/v3/version.Version=" + reportedVersion.String()
	if err := r.buildModule(ctx, workDirectory, version, etcd, stripFlags+versionFlag); err != nil {
		return Binary{}, err
	}
	if err := os.Rename(joinProgramPath(workDirectory, etcd), path); err != nil {
		return Binary{}, err
	}
	b, err := r.identifyExecutable(ctx, path, etcd, OriginExecutable)
	if err != nil {
		return Binary{}, err
	}
	b.Source = path
	return b, checkVersion(etcd, reportedVersion, b.Version)
}

// buildModule builds a program into dir through a wrapper module: `go install` refuses etcd's replace directives.
func (r Resolver) buildModule(ctx context.Context, dir string, version Version, name, ldflags string) (err error) {
	description := fmt.Sprintf("%s %s from its Go module", name, version)
	defer func() {
		if err != nil {
			err = fmt.Errorf("cannot build %s: %w", description, err)
		}
	}()
	if version.Major != 3 || !version.Has(fixtures.GoModules) {
		return errors.New("only etcd 3 from 3.5 on has one; download it or give a path")
	}
	// The go command would drop a vendor's build metadata, as in "+k3s1", and build upstream's release.
	if tag := "v" + version.String(); semver.Canonical(tag) != tag {
		return fmt.Errorf("%w: %s is not a canonical module version", errModuleUnavailable, tag)
	}
	source := filepath.Join(dir, "module")
	if err := os.Mkdir(source, 0o755); err != nil {
		return err
	}
	// The initial go.mod keeps the go command from using that of a parent directory.
	wrapperPath := filepath.Join(source, "go.mod")
	if err := os.WriteFile(wrapperPath, []byte("module build\ngo 1.21\n"), 0o644); err != nil {
		return err
	}
	goModPath, err := r.runGo(ctx, goCommandOptions{dir: source}, "list", "-m", "-f", "{{.GoMod}}", getModulePath(name)+"@v"+version.String())
	if errors.Is(err, errNoToolchain) || ctx.Err() != nil {
		return cmp.Or(err, ctx.Err())
	}
	if err != nil {
		return fmt.Errorf("%w: %w", errModuleUnavailable, err)
	}
	goMod, err := readGoMod(goModPath)
	if err != nil {
		return err
	}
	if err := os.WriteFile(wrapperPath, []byte(formatWrapperModule(goMod, version)), 0o644); err != nil {
		return err
	}
	return r.runGoBuild(ctx, description, goMod, source, joinProgramPath(dir, name), "-mod=mod", "-ldflags="+ldflags, getModulePath(name))
}
