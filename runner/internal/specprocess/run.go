// Package specprocess runs each spec in a child process of its own. Ginkgo runs only once in a process, and a spec
// that crashes or hangs there affects no other.
package specprocess

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/etcdconform/etcdconform/framework/container"
	"github.com/etcdconform/etcdconform/internal/process"
	"github.com/etcdconform/etcdconform/internal/scratch"
	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/labels"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

const (
	// exchangeVariable names the directory that holds the child's request and result.
	exchangeVariable = "ETCDCONFORM_SPEC_EXCHANGE"
	// specVariable tells the processes that a spec starts, such as an instrumented etcd, which spec that is.
	specVariable = "ETCDCONFORM_SPEC"
	requestFile  = "request.json"
	resultFile   = "result.json"
	// garbagePercent is inherited by the spec's members. With Go's default of 100, these short processes with small heaps
	// spend a tenth of their CPU time collecting garbage. check-upgrade keeps the default, since its heaps can be large.
	garbagePercent = "400"
	// shutdownGracePeriod is how long a child may clean up after its timeout, and again after SIGTERM.
	shutdownGracePeriod = 20 * time.Second
)

type request struct {
	ID, Suite string
	Labels    labels.Set
	Job       job.Job
}

// Launcher starts this program again for each spec.
type Launcher struct {
	// Args make the new process reach Serve. The default is none.
	Args []string
}

// RunSpec runs one spec, and classifies its result.
func (l Launcher) RunSpec(ctx context.Context, spec catalog.Spec, j job.Job) outcome.Result {
	if result, runnable := spec.Labels.CheckRunnable(j); !runnable {
		return result
	}
	defer lockStore(spec.Labels, j)()
	if ctx.Err() != nil {
		return outcome.NewNotRun("the run was interrupted")
	}
	timeout := spec.Labels.ComputeTimeout(j) + shutdownGracePeriod
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("still running after %s", timeout))
	defer cancel()

	start := time.Now()
	result, err := l.runChild(ctx, request{ID: spec.ID, Suite: spec.Suite, Labels: spec.Labels, Job: j})
	if err != nil {
		result = outcome.NewError(err.Error())
		// The child may have died before it cleaned up.
		scratch.RemoveStaleDirectories()
		if j.InContainers() {
			_ = container.RemoveStaleResources(context.WithoutCancel(ctx)) // The next run tries again.
		}
	}
	result.ApplyKnownDefects(spec.ListKnownDefects(j))
	result.Seconds = time.Since(start).Seconds()
	return result
}

func (l Launcher) runChild(ctx context.Context, r request) (result outcome.Result, err error) {
	exchange, err := scratch.New()
	if err != nil {
		return result, err
	}
	defer func() { _ = exchange.Remove() }() // The next run removes what remains.
	executable, err := process.FindExecutable()
	if err != nil {
		return result, err
	}
	if r.Job.ArtifactDirectory, err = filepath.Abs(r.Job.ArtifactDirectory); err != nil {
		return result, err
	}
	if err := writeJSON(filepath.Join(exchange.Path, requestFile), r); err != nil {
		return result, err
	}
	stderr := &process.Output{Limit: 2 << 10}
	cmd := exec.Command(executable, l.Args...)
	// testcontainers-go lists every process of the machine when a program that links it starts, as each embedded
	// member does. HOST_PROC points it at a directory without processes.
	cmd.Env = append(os.Environ(), exchangeVariable+"="+exchange.Path, specVariable+"="+r.ID, "HOST_PROC="+exchange.Path)
	if os.Getenv("GOGC") == "" && r.Job.UpgradeDirectory == "" {
		cmd.Env = append(cmd.Env, "GOGC="+garbagePercent)
	}
	cmd.Stderr = stderr
	child, err := process.Start(cmd)
	if err != nil {
		return result, err
	}
	waitForChild(ctx, child)

	exitCode, status := child.Status()
	if err := readJSON(filepath.Join(exchange.Path, resultFile), &result); err != nil {
		if errors.Is(context.Cause(ctx), context.Canceled) {
			return result, errors.New("interrupted")
		}
		return result, errors.Join(context.Cause(ctx), fmt.Errorf("the spec's process ended with %s and no result\n%s", status, stderr))
	}
	// A program that is built with the race detector reports a race through its exit code.
	if exitCode != 0 {
		crash := outcome.NewError(fmt.Sprintf("the spec's process ended with %s\n%s", status, stderr))
		result.Findings = append(result.Findings, crash.Findings...)
		result.Message = strings.TrimSpace(result.Message + "\n" + crash.Message)
	}
	result.CPUSeconds = child.CPUTime().Seconds()
	return result, nil
}

func waitForChild(ctx context.Context, child *process.Process) {
	select {
	case <-child.Done():
		return
	case <-ctx.Done():
		_ = child.TerminateLeader() // The kill below covers a failure.
	}
	select {
	case <-child.Done():
	case <-time.After(shutdownGracePeriod):
		_ = child.Kill()
		<-child.Done()
	}
}

func writeJSON[T request | outcome.Result](path string, value T) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, content, 0o600)
}

func readJSON[T request | outcome.Result](path string, value *T) error {
	content, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	return json.Unmarshal(content, value)
}
