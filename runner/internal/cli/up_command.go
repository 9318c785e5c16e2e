package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/etcdconform/etcdconform/internal/process"
)

// The exit codes with which shells report a command that cannot run, or that a signal has ended.
const (
	exitCannotExecute exitStatus = 126
	exitNotFound      exitStatus = 127
	exitSignalOffset  exitStatus = 128
)

// killAfter is the time after a forwarded signal from which another one kills the command. An earlier one is the
// duplicate that make and timeout send.
const killAfter = 2 * time.Second

// newUserCommand returns the COMMAND of `up`, which shares this process's standard streams.
func newUserCommand(cmd *cobra.Command, args []string) (*exec.Cmd, error) {
	if _, err := exec.LookPath(args[0]); err != nil {
		return nil, reportStartError(cmd, err)
	}
	command := exec.Command(args[0], args[1:]...)
	command.Stdin, command.Stdout, command.Stderr = os.Stdin, os.Stdout, os.Stderr
	return command, nil
}

func reportStartError(cmd *cobra.Command, err error) error {
	printError(cmd.ErrOrStderr(), err)
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exitNotFound
	}
	return exitCannotExecute
}

// runUserCommand runs command and returns its exit code as an exitStatus, or nil for 0. It forwards signals instead of
// returning, so that the cluster outlives the command's own cleanup.
func runUserCommand(cmd *cobra.Command, command *exec.Cmd) error {
	signals := make(chan os.Signal, 1)
	// The handler is never removed, so that a signal does not interrupt the removal of the cluster either.
	signal.Notify(signals, slices.DeleteFunc([]os.Signal{os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}, signal.Ignored)...)
	if err := context.Cause(cmd.Context()); err != nil {
		return err
	}
	// Only a process in the terminal's foreground group can read from it, and that group gets the keyboard's signals.
	isInteractive := term.IsTerminal(int(os.Stdin.Fd()))
	sendSignal, done, err := startUserCommand(command, isInteractive)
	if err != nil {
		return reportStartError(cmd, err)
	}
	var firstSignalTime time.Time
	for {
		select {
		case <-done:
			return getExitStatus(command.ProcessState)
		case received := <-signals:
			switch {
			case isInteractive && (received == os.Interrupt || received == syscall.SIGQUIT):
			case firstSignalTime.IsZero():
				firstSignalTime = time.Now()
				sendSignal(received.(syscall.Signal))
			case time.Since(firstSignalTime) >= killAfter:
				sendSignal(syscall.SIGKILL)
			}
		}
	}
}

// startUserCommand starts command, and closes done when it has exited. Unless it is interactive, it gets a process group
// of its own, which receives the signals and cannot outlive this process.
func startUserCommand(command *exec.Cmd, isInteractive bool) (sendSignal func(syscall.Signal), done <-chan struct{}, err error) {
	// Sending a signal fails only if the command has exited.
	if !isInteractive {
		child, err := process.Start(command)
		if err != nil {
			return nil, nil, err
		}
		return func(signal syscall.Signal) { _ = child.SendSignal(signal) }, child.Done(), nil
	}
	if err := command.Start(); err != nil {
		return nil, nil, err
	}
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = command.Wait() // ProcessState has the result.
	}()
	return func(signal syscall.Signal) { _ = command.Process.Signal(signal) }, exited, nil
}

func getExitStatus(state *os.ProcessState) error {
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return exitSignalOffset + exitStatus(status.Signal())
	}
	if state.Success() {
		return nil
	}
	return exitStatus(state.ExitCode())
}
