package framework

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/framework/internal/serverlog"
	"github.com/etcdconform/etcdconform/internal/process"
)

// NewPrivateRuntime returns a Runtime for members that hold confidential data. It runs them in base, or as local
// processes if that is nil, and removes keys, values and the names of users and roles from their output before the
// cluster sees it. That includes the tool of Cluster.Restore, but not Cluster.RunTool. It supports no fault.
func NewPrivateRuntime(base Runtime) Runtime { return privateRuntime{base} }

type privateRuntime struct{ base Runtime }

func (r privateRuntime) Open(ctx context.Context, directory string) (ProcessLauncher, error) {
	if r.base == nil {
		return privateLauncher{localLauncher{directory}, directory}, nil
	}
	launcher, err := r.base.Open(ctx, directory)
	return privateLauncher{launcher, directory}, err
}

func (privateRuntime) SupportsFault(*Fault) bool { return false }

type privateLauncher struct {
	ProcessLauncher
	directory string
}

// unreachableProxy makes etcd send each peer request for a host other than loopback to port 0, where nothing can listen.
var unreachableProxy = []string{
	"HTTP_PROXY=http://127.0.0.1:0", "HTTPS_PROXY=http://127.0.0.1:0", "NO_PROXY=", "no_proxy=",
}

func (l privateLauncher) Launch(ctx context.Context, program Program) (Process, error) {
	program.Output = &serverlog.ClientDataFilter{Output: program.Output}
	launcher := l.ProcessLauncher
	if program.Member == "" && program.Binary.Image == "" {
		launcher = localLauncher{l.directory}
	}
	// Members in containers reach each other at addresses that are not loopback.
	if _, isLocal := launcher.(localLauncher); isLocal {
		program.Env = slices.Concat(program.Env, unreachableProxy)
	}
	return launcher.Launch(ctx, program)
}

// runTool runs a tool to completion. The error contains the end of its filtered output.
func (l privateLauncher) runTool(ctx context.Context, program Program) error {
	output := &process.Output{Limit: 1 << 10}
	program.Output = output
	tool, err := l.Launch(ctx, program)
	if err != nil {
		return markInconclusive(err)
	}
	select {
	case <-tool.Done():
	case <-ctx.Done():
		err = errors.Join(context.Cause(ctx), tool.Kill())
	}
	if code, status := tool.Status(); err == nil && code != 0 {
		var log serverlog.Scanner
		_, _ = log.Write([]byte(strings.TrimSpace(output.String()) + "\n"))
		err = &Exit{Name: "tool", Version: program.Binary.Version, Code: code, Status: status, Reason: log.Summary().ExitReason}
		if line := log.FindHostError(nil); line != "" {
			return attributeToHost(err, fmt.Errorf("it logged a failure of the machine: %s", line))
		}
	}
	return err
}

// MarkAsLearner records that m's data directory, which the caller provides, is that of a learner. Call it before the
// first start. It makes no call to etcd.
func (m *Member) MarkAsLearner() { m.cluster.setRole(m, learner) }
