package framework

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"syscall"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/internal/process"
)

// Runtime is the environment in which members run. Package container provides one for images.
type Runtime interface {
	// Open creates the launcher of one cluster, all of whose files are under directory.
	Open(ctx context.Context, directory string) (ProcessLauncher, error)
	// SupportsFault reports whether the fault can be injected into this runtime's members. FaultCut, FaultOneWayCut,
	// FaultDelay and FaultOneWayDelay require members that can connect to proxies on this machine's loopback interface.
	SupportsFault(fault *Fault) bool
}

// ProcessLauncher starts the processes of one cluster and manages the network between them.
type ProcessLauncher interface {
	// Launch starts a process. ctx bounds the start, not the lifetime of the process.
	Launch(ctx context.Context, program Program) (Process, error)
	// ResolveAddresses returns the addresses of a member whose clients connect to clientHost, which is Config.Host.
	// The error matches ErrUnsupported if the launcher cannot publish ports on clientHost.
	ResolveAddresses(member, clientHost string) (MemberAddresses, error)
	// Partition blocks the peer traffic between the named members and all others until Heal is called.
	Partition(ctx context.Context, members []string) error
	// Heal removes all partitions.
	Heal(ctx context.Context) error
	// Close releases the launcher's resources. All processes have exited before it is called.
	Close() error
}

// MemberAddresses describes a member's position in the network of a ProcessLauncher.
type MemberAddresses struct {
	// ListenIP is the address to which the member binds its listeners.
	ListenIP string
	// PeerHost is the host name or address to which other members connect.
	PeerHost string
	// HarnessHost is the source address that the member sees on connections from this process.
	HarnessHost string
}

// Program describes one execution of a binary.
type Program struct {
	// Member is the member's name. It is empty for a tool or a sidecar.
	Member string
	// Binary is the executable to run.
	Binary binaries.Binary
	// Invocation holds the arguments and the environment.
	Invocation
	// Ports lists the TCP ports that must be reachable on the loopback interface.
	Ports []int
	// Output receives standard output and standard error.
	Output io.Writer
}

// Invocation is the command line and environment of a program.
type Invocation struct {
	// Args holds the arguments, without the program's name.
	Args []string
	// Env holds variables to add to the environment, each as NAME=value.
	Env []string
}

// Process is a started Program. The methods that send a signal do nothing once the process has exited.
type Process interface {
	// Terminate requests a graceful shutdown, as SIGTERM does.
	Terminate() error
	// Kill ends the process immediately, as SIGKILL does.
	Kill() error
	// Pause suspends the process.
	Pause() error
	// Resume continues a suspended process.
	Resume() error
	// Done returns a channel that is closed once the process has exited and all its output is written.
	Done() <-chan struct{}
	// Status waits for Done, and returns the exit code and a description such as "exit status 1".
	// The code is -1 after a signal, or if the launcher lost track of the process.
	Status() (code int, text string)
	// Signal waits for Done, and returns the signal that ended the process, or 0 if there was none.
	Signal() syscall.Signal
}

// localLauncher starts child processes, which share this machine's loopback interface.
type localLauncher struct{ directory string }

func (l localLauncher) Launch(ctx context.Context, program Program) (Process, error) {
	cmd, err := l.newCommand(ctx, program)
	if err != nil {
		return nil, err
	}
	return process.Start(cmd)
}

func (l localLauncher) newCommand(ctx context.Context, program Program) (*exec.Cmd, error) {
	if program.Binary.Image != "" {
		return nil, fmt.Errorf("image %s needs a Runtime from package container", program.Binary.Image)
	}
	cmd := program.Binary.Command(context.WithoutCancel(ctx), program.Args...)
	cmd.Env = append(cmd.Env, program.Env...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = l.directory, program.Output, program.Output
	return cmd, nil
}

func (localLauncher) ResolveAddresses(_, clientHost string) (MemberAddresses, error) {
	return MemberAddresses{ListenIP: resolveLoopbackIP(clientHost), PeerHost: clientHost, HarnessHost: clientHost}, nil
}

// Partition and Heal change nothing in the operating system: the cluster's peer proxies enforce the partitions.
func (localLauncher) Partition(context.Context, []string) error { return nil }
func (localLauncher) Heal(context.Context) error                { return nil }

func (localLauncher) Close() error { return nil }
