package binaries

import (
	"archive/tar"
	"archive/zip"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net/http"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/internal/bounded"
)

// These limits are far above the size of a release, which is some tens of MiB.
var (
	maxArchiveSize  int64 = 512 << 20
	maxUnpackedSize int64 = 1 << 30
)

const (
	maxMembers    = 20_000
	maxMemberName = 1024
)

func newTooLargeError(limit int64) error { return bounded.TooLargeError{Limit: limit} }

// convertMaxBytesError rewords the error of an http.MaxBytesReader, which refers to a request body and omits the limit.
func convertMaxBytesError(err error) error {
	if exceeded, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return newTooLargeError(exceeded.Limit)
	}
	return err
}

// archiveMember is one entry of a tar or zip file.
type archiveMember struct {
	name string
	mode fs.FileMode
	size int64
	open func() (io.ReadCloser, error)
}

// extractor writes only regular files, and only under fixed names, so an archive cannot control the path of a write.
type extractor struct {
	dir      string
	count    int
	unpacked int64
	members  []string
}

// extractPrograms puts an archive's etcd, etcdctl and etcdutl into dir, and lists all its members except directories.
func extractPrograms(ctx context.Context, archive, dir string) ([]string, error) {
	walk := walkTar
	if isZip(archive) {
		walk = walkZip
	}
	e := extractor{dir: dir}
	err := walk(archive, func(m archiveMember) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		return e.extractMember(m)
	})
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("the archive is truncated: %w", err)
	}
	return e.members, err
}

func (e *extractor) extractMember(m archiveMember) error {
	name := path.Clean(strings.ReplaceAll(m.name, `\`, "/"))
	e.count++
	switch {
	case len(name) > maxMemberName:
		return fmt.Errorf("a member's name is longer than the limit of %d bytes", maxMemberName)
	case !fs.ValidPath(strings.ToValidUTF8(name, "?")) || strings.Index(name, ":/") == 1:
		return fmt.Errorf("the member %q points outside the archive's directory", m.name)
	case e.count > maxMembers:
		return fmt.Errorf("it has more members than the limit of %d", maxMembers)
	case m.size > maxUnpackedSize-e.unpacked:
		return fmt.Errorf("unpacked, %w", newTooLargeError(maxUnpackedSize))
	}
	e.unpacked += m.size
	if m.mode.IsDir() {
		return nil
	}
	e.members = append(e.members, name)
	program, ok := parseProgramPath(name)
	if !ok {
		return nil
	}
	if !m.mode.IsRegular() {
		return fmt.Errorf("the member %q is a link or special file, not an executable", m.name)
	}
	content, err := m.open()
	if err != nil {
		return err
	}
	defer content.Close()
	err = writeFile(joinProgramPath(e.dir, program), 0o755, content)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("it holds more than one %s; the second is %q", program, m.name)
	}
	return err
}

// parseProgramPath accepts a program at the top, one directory down or in a bin directory, which excludes a file such as etc/default/etcd.
func parseProgramPath(name string) (string, bool) {
	program := strings.TrimSuffix(path.Base(name), ".exe")
	inProgramDirectory := strings.Count(name, "/") <= 1 || path.Base(path.Dir(name)) == "bin"
	return program, inProgramDirectory && slices.Contains([]string{etcd, etcdctl, etcdutl}, program)
}

func walkTar(archive string, visit func(archiveMember) error) (err error) {
	defer func() { err = convertMaxBytesError(err) }()
	file, err := os.Open(archive)
	if err != nil {
		return err
	}
	defer file.Close()
	unzipped, err := gzip.NewReader(file)
	if err != nil {
		return fmt.Errorf("it is not a gzip file: %w", err)
	}
	// Members' sizes do not cover extended headers, nor whatever follows the last member.
	stream := http.MaxBytesReader(nil, unzipped, maxUnpackedSize)
	reader := tar.NewReader(stream)
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.Copy(io.Discard, stream) // gzip checks its CRC only at the very end.
			return err
		}
		if err != nil {
			return err
		}
		mode := header.FileInfo().Mode()
		switch header.Typeflag {
		case tar.TypeXGlobalHeader:
			continue
		case tar.TypeLink:
			mode |= fs.ModeIrregular
		}
		open := func() (io.ReadCloser, error) { return io.NopCloser(reader), nil }
		if err := visit(archiveMember{header.Name, mode, header.Size, open}); err != nil {
			return err
		}
	}
}

func walkZip(archive string, visit func(archiveMember) error) error {
	reader, err := zip.OpenReader(archive)
	if err != nil {
		return err
	}
	defer reader.Close()
	for _, file := range reader.File {
		// archive/zip fails a member that outgrows its declared size.
		size := int64(min(file.UncompressedSize64, math.MaxInt64))
		if err := visit(archiveMember{file.Name, file.Mode(), size, file.Open}); err != nil {
			return err
		}
	}
	return nil
}
