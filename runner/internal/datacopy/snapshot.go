package datacopy

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
)

// MeasureSnapshot returns the size of a file from `etcdctl snapshot save`. It returns an error if no complete snapshot
// has that size.
func MeasureSnapshot(path string) (int64, error) {
	file, err := statRegularFile(path)
	if err != nil {
		return 0, err
	}
	// A snapshot consists of whole database pages, followed by their SHA-256.
	const sectorBytes = 512
	if size := file.Size(); size < sectorBytes || size%sectorBytes != sha256.Size {
		return 0, fmt.Errorf("its %d bytes do not end with a checksum: it is truncated, or `etcdctl snapshot save` did not write it", size)
	}
	return file.Size(), nil
}

// CopySnapshot copies a snapshot to target with mode 0600, verifies the checksum of the copy, and describes it.
func CopySnapshot(ctx context.Context, source, target string) (Database, error) {
	if err := copyFile(ctx, source, target); err != nil {
		return Database{}, err
	}
	size, err := MeasureSnapshot(target)
	if err != nil {
		return Database{}, err
	}
	file, err := os.Open(target)
	if err != nil {
		return Database{}, err
	}
	defer file.Close()
	// Closing the file ends the read of a large snapshot.
	defer context.AfterFunc(ctx, func() { file.Close() })()
	digest := sha256.New()
	if _, err := io.CopyN(digest, file, size-sha256.Size); err != nil {
		return Database{}, err
	}
	if checksum, err := io.ReadAll(file); err != nil {
		return Database{}, err
	} else if !bytes.Equal(checksum, digest.Sum(nil)) {
		return Database{}, errors.New("its checksum does not match: it is truncated or corrupt")
	}
	return ReadDatabase(target)
}
