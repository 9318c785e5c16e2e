// Package process runs child processes that cannot outlive their parent.
package process

import (
	"cmp"
	"context"
	"os/exec"
	"sync"
	"syscall"
	"time"
)

// Process is a started child process and its descendants.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error

	mu    sync.Mutex
	group *group // Nil once the child is reaped, since its id may then belong to another process.
}

// Start starts cmd. The child and its descendants are killed when this process exits for any reason.
func Start(cmd *exec.Cmd) (*Process, error) { return startChild(cmd) }

func startProcess(cmd *exec.Cmd, startGroup func(*exec.Cmd) (*group, error)) (*Process, error) {
	// A descendant that holds the output pipe open must not hide the child's exit.
	cmd.WaitDelay = time.Second
	group, err := startGroup(cmd)
	if err != nil {
		return nil, err
	}
	p := &Process{cmd: cmd, group: group, done: make(chan struct{})}
	go p.reapChild()
	return p, nil
}

func (p *Process) reapChild() {
	p.err = p.cmd.Wait()
	p.mu.Lock()
	p.group.release()
	p.group = nil
	p.mu.Unlock()
	close(p.done)
}

// PID returns the process id of the child.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done returns a channel that is closed once the process has exited and its output is copied.
func (p *Process) Done() <-chan struct{} { return p.done }

// Status waits for the process to exit, and returns the exit code and a description such as "exit status 1". The code
// is -1 after a signal.
func (p *Process) Status() (code int, text string) {
	<-p.done
	return p.cmd.ProcessState.ExitCode(), p.cmd.ProcessState.String()
}

// Signal waits for the process to exit, and returns the signal that ended it, or 0 if there was none. It also decodes
// the exit code with which a shell script reports that a signal ended its child.
func (p *Process) Signal() syscall.Signal {
	<-p.done
	return cmp.Or(getExitSignal(p.cmd.ProcessState), DecodeSignal(p.cmd.ProcessState.ExitCode()))
}

// DecodeSignal returns the signal that shells and container engines report as the exit code 128+signal, or 0.
func DecodeSignal(exitCode int) syscall.Signal {
	const offset, maxSignal = 128, 64
	if exitCode > offset && exitCode <= offset+maxSignal {
		return syscall.Signal(exitCode - offset)
	}
	return 0
}

// CPUTime waits for the process to exit, and returns the CPU time of the process and of the children that it waited for.
func (p *Process) CPUTime() time.Duration {
	<-p.done
	return p.cmd.ProcessState.UserTime() + p.cmd.ProcessState.SystemTime()
}

// Terminate sends SIGTERM to the process and its descendants.
func (p *Process) Terminate() error { return p.applyToGroup((*group).terminate) }

// TerminateLeader sends SIGTERM to the process only. Terminate would also reach a descendant that is being started and
// has not yet moved to its own process group.
func (p *Process) TerminateLeader() error { return p.applyToGroup((*group).terminateLeader) }

// SendSignal sends signal to the process and its descendants. On Windows it equals Kill for SIGKILL, and otherwise
// Terminate.
func (p *Process) SendSignal(signal syscall.Signal) error {
	return p.applyToGroup(func(g *group) error { return g.sendSignal(signal) })
}

// Kill sends SIGKILL to the process and its descendants.
func (p *Process) Kill() error { return p.applyToGroup((*group).kill) }

// Pause suspends the process.
func (p *Process) Pause() error { return p.applyToGroup((*group).pause) }

// Resume continues a suspended process.
func (p *Process) Resume() error { return p.applyToGroup((*group).resume) }

func (p *Process) applyToGroup(action func(*group) error) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.group == nil {
		return nil
	}
	return action(p.group)
}

// Run is exec.Cmd.Run for a child that is killed when ctx ends or this process exits.
func Run(ctx context.Context, cmd *exec.Cmd) error {
	p, err := Start(cmd)
	if err != nil {
		return err
	}
	return p.Wait(ctx)
}

// Wait returns the error of exec.Cmd.Wait. If ctx ends first, it kills the process.
func (p *Process) Wait(ctx context.Context) error {
	defer context.AfterFunc(ctx, func() { _ = p.Kill() })()
	<-p.done
	return p.err
}
