package process

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"
)

// startWatchdog makes the kernel kill a process group when this process exits, with no helper process. It creates a
// pipe whose ends both request SIGKILL for the group as their I/O signal. Whichever end is closed first raises that
// signal through the other one.
func startWatchdog(groupID int) (stop func(), err error) {
	var ends [2]int
	if err := unix.Pipe2(ends[:], unix.O_CLOEXEC); err != nil {
		return nil, err
	}
	stop = func() {
		_ = unix.Close(ends[0])
		_ = unix.Close(ends[1])
	}
	for _, end := range ends {
		_, ownerErr := unix.FcntlInt(uintptr(end), unix.F_SETOWN, -groupID)
		_, signalErr := unix.FcntlInt(uintptr(end), unix.F_SETSIG, int(syscall.SIGKILL))
		_, flagErr := unix.FcntlInt(uintptr(end), unix.F_SETFL, unix.O_ASYNC)
		if err := errors.Join(ownerErr, signalErr, flagErr); err != nil {
			stop()
			return nil, err
		}
	}
	return stop, nil
}
