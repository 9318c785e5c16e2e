package binaries

import "fmt"

// Verify returns an error unless the file at b.Path still has the hash b.SHA256. It reads the file only if
// b.Fingerprint no longer matches. It accepts a Binary that has no SHA256, or that is in an image.
func (b Binary) Verify() error {
	if b.SHA256 == "" || b.Image != "" {
		return nil
	}
	fingerprint, err := readFingerprint(b.Path)
	if err != nil || fingerprint == b.Fingerprint {
		return err
	}
	return verifyFileHash(b.Path, b.SHA256)
}

func verifyFileHash(path, expected string) error {
	actual, err := hashFile(path)
	if err == nil && actual != expected {
		err = fmt.Errorf("%s has changed since it was resolved: its SHA-256 is %s, expected %s", path, actual, expected)
	}
	return err
}

// newBinary hashes the executable at path. It reads the fingerprint first, so that Verify detects a concurrent write.
func newBinary(path string, origin Origin) (Binary, error) {
	fingerprint, err := readFingerprint(path)
	if err != nil {
		return Binary{}, err
	}
	sum, err := hashFile(path)
	return Binary{Path: path, SHA256: sum, Fingerprint: fingerprint, Origin: origin}, err
}
