// Package bounded rejects input that is larger than a limit.
package bounded

import (
	"io"

	"github.com/dustin/go-humanize"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// TooLargeError reports input of more than Limit bytes.
type TooLargeError struct {
	// Limit is the maximum size in bytes.
	Limit int64
}

func (e TooLargeError) Error() string {
	return "it is larger than the limit of " + humanize.IBytes(uint64(e.Limit))
}

// ReadText reads all of source as UTF-8, following its byte-order mark. It returns a TooLargeError beyond limit bytes.
func ReadText(source io.Reader, limit int64) ([]byte, error) {
	decoded := transform.NewReader(source, unicode.BOMOverride(transform.Nop))
	text, err := io.ReadAll(io.LimitReader(decoded, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(text)) > limit {
		return nil, TooLargeError{limit}
	}
	return text, nil
}
