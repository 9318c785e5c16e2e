package binaries

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
)

var officialHost = "https://github.com/etcd-io/etcd/releases/download"

// releaseHost is the base URL of releases. The user info, path and query of a mirror may hold a secret.
type releaseHost struct {
	base     *url.URL
	isMirror bool
}

func (r Resolver) parseReleaseHost() (releaseHost, error) {
	text := strings.TrimSpace(cmp.Or(r.Mirror, officialHost))
	// These errors do not quote the text: in a URL that does not parse, the password cannot be identified.
	base, err := url.Parse(text)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return releaseHost{}, errors.New("the mirror (ETCDCONFORM_MIRROR) is not a valid http:// or https:// URL; " +
			"special characters in a password must be percent-encoded")
	}
	if strings.Contains(base.EscapedPath()+base.RawQuery+base.Fragment, "@") {
		return releaseHost{}, errors.New("the mirror (ETCDCONFORM_MIRROR) has an @ after its host; " +
			"percent-encode it, or the / ? or # in the password before it")
	}
	return releaseHost{base, r.Mirror != ""}, nil
}

func (h releaseHost) joinURL(version Version, file string) *url.URL {
	return h.base.JoinPath("v"+version.String(), file)
}

// newCacheKey is distinct for each URL apart from its password, because a mirror may select a vendor's build by any part.
func (h releaseHost) newCacheKey(version Version) cacheKey {
	return newKey(OriginDownload, version.String(), h.joinURL(version, sumsName).Redacted())
}

// formatURL returns the URL of a release's file for messages and manifests, without the parts that may be secret.
func (h releaseHost) formatURL(version Version, file string) string {
	base := h.base.String()
	if h.isMirror {
		base = h.base.Scheme + "://" + h.base.Host
		if strings.Trim(h.base.Path, "/") != "" {
			base += "/" + redactionMark
		}
	}
	return fmt.Sprintf("%s/v%s/%s", base, version, file)
}

func (h releaseHost) newTransfer(version Version, file string, limit int64) transfer {
	return transfer{url: h.joinURL(version, file), displayURL: h.formatURL(version, file), limit: limit}
}

func formatArchiveName(version Version, goos, goarch string) string {
	extension := ".tar.gz"
	if goos == "darwin" || goos == "windows" {
		extension = ".zip"
	}
	return fmt.Sprintf("etcd-v%s-%s-%s%s", version, goos, goarch, extension)
}

func (r Resolver) resolveDownload(ctx context.Context, version Version, name string) (Binary, error) {
	host, err := r.parseReleaseHost()
	if err != nil {
		return Binary{}, err
	}
	return r.getOrPopulate(ctx, host.newCacheKey(version), name, func(stagingDirectory string) (manifest, error) {
		m, err := r.downloadRelease(ctx, host, version, stagingDirectory)
		if err != nil {
			return m, fmt.Errorf("cannot download etcd %s: %w", version, err)
		}
		return m, nil
	})
}

func (r Resolver) downloadRelease(ctx context.Context, host releaseHost, version Version, stagingDirectory string) (manifest, error) {
	name := formatArchiveName(version, runtime.GOOS, runtime.GOARCH)
	client := newHTTPClient()
	defer client.close()

	var sums []byte
	first := host.newTransfer(version, sumsName, maxSumsSize)
	first.isFirstRequest = true
	err := client.downloadWithRetry(ctx, first, func(body io.Reader, _ int64) (err error) {
		sums, err = io.ReadAll(body)
		return err
	})
	if errors.Is(err, errNotFound) {
		return manifest{}, fmt.Errorf("%w: there is no such release, or it has no checksums", err)
	}
	if err != nil {
		return manifest{}, err
	}
	listed, err := findChecksum(bytes.NewReader(sums), name)
	if errors.Is(err, errNoChecksum) {
		return manifest{}, fmt.Errorf("the release has no archive for %s/%s (%w)", runtime.GOOS, runtime.GOARCH, err)
	}
	if err != nil {
		return manifest{}, err
	}

	path, source := filepath.Join(stagingDirectory, name), host.newTransfer(version, name, maxArchiveSize)
	err = client.downloadWithRetry(ctx, source, func(body io.Reader, size int64) error {
		_ = os.Remove(path) // An earlier attempt may have left part of it.
		task := r.startTask("downloading "+source.displayURL, unitBytes, size)
		err := writeFile(path, 0o644, progressReader{body, task.advance})
		task.finish(err)
		return err
	})
	if err != nil {
		return manifest{}, err
	}
	sum, err := hashFile(path)
	if err != nil {
		return manifest{}, err
	}
	if err := compareChecksums(name, listed, sum); err != nil {
		return manifest{}, err
	}
	archive := &Archive{Name: name, SHA256: sum, Verified: true}
	m, err := r.unpackArchive(ctx, path, stagingDirectory, manifest{Origin: OriginDownload, From: source.displayURL, Archive: archive})
	if err != nil {
		return m, err
	}
	return m, checkVersion(etcd, version, m.Version)
}
