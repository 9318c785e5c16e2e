package settings

import (
	"fmt"
	"os"
	"syscall"
)

// probeMemoryLock returns nil if this process, whose limits members inherit, can lock byteCount bytes, and the kernel
// reports them as locked.
func probeMemoryLock(byteCount int) error {
	memory, err := syscall.Mmap(-1, 0, byteCount, syscall.PROT_READ, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	if err != nil {
		return err
	}
	defer func() { _ = syscall.Munmap(memory) }()
	if err := syscall.Mlock(memory); err != nil {
		return fmt.Errorf("mlock, which RLIMIT_MEMLOCK limits: %w", err)
	}
	lockedBytes, err := readLockedBytes(os.Getpid())
	if err == nil && lockedBytes < int64(byteCount) {
		return fmt.Errorf("the kernel reports %d locked bytes, expected at least %d", lockedBytes, byteCount)
	}
	return err
}
