package binaries

import (
	"errors"
	"fmt"
	"io"
	"path"
	"regexp"
	"strings"

	"github.com/etcdconform/etcdconform/internal/bounded"
)

const (
	sumsName    = "SHA256SUMS"
	maxSumsSize = 1 << 20
)

var (
	gnuSumLine = regexp.MustCompile(`^([0-9a-fA-F]{64})\s+\*?(.+)$`)
	bsdSumLine = regexp.MustCompile(`^SHA256 ?\((.+)\) ?= ?([0-9a-fA-F]{64})$`)
)

var errNoChecksum = errors.New("no checksum")

// findChecksum finds the SHA-256 that a SHA256SUMS gives for a file name.
func findChecksum(sums io.Reader, name string) (string, error) {
	text, err := bounded.ReadText(sums, maxSumsSize)
	if err != nil {
		return "", fmt.Errorf("%s: %w", sumsName, err)
	}
	var found string
	for _, line := range strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' }) {
		sum, file := parseChecksumLine(strings.TrimSpace(line))
		if file != name {
			continue
		}
		if found != "" && found != sum {
			return "", fmt.Errorf("%s gives two different checksums for %s", sumsName, name)
		}
		found = sum
	}
	if found == "" {
		return "", fmt.Errorf("%s has %w for %s", sumsName, errNoChecksum, name)
	}
	return found, nil
}

func parseChecksumLine(line string) (sum, file string) {
	if parts := gnuSumLine.FindStringSubmatch(line); parts != nil {
		sum, file = parts[1], parts[2]
	} else if parts := bsdSumLine.FindStringSubmatch(line); parts != nil {
		sum, file = parts[2], parts[1]
	}
	return strings.ToLower(sum), path.Base(file)
}

func compareChecksums(name, listed, actual string) error {
	if listed != actual {
		return fmt.Errorf("checksum mismatch: %s has SHA-256 %s, but %s lists %s", name, actual, sumsName, listed)
	}
	return nil
}
