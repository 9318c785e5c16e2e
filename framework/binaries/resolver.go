package binaries

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/etcdconform/etcdconform/fixtures"
)

// Policy says where a version comes from.
type Policy string

// The policies. The empty Policy is PolicyAuto.
const (
	// PolicyAuto downloads. If no mirror is set, it builds the module when the release host cannot be reached or has no
	// archive for this platform.
	PolicyAuto Policy = "auto"
	// PolicyDownload takes the release archive, checked against SHA256SUMS.
	PolicyDownload Policy = "download"
	// PolicyModule builds the Go module.
	PolicyModule Policy = "module"
	// PolicyOffline takes only what the cache holds.
	PolicyOffline Policy = "offline"
)

// The programs of an etcd release.
const (
	etcd    = "etcd"
	etcdctl = "etcdctl"
	etcdutl = "etcdutl"
)

const officialImage = "gcr.io/etcd-development/etcd"

// Resolver turns sources into binaries. Its zero value is ready, and it is safe to use from many goroutines and processes.
type Resolver struct {
	// Policy selects the origin of a version. The default is PolicyAuto.
	Policy Policy
	// Mirror replaces the release host. It is laid out as <Mirror>/v3.6.18/<archive> and <Mirror>/v3.6.18/SHA256SUMS.
	// If it is set, a version never comes from another origin. The default is etcd's GitHub releases.
	Mirror string
	// Cache is a directory. The default is "etcdconform" in the user's cache directory.
	Cache string
	// Progress receives a progress bar if it is a terminal, and lines otherwise. The default is no output.
	Progress io.Writer
	// Env holds variables, each as NAME=value, for the version probe. It becomes the Env of each resolved server. The
	// default is none.
	Env []string
	// Images finds a program in an image, or returns fs.ErrNotExist. Set it to container.Find; by default images are an error.
	Images func(ctx context.Context, ref, program string, env ...string) (Binary, error)
	// VersionsAsImages resolves a version to etcd's official image. It is for a cluster in containers on a machine whose
	// own executables cannot run there, as on macOS. The default is an executable for this machine.
	VersionsAsImages bool
}

// FromEnvironment reads ETCDCONFORM_ORIGIN, ETCDCONFORM_MIRROR and ETCDCONFORM_CACHE. Resolve reports a bad value.
func FromEnvironment() Resolver {
	return Resolver{
		Policy: Policy(os.Getenv("ETCDCONFORM_ORIGIN")),
		Mirror: os.Getenv("ETCDCONFORM_MIRROR"),
		Cache:  os.Getenv("ETCDCONFORM_CACHE"),
	}
}

func (p Policy) validate() error {
	switch p {
	case "", PolicyAuto, PolicyDownload, PolicyModule, PolicyOffline:
		return nil
	}
	return fmt.Errorf("unknown origin %q (ETCDCONFORM_ORIGIN): choose auto, download, module or offline", string(p))
}

// Resolve finds the etcd server that source names: "embedded", a version ("3.6.18", or "3.6" for the pinned patch),
// "image:REF", or the path of an executable, a directory holding one, a release archive or a checkout.
//
// The text alone decides the form, whatever the working directory holds: write "./3.6" for a path of that name.
func (r Resolver) Resolve(ctx context.Context, source string) (Binary, error) {
	if err := errors.Join(r.Policy.validate(), ValidateVariables(r.Env)); err != nil {
		return Binary{}, err
	}
	b, err := r.resolveSource(ctx, source)
	if err != nil {
		return Binary{}, err
	}
	b.Source, b.Env = source, NewEnvironment(r.Env...)
	return b, nil
}

func (r Resolver) resolveSource(ctx context.Context, source string) (Binary, error) {
	if ref, ok := strings.CutPrefix(source, "image:"); ok {
		return r.resolveImage(ctx, ref)
	}
	if source == "" {
		return Binary{}, errors.New("the etcd source is empty: give embedded, a version such as 3.6.18, a path or image:REF")
	}
	version, isVersion, err := parseVersionSource(source)
	if !isVersion && source != "embedded" {
		return r.resolvePath(ctx, source)
	}
	if _, err := os.Lstat(source); err == nil {
		r.logProgress("%s is not read as a path; write ./%s for the file of that name", source, source)
	}
	switch {
	case err != nil:
		return Binary{}, err
	case isVersion && r.VersionsAsImages:
		return r.resolveImage(ctx, officialImage+":v"+version.String())
	case isVersion:
		return r.resolveRelease(ctx, version, etcd)
	}
	return resolveEmbedded()
}

func (r Resolver) resolveImage(ctx context.Context, ref string) (Binary, error) {
	if ref == "" {
		return Binary{}, errors.New("image: needs a reference, as in image:" + officialImage + ":v3.6.18")
	}
	if r.Images == nil {
		return Binary{}, fmt.Errorf("image:%s needs container support: set Resolver.Images from the framework/container package", ref)
	}
	return r.Images(ctx, ref, etcd, r.Env...)
}

var majorMinorPattern = regexp.MustCompile(`^v?(\d{1,6}\.\d{1,6})$`)

// IsVersionSource reports whether source is spelled like a version or a minor.
func IsVersionSource(source string) bool {
	_, isVersion, _ := parseVersionSource(source)
	return isVersion
}

// parseVersionSource reports whether source is spelled like a version or a minor, and which release that means.
func parseVersionSource(source string) (version Version, isVersion bool, err error) {
	majorMinor := majorMinorPattern.FindStringSubmatch(source)
	if majorMinor == nil {
		version, err := ParseVersion(source)
		return version, err == nil && !isArchive(source), nil
	}
	pin, ok := fixtures.FindPin(majorMinor[1])
	if !ok {
		var pinned []string
		for _, pin := range fixtures.ListPins() {
			pinned = append(pinned, pin.MajorMinor)
		}
		return Version{}, true, fmt.Errorf("etcd %s has no pinned patch (%s have): give a full version such as %s.0, or a path",
			majorMinor[1], strings.Join(pinned, ", "), majorMinor[1])
	}
	version, err = ParseVersion(pin.Newest)
	return version, true, err
}
