//go:build !(linux && (amd64 || arm64))

package disk

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
)

// CheckSupport returns the reason why this platform cannot supervise a process.
func CheckSupport() error {
	return fmt.Errorf("disk faults need Linux on amd64 or arm64, not %s/%s", runtime.GOOS, runtime.GOARCH)
}

// Start returns the error of CheckSupport.
func (*Disk) Start(*exec.Cmd, []string) (*Process, error) { return nil, CheckSupport() }

// findData treats the whole file as data.
func findData(_ *os.File, offset, _ int64) int64 { return offset }
