package framework

import (
	"context"
	"errors"
	"fmt"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

// Sidecar is a process that runs beside a cluster's members, such as etcd's grpc-proxy.
type Sidecar struct{ run *processRun }

// SpawnSidecar is StartSidecar for a caller that may end the process before Close.
func (c *Cluster) SpawnSidecar(ctx context.Context, name string, binary binaries.Binary, invocation Invocation) (*Sidecar, error) {
	run := &processRun{name: name, program: Program{Binary: binary, Invocation: invocation}}
	if err := c.startRun(ctx, run); err != nil {
		return nil, err
	}
	return &Sidecar{run}, nil
}

// Kill sends SIGKILL and waits for the process to exit.
func (s *Sidecar) Kill() error { return killRuns(s.run) }

// Stop sends SIGTERM and waits for the process to exit. An exit code other than 0 fails the cluster.
func (s *Sidecar) Stop(ctx context.Context) error {
	s.run.stopRequested.Store(true)
	if err := s.run.process.Terminate(); err != nil {
		return markInconclusive(err)
	}
	return s.run.cluster.Await(ctx, fmt.Sprintf("%s to exit after SIGTERM", s.run), func(context.Context) error {
		if !s.run.hasExited() {
			return errors.New("it is still running")
		}
		return nil
	})
}

// Logs returns the first and the last 2 MiB of the process's output.
func (s *Sidecar) Logs() string { return s.run.output.String() }
