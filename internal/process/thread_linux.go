package process

import (
	"os/exec"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// timerSlack, which children inherit, lets the kernel coalesce their timers. The Go runtime's monitor thread wakes
// every 20 µs, which across dozens of busy processes uses a fifth of the CPU time.
const timerSlack = time.Millisecond

func startChild(cmd *exec.Cmd) (*Process, error) {
	return StartOnNewThread(cmd, func() error { return nil })
}

// StartOnNewThread is Start from a dedicated OS thread, on which it first calls setUpThread. The child inherits that
// thread's attributes, such as a seccomp filter. The thread exits after the child.
func StartOnNewThread(cmd *exec.Cmd, setUpThread func() error) (*Process, error) {
	release := make(chan struct{})
	p, err := startProcess(cmd, func(cmd *exec.Cmd) (*group, error) {
		return startGroup(cmd, func(cmd *exec.Cmd) error {
			cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL // This covers the interval before the watchdog exists.
			started := make(chan error)
			go runOnDisposableThread(func() {
				_ = unix.Prctl(unix.PR_SET_TIMERSLACK, uintptr(timerSlack), 0, 0, 0) // A failure only increases CPU usage.
				err := setUpThread()
				if err == nil {
					err = cmd.Start()
				}
				started <- err
				<-release // The thread's exit would send the parent-death signal.
			})
			return <-started
		})
	})
	if err != nil {
		close(release)
		return nil, err
	}
	go func() {
		<-p.done
		close(release)
	}()
	return p, nil
}

// runOnDisposableThread calls run on a thread that exits with the calling goroutine, or with one that it starts.
func runOnDisposableThread(run func()) {
	runtime.LockOSThread()
	if unix.Gettid() != unix.Getpid() {
		run()
		return
	}
	// The main thread cannot exit. It stays locked until another goroutine has locked a different thread.
	defer runtime.UnlockOSThread()
	locked := make(chan struct{})
	go runOnDisposableThread(func() {
		close(locked)
		run()
	})
	<-locked
}
