package binaries

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
)

// resolvePath resolves a source that is a path.
func (r Resolver) resolvePath(ctx context.Context, source string) (Binary, error) {
	path, err := filepath.Abs(source)
	if err != nil {
		return Binary{}, err
	}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if installed, err := exec.LookPath(source); err == nil {
			return Binary{}, fmt.Errorf("%s does not exist; for the one on PATH, give %s", path, installed)
		}
		return Binary{}, fmt.Errorf("%s does not exist: a source is embedded, a version such as 3.6.18, "+
			"image:REF, or the path of an executable, directory, archive or checkout", redactURLs(source))
	case err != nil:
		return Binary{}, err
	case info.IsDir():
		return r.resolveDirectory(ctx, path)
	case isArchive(path) && info.Mode().IsRegular():
		return r.resolveArchive(ctx, path, etcd)
	}
	return r.identifyExecutable(ctx, path, etcd, OriginExecutable)
}

func (r Resolver) resolveDirectory(ctx context.Context, dir string) (Binary, error) {
	// A checkout's bin/etcd may be older than its source, so the source takes precedence.
	if isCheckout(dir) {
		return r.resolveCheckout(ctx, dir, etcd)
	}
	for _, path := range []string{joinProgramPath(dir, etcd), joinProgramPath(filepath.Join(dir, "bin"), etcd)} {
		if isFile(path) {
			return r.identifyExecutable(ctx, path, etcd, OriginExecutable)
		}
	}
	return Binary{}, fmt.Errorf("the directory %s holds no etcd or bin/etcd, and is not a checkout of etcd 3.5 or later (no server/go.mod)", dir)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir()
}
