package binaries

import (
	"context"
	"errors"
	"fmt"
	"regexp"
)

// resolveRelease returns one program of a released version from the origin that r.Policy selects. If r.Mirror is set, the
// program comes from that mirror or not at all: a vendor's release may differ from upstream's of the same version.
func (r Resolver) resolveRelease(ctx context.Context, version Version, name string) (Binary, error) {
	switch {
	case r.Policy == PolicyModule && r.Mirror != "":
		return Binary{}, errors.New("the origin is module (ETCDCONFORM_ORIGIN), which would ignore the mirror (ETCDCONFORM_MIRROR): " +
			"choose the origin download, or set no mirror")
	case r.Policy == PolicyModule:
		return r.resolveModule(ctx, version, name)
	case r.Policy == PolicyOffline:
		return r.findCachedRelease(ctx, version, name)
	case r.Policy == PolicyDownload || r.Mirror != "":
		return r.resolveDownload(ctx, version, name)
	}
	// Without this lookup, a machine that cannot reach the release host would wait for the timeout on every run.
	if b, err := r.findCachedRelease(ctx, version, name); err == nil {
		return b, nil
	}
	b, err := r.resolveDownload(ctx, version, name)
	if !errors.Is(err, errUnreachable) && !errors.Is(err, errNoChecksum) {
		return b, err
	}
	r.logProgress("%v; using the Go module instead", err)
	b, moduleErr := r.resolveModule(ctx, version, name)
	if moduleErr != nil {
		return Binary{}, fmt.Errorf("%w; and %w", err, moduleErr)
	}
	return b, nil
}

// findCachedRelease returns the cached download from the configured host or, if no mirror is set, a cached module build.
func (r Resolver) findCachedRelease(ctx context.Context, version Version, name string) (Binary, error) {
	c, err := r.openCache()
	if err != nil {
		return Binary{}, err
	}
	host, err := r.parseReleaseHost()
	if err != nil {
		return Binary{}, err
	}
	keys := []cacheKey{host.newCacheKey(version)}
	if r.Mirror == "" {
		keys = append(keys, r.listModuleKeys(ctx, c, version, name)...)
	}
	b, err := c.lookupFirstProgram(keys, name)
	switch {
	case errors.Is(err, errCorrupt):
		return Binary{}, fmt.Errorf("%s %s: %w, and the origin is offline: fetch it again with another origin", name, version, err)
	case err != nil:
		return Binary{}, fmt.Errorf("%s %s is not in the cache %s, and the origin is offline: "+
			"fetch it first with another origin and the same mirror setting", name, version, c.dir)
	}
	return b, nil
}

var preReleasePattern = regexp.MustCompile(`^-(?:alpha|beta|rc)\.?\d+`)

// checkVersion returns an error unless actual is the expected release or pre-release. A vendor's suffix may differ.
func checkVersion(name string, expected, actual Version) error {
	trimVendorSuffix := func(v Version) Version {
		v.Suffix = preReleasePattern.FindString(v.Suffix)
		return v
	}
	if trimVendorSuffix(expected) != trimVendorSuffix(actual) {
		return fmt.Errorf("asked for %s %s, but got one that reports %s", name, expected, actual)
	}
	return nil
}
