package migrate

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/internal/atomicfile"
	"github.com/etcdconform/etcdconform/internal/bounded"
)

// VersionFileName is the name of the file in a data directory that records which etcd the data is for.
const VersionFileName = "version.txt"

const maxVersionFileBytes = 1 << 10

// Storage is the API that holds the data.
type Storage string

// The kinds of storage.
const (
	Etcd2 Storage = "etcd2"
	Etcd3 Storage = "etcd3"
)

// VersionFile is the content of version.txt, such as "3.5.15/etcd3". The zero value represents a directory with no
// data.
type VersionFile struct {
	// Version is the etcd version that the data is for.
	Version binaries.Version
	// Storage is the API that holds the data.
	Storage Storage
}

// String returns the content of the file.
func (s VersionFile) String() string { return s.Version.String() + "/" + string(s.Storage) }

// parseVersionFile parses the format of VersionFile.String. It ignores surrounding white space.
func parseVersionFile(text string) (VersionFile, error) {
	text = strings.TrimSpace(text)
	version, storage, _ := strings.Cut(text, "/")
	parsed, err := binaries.ParseVersion(version)
	if err != nil || Storage(storage) != Etcd2 && Storage(storage) != Etcd3 {
		return VersionFile{}, fmt.Errorf("expected only a version and a storage, such as 3.5.15/etcd3, but found %q", text)
	}
	return VersionFile{Version: parsed, Storage: Storage(storage)}, nil
}

// ReadVersionFile reads version.txt in dataDir. It returns the zero VersionFile if dataDir is missing or empty.
func ReadVersionFile(dataDir string) (VersionFile, error) {
	entries, err := os.ReadDir(dataDir)
	if errors.Is(err, fs.ErrNotExist) || err == nil && len(entries) == 0 {
		return VersionFile{}, nil
	}
	path := filepath.Join(dataDir, VersionFileName)
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return VersionFile{}, fmt.Errorf("%w: %s holds data but no %s, so its version is unknown", ErrRefused, dataDir, VersionFileName)
	} else if err != nil {
		return VersionFile{}, err
	}
	defer file.Close()
	text, err := bounded.ReadText(file, maxVersionFileBytes)
	if _, tooLarge := errors.AsType[bounded.TooLargeError](err); tooLarge {
		return VersionFile{}, fmt.Errorf("%w: %s: %w", ErrRefused, path, err)
	} else if err != nil {
		return VersionFile{}, err
	}
	content, err := parseVersionFile(string(text))
	if err != nil {
		return VersionFile{}, fmt.Errorf("%w: %s: %w", ErrRefused, path, err)
	}
	return content, nil
}

func writeVersionFile(dataDir string, content VersionFile) error {
	return atomicfile.Write(filepath.Join(dataDir, VersionFileName), []byte(content.String()))
}
