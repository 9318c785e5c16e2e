package process

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
)

// initialDirectory is the working directory against which a relative os.Args[0] is resolved.
var initialDirectory, _ = os.Getwd()

// FindExecutable is os.Executable that also works on Linux without /proc, where it resolves os.Args[0].
func FindExecutable() (string, error) {
	path, err := os.Executable()
	if err == nil {
		return path, nil
	}
	name := os.Args[0]
	if !filepath.IsAbs(name) && filepath.Base(name) != name {
		name = filepath.Join(initialDirectory, name)
	}
	path, lookupErr := exec.LookPath(name)
	if lookupErr != nil {
		return "", errors.Join(err, lookupErr)
	}
	return path, nil
}
