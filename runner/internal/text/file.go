package text

import (
	"errors"
	"fmt"
	"os"

	"github.com/etcdconform/etcdconform/internal/bounded"
)

// ReadFile reads a user's file as UTF-8, following its byte-order mark, and refuses one longer than limit.
func ReadFile(path string, limit int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := bounded.ReadText(file, int64(limit))
	if _, isTooLarge := errors.AsType[bounded.TooLargeError](err); isTooLarge {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, err
}
