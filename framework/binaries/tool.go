package binaries

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/etcdconform/etcdconform/fixtures"
)

// errNoBundledTool means that the server's source does not include the tool.
var errNoBundledTool = errors.New("the server came without it")

// Tool finds the "etcdctl" or "etcdutl" that goes with server: the one that came with it, or else the pinned
// release's of the same minor. etcd 3.4 has no etcdutl, so its etcdctl, which has the same `snapshot restore`, is returned.
func (r Resolver) Tool(ctx context.Context, server Binary, name string) (Binary, error) {
	if err := r.Policy.validate(); err != nil {
		return Binary{}, err
	}
	if name != etcdctl && name != etcdutl {
		return Binary{}, fmt.Errorf("unknown tool %q: choose etcdctl or etcdutl", name)
	}
	if server.IsZero() {
		return Binary{}, fmt.Errorf("no server was given to find %s for", name)
	}
	usesEtcdctl := name == etcdutl && !server.Version.Has(fixtures.Etcdutl)
	if usesEtcdctl {
		name = etcdctl
	}
	tool, err := r.findBundledTool(ctx, server, name)
	if errors.Is(err, errNoBundledTool) || errors.Is(err, errNotInArchive) || errors.Is(err, errModuleUnavailable) {
		if usesEtcdctl {
			return Binary{}, fmt.Errorf("etcd %s has no etcdutl, and no etcdctl %s is beside %s to stand in for it",
				server.Version, server.Version.MajorMinor(), server.Path)
		}
		if errors.Is(err, errModuleUnavailable) {
			r.logProgress("%s %s is not available as a Go module; using the pinned release's", name, server.Version)
		}
		tool, err = r.resolvePinnedTool(ctx, server.Version, name)
	}
	if err != nil {
		return Binary{}, fmt.Errorf("%s for etcd %s: %w", name, server.Version, err)
	}
	tool.Source = server.Source
	return tool, nil
}

func (r Resolver) findBundledTool(ctx context.Context, server Binary, name string) (Binary, error) {
	switch server.Origin {
	case OriginImage:
		if r.Images != nil {
			if tool, err := r.Images(ctx, server.Image, name); !errors.Is(err, fs.ErrNotExist) {
				return tool, err
			}
		}
		return Binary{}, errNoBundledTool
	case OriginEmbedded:
		if name != etcdutl {
			return Binary{}, errNoBundledTool
		}
		server.Argv0 = EmbeddedEtcdutl
		return server, nil
	case OriginModule:
		if r.Policy != PolicyOffline {
			return r.resolveModule(ctx, server.Version, name)
		}
		if tool, err := r.findCachedRelease(ctx, server.Version, name); err == nil {
			return tool, nil
		}
		return Binary{}, errNoBundledTool
	case OriginDownload, OriginArchive, OriginCheckout:
		return r.findToolInEntry(ctx, server, name)
	}
	path := joinProgramPath(filepath.Dir(server.Path), name)
	if !isFile(path) {
		return Binary{}, errNoBundledTool
	}
	tool, err := r.identifyExecutable(ctx, path, name, OriginExecutable)
	if err == nil && tool.Version.MajorMinor() != server.Version.MajorMinor() {
		r.logProgress("not using %s: it is %s, and the server is %s", path, tool.Version, server.Version)
		return Binary{}, errNoBundledTool
	}
	return tool, err
}

// findToolInEntry takes a tool from the server's cache entry, or from that entry's source if the cached tool is corrupt.
func (r Resolver) findToolInEntry(ctx context.Context, server Binary, name string) (Binary, error) {
	dir := filepath.Dir(server.Path)
	m, err := readManifest(dir)
	if err != nil {
		return Binary{}, err
	}
	if server.Origin == OriginCheckout {
		if !isFile(filepath.Join(m.From, getModuleDirectory(name), "go.mod")) {
			return Binary{}, errNoBundledTool
		}
		return r.resolveCheckout(ctx, m.From, name)
	}
	tool, err := loadVerifiedProgram(dir, name)
	if !errors.Is(err, errCorrupt) {
		return tool, err
	}
	if server.Origin == OriginArchive {
		tool, err = r.resolveArchive(ctx, m.From, name)
	} else {
		tool, err = r.resolveRelease(ctx, server.Version, name)
	}
	if err == nil && filepath.Dir(tool.Path) != dir {
		return Binary{}, fmt.Errorf("%w, and %s no longer provides the server's archive", errCorrupt, m.From)
	}
	return tool, err
}

// resolvePinnedTool uses the pin of the server's minor, or the nearest pin if that minor has none.
func (r Resolver) resolvePinnedTool(ctx context.Context, server Version, name string) (Binary, error) {
	var nearest Version
	for i, pin := range fixtures.ListPins() {
		version, err := ParseVersion(pin.Newest)
		if err != nil {
			return Binary{}, err
		}
		if i == 0 || server.AtLeast(version.Major, version.Minor) {
			nearest = version
		}
	}
	return r.resolveRelease(ctx, nearest, name)
}
