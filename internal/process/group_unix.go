//go:build unix

package process

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// group is a process group. A terminal's Ctrl-C does not reach it.
type group struct {
	id           int
	stopWatchdog func()
}

// startGroup starts cmd with startCommand, as the leader of a group that is killed when this process exits.
func startGroup(cmd *exec.Cmd, startCommand func(*exec.Cmd) error) (_ *group, err error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := startCommand(cmd); err != nil {
		return nil, err
	}
	g := &group{id: cmd.Process.Pid}
	if g.stopWatchdog, err = startWatchdog(g.id); err != nil {
		_ = g.kill()
		_ = cmd.Wait()
		// The cause is not wrapped, so that a missing file of the watchdog is not attributed to cmd.
		return nil, fmt.Errorf("starting the watchdog of %s: %s", cmd.Path, err.Error())
	}
	return g, nil
}

func (g *group) terminate() error { return g.sendSignal(syscall.SIGTERM) }
func (g *group) kill() error      { return g.sendSignal(syscall.SIGKILL) }
func (g *group) pause() error     { return g.sendSignal(syscall.SIGSTOP) }
func (g *group) resume() error    { return g.sendSignal(syscall.SIGCONT) }

func (g *group) terminateLeader() error { return syscall.Kill(g.id, syscall.SIGTERM) }

func (g *group) sendSignal(signal syscall.Signal) error {
	// macOS returns EPERM for a group that contains only zombies.
	if err := syscall.Kill(-g.id, signal); !errors.Is(err, syscall.ESRCH) && !errors.Is(err, syscall.EPERM) {
		return err
	}
	return nil
}

func (g *group) release() {
	_ = g.kill() // This kills any remaining descendants.
	g.stopWatchdog()
}

func getExitSignal(state *os.ProcessState) syscall.Signal {
	if status := state.Sys().(syscall.WaitStatus); status.Signaled() {
		return status.Signal()
	}
	return 0
}

// CheckPauseSupport returns nil if Process.Pause works on this machine, which it does on every Unix system.
func CheckPauseSupport() error { return nil }
