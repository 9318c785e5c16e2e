//go:build !unix

package chaos

import (
	"errors"
	"os"
)

func openPipe(string) (*os.File, error) { return nil, errors.ErrUnsupported }
