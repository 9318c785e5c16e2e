package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

// adaptResolverToImages prepares for a cluster in containers if one of sources is an image. Executables for the
// operating system goos can run there only on Linux, so elsewhere a version means its official image, and an executable
// is refused.
func adaptResolverToImages(resolver *binaries.Resolver, goos string, sources ...string) error {
	isImage := func(source string) bool { return strings.HasPrefix(source, "image:") }
	if goos == "linux" || !slices.ContainsFunc(sources, isImage) {
		return nil
	}
	resolver.VersionsAsImages = true
	for _, source := range sources {
		if source != "" && !isImage(source) && !binaries.IsVersionSource(source) {
			return fmt.Errorf("%s is for %s, so it cannot run in a Linux container beside an image: give a version or an image", source, goos)
		}
	}
	return nil
}
