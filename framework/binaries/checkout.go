package binaries

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
)

func isCheckout(dir string) bool { return isFile(filepath.Join(dir, "server", "go.mod")) }

// resolveCheckout builds every time, since only the Go toolchain knows whether the source changed. The entry is named
// by the executable's hash, so that a rebuild never replaces a binary that another run is testing.
func (r Resolver) resolveCheckout(ctx context.Context, dir, name string) (Binary, error) {
	c, err := r.openCache()
	if err != nil {
		return Binary{}, err
	}
	workDirectory, release, err := r.createStagingDirectory(ctx, c, newKey(OriginCheckout, name, dir))
	if err != nil {
		return Binary{}, err
	}
	defer release()

	module := filepath.Join(dir, getModuleDirectory(name))
	mode := "-mod=readonly"
	if isFile(filepath.Join(module, "vendor", "modules.txt")) {
		mode = "-mod=vendor"
	}
	description := fmt.Sprintf("%s from the checkout %s", name, dir)
	built := joinProgramPath(workDirectory, name)
	goMod, err := readGoMod(filepath.Join(module, "go.mod"))
	if err == nil {
		err = r.runGoBuild(ctx, description, goMod, module, built, mode, "-ldflags="+stripFlags, ".")
	}
	if err != nil {
		return Binary{}, fmt.Errorf("cannot build %s: %w", description, err)
	}
	b, err := r.identifyExecutable(ctx, built, name, OriginCheckout)
	if err != nil {
		return Binary{}, fmt.Errorf("%s: %w", description, err)
	}
	return r.getOrPopulate(ctx, newKey(OriginCheckout, name, dir, b.SHA256), name, func(stagingDirectory string) (manifest, error) {
		return manifest{Origin: OriginCheckout, Version: b.Version, From: dir}, os.Rename(built, joinProgramPath(stagingDirectory, name))
	})
}
