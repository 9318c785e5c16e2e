package container

import (
	"context"
	"fmt"
	"io"
	"syscall"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/process"
)

// containerProcess is a started container. It is removed as soon as it ends.
type containerProcess struct {
	engine *engine
	id     string
	done   chan struct{}
	code   int
	status string
}

func startContainer(e *engine, created testcontainers.Container, output io.Writer) (*containerProcess, error) {
	id := created.GetContainerID()
	lifetimeCtx, endLifetime := context.WithCancel(context.Background())
	attached, err := e.ContainerAttach(lifetimeCtx, id, client.ContainerAttachOptions{Stream: true, Stdout: true, Stderr: true})
	if err != nil {
		endLifetime()
		return nil, err
	}
	exit := e.ContainerWait(lifetimeCtx, id, client.ContainerWaitOptions{Condition: container.WaitConditionNextExit})
	ctx, cancel := newDetachedContext()
	defer cancel()
	if err := created.Start(ctx); err != nil {
		attached.Close()
		endLifetime()
		return nil, err
	}
	r := &containerProcess{engine: e, id: id, done: make(chan struct{})}
	go func() {
		defer close(r.done)
		defer endLifetime()
		defer attached.Close()
		_, _ = stdcopy.StdCopy(output, output, attached.Reader) // The exit status below decides the result.
		select {
		case result := <-exit.Result:
			r.code, r.status = int(result.StatusCode), fmt.Sprintf("exit status %d", result.StatusCode)
		case err := <-exit.Error:
			r.code, r.status = -1, fmt.Sprintf("no status (%v: the engine was lost: %v)", framework.ErrCannotJudge, err)
		}
		ctx, cancel := newDetachedContext()
		defer cancel()
		_ = e.removeContainer(ctx, id) // Closing the launcher tries again, and reports.
	}()
	return r, nil
}

func (r *containerProcess) Done() <-chan struct{} { return r.done }

func (r *containerProcess) Status() (code int, text string) {
	<-r.done
	return r.code, r.status
}

func (r *containerProcess) Signal() syscall.Signal {
	<-r.done
	return process.DecodeSignal(r.code)
}

func (r *containerProcess) Terminate() error { return r.sendSignal("SIGTERM") }
func (r *containerProcess) Kill() error      { return r.sendSignal("SIGKILL") }

func (r *containerProcess) sendSignal(name string) error {
	return r.callEngine(func(ctx context.Context) error {
		_, err := r.engine.ContainerKill(ctx, r.id, client.ContainerKillOptions{Signal: name})
		return err
	})
}

func (r *containerProcess) Pause() error {
	return r.callEngine(func(ctx context.Context) error {
		_, err := r.engine.ContainerPause(ctx, r.id, client.ContainerPauseOptions{})
		return err
	})
}

func (r *containerProcess) Resume() error {
	return r.callEngine(func(ctx context.Context) error {
		_, err := r.engine.ContainerUnpause(ctx, r.id, client.ContainerUnpauseOptions{})
		return err
	})
}

func (r *containerProcess) callEngine(call func(context.Context) error) error {
	ctx, cancel := newDetachedContext()
	defer cancel()
	return r.ignoreErrorIfExited(call(ctx))
}

// ignoreErrorIfExited drops the error of a call that failed because the container has ended.
func (r *containerProcess) ignoreErrorIfExited(err error) error {
	if err == nil {
		return nil
	}
	ctx, cancel := newDetachedContext()
	defer cancel()
	found, inspectErr := r.engine.ContainerInspect(ctx, r.id, client.ContainerInspectOptions{})
	if errdefs.IsNotFound(inspectErr) || inspectErr == nil && !found.Container.State.Running {
		return nil
	}
	return err
}
