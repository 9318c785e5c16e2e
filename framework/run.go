package framework

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/internal/serverlog"
	"github.com/etcdconform/etcdconform/internal/process"
)

// outputLimit is the number of bytes that are retained of the start, and of the end, of each process's output.
const outputLimit = 2 << 20

// processRun is one process of a member, a sidecar or a tool.
type processRun struct {
	name    string
	program Program
	// member is nil for a sidecar or a tool.
	member *Member
	isTool bool
	// diskOwner, if not nil, is the member on whose simulated disk a tool runs.
	diskOwner *Member

	cluster *Cluster
	process Process
	output  process.Output
	log     serverlog.Scanner
	// killRequested and stopRequested are set before the harness sends SIGKILL and SIGTERM.
	killRequested, stopRequested, paused atomic.Bool
	// isReady is set once AwaitReady has succeeded.
	isReady atomic.Bool
	// isDiscarded is set if the start was repeated after a port conflict, which is then no failure of the machine.
	isDiscarded atomic.Bool
	// exited is closed once exit and exitErr are final.
	exited chan struct{}

	mu     sync.Mutex
	policy exitPolicy
	// reportedLines holds the crash reports in the output that have already failed the cluster.
	reportedLines []string
	exit          *Exit
	// exitErr is nil if the exit was requested or allowed.
	exitErr error
}

// startRun starts the process for r, whose name, program and policy are set, and supervises it.
func (c *Cluster) startRun(ctx context.Context, r *processRun) (err error) {
	if err := c.checkUsable(); err != nil {
		return err
	}
	r.cluster, r.exited, r.output.Limit = c, make(chan struct{}), outputLimit
	r.program.Output = io.MultiWriter(&r.log, &r.output)
	if !r.isTool {
		r.log.OnAlert = r.checkLog
	}
	launch := c.launcher.Launch
	if owner := cmp.Or(r.member, r.diskOwner); owner != nil && owner.disk != nil {
		launch = owner.startOnDisk
	} else if r.member == nil && r.program.Binary.Image == "" {
		launch = localLauncher{c.Dir()}.Launch
	}
	if r.process, err = launch(ctx, r.program); err != nil {
		return markInconclusive(fmt.Errorf("starting %s: %w", r.name, err))
	}
	go r.superviseProcess()
	c.mu.Lock()
	c.runs = append(c.runs, r)
	closed := c.closed
	c.mu.Unlock()
	if closed {
		return errors.Join(c.checkUsable(), killRuns(r))
	}
	return nil
}

func (r *processRun) String() string {
	return fmt.Sprintf("%s (etcd %s)", r.name, r.program.Binary.Version)
}

func (r *processRun) hasExited() bool {
	select {
	case <-r.exited:
		return true
	default:
		return false
	}
}

// killRuns sends SIGKILL to all runs before it waits for any of them to exit.
func killRuns(runs ...*processRun) error {
	var errs []error
	for _, r := range runs {
		r.killRequested.Store(true)
		errs = append(errs, r.process.Kill())
	}
	for i, r := range runs {
		if errs[i] == nil {
			<-r.exited
		}
	}
	return markInconclusive(errors.Join(errs...))
}

// RunTool runs a program such as etcdutl to completion and returns its output. If the exit code is not 0, the error
// wraps an *Exit. A tool that crashes also fails the cluster, so that a crash cannot be mistaken for a rejection.
func (c *Cluster) RunTool(ctx context.Context, tool binaries.Binary, invocation Invocation) (string, error) {
	return c.runTool(ctx, tool, invocation, nil)
}

func (c *Cluster) runTool(ctx context.Context, tool binaries.Binary, invocation Invocation, diskOwner *Member) (string, error) {
	r := &processRun{name: "tool", program: Program{Binary: tool, Invocation: invocation}, isTool: true, diskOwner: diskOwner, policy: allowRefusal}
	if err := c.startRun(ctx, r); err != nil {
		return "", err
	}
	select {
	case <-r.exited:
	case <-ctx.Done():
		return r.output.String(), errors.Join(context.Cause(ctx), killRuns(r))
	}
	if r.exit.Code != 0 {
		return r.output.String(), r.describeExit()
	}
	return r.output.String(), nil
}

// StartSidecar runs a program such as etcd's grpc-proxy until Close. If it exits or crashes, the cluster fails.
func (c *Cluster) StartSidecar(ctx context.Context, name string, binary binaries.Binary, invocation Invocation) error {
	return c.startRun(ctx, &processRun{name: name, program: Program{Binary: binary, Invocation: invocation}})
}
