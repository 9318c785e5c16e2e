package binaries

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Archive describes the release archive that a Binary was extracted from.
type Archive struct {
	// Name is the file's name, as in "etcd-v3.6.18-linux-amd64.tar.gz".
	Name string `json:"name"`
	// SHA256 is the hexadecimal hash of the archive file.
	SHA256 string `json:"sha256"`
	// Verified is true if the archive matches its SHA256SUMS, and false if its directory has no such file.
	// An archive that its SHA256SUMS omits or contradicts does not resolve at all.
	Verified bool `json:"verified"`
	// TopDirectory is the top-level directory that contains every member, or empty if there is none.
	TopDirectory string `json:"topFolder"`
	// Members lists the slash-separated paths of all members except directories, in the archive's order.
	Members []string `json:"members"`
}

// GetArchive describes the archive of a Binary whose origin is OriginArchive or OriginDownload.
func GetArchive(b Binary) (Archive, error) {
	m, err := readManifest(filepath.Dir(b.Path))
	switch {
	case b.Origin != OriginArchive && b.Origin != OriginDownload:
		return Archive{}, fmt.Errorf("etcd %s did not come from an archive: its origin is %s", b.Version, b.Origin)
	case err != nil:
		return Archive{}, err
	case m.Archive == nil:
		return Archive{}, fmt.Errorf("%w (the entry of %s describes no archive)", errCorrupt, b.Path)
	}
	return *m.Archive, nil
}

func isArchive(path string) bool {
	path = strings.ToLower(path)
	return isZip(path) || strings.HasSuffix(path, ".tar.gz") || strings.HasSuffix(path, ".tgz")
}

func isZip(path string) bool { return strings.EqualFold(filepath.Ext(path), ".zip") }

// resolveArchive resolves a local archive. It checks the checksum every time, since either file may have changed.
func (r Resolver) resolveArchive(ctx context.Context, path, name string) (Binary, error) {
	if info, err := os.Stat(path); err == nil && info.Size() > maxArchiveSize {
		return Binary{}, fmt.Errorf("%s: %w", path, newTooLargeError(maxArchiveSize))
	}
	sum, err := hashFile(path)
	if err != nil {
		return Binary{}, err
	}
	archive := Archive{Name: filepath.Base(path), SHA256: sum}
	if archive.Verified, err = verifyAdjacentChecksums(path, sum); err != nil {
		return Binary{}, fmt.Errorf("in %s: %w", filepath.Dir(path), err)
	}
	k := newKey(OriginArchive, etcd, path, sum, fmt.Sprint(archive.Verified))
	return r.getOrPopulate(ctx, k, name, func(stagingDirectory string) (manifest, error) {
		m, err := r.unpackArchive(ctx, path, stagingDirectory, manifest{Origin: OriginArchive, From: path, Archive: &archive})
		if err != nil {
			return m, err
		}
		return m, verifyFileHash(path, sum)
	})
}

func verifyAdjacentChecksums(path, sum string) (verified bool, err error) {
	sums, err := os.Open(filepath.Join(filepath.Dir(path), sumsName))
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	defer sums.Close()
	listed, err := findChecksum(sums, filepath.Base(path))
	if err != nil {
		return false, fmt.Errorf("%w; correct it, or move the archive to a directory without one", err)
	}
	return true, compareChecksums(filepath.Base(path), listed, sum)
}

// unpackArchive extracts an archive's programs into stagingDirectory, and completes m with the layout and the server's version.
func (r Resolver) unpackArchive(ctx context.Context, path, stagingDirectory string, m manifest) (manifest, error) {
	members, err := extractPrograms(ctx, path, stagingDirectory)
	if err != nil {
		return m, fmt.Errorf("unpacking %s: %w", m.From, err)
	}
	m.Archive.Members, m.Archive.TopDirectory = members, findTopDirectory(members)
	server := joinProgramPath(stagingDirectory, etcd)
	if !isFile(server) {
		return m, fmt.Errorf("the archive %s holds no etcd executable", m.From)
	}
	if m.Version, err = r.probeVersion(ctx, server, etcd); err != nil {
		return m, fmt.Errorf("the etcd in %s %w", m.From, err)
	}
	return m, nil
}

func findTopDirectory(members []string) string {
	var top string
	for _, member := range members {
		directory, _, nested := strings.Cut(member, "/")
		if !nested || top != "" && top != directory {
			return ""
		}
		top = directory
	}
	return top
}
