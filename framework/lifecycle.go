package framework

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

func (m *Member) currentRun() *processRun {
	m.cluster.mu.Lock()
	defer m.cluster.mu.Unlock()
	return m.run
}

// Running reports whether the member's process is running and not paused.
func (m *Member) Running() bool { return m.hasProcess() && !m.currentRun().paused.Load() }

func (m *Member) hasProcess() bool {
	r := m.currentRun()
	return r != nil && !r.hasExited()
}

// Paused reports whether the member's process is paused.
func (m *Member) Paused() bool { return m.hasProcess() && m.currentRun().paused.Load() }

// Start starts the member and waits until it serves client requests. If too few voters run for that, it starts nothing,
// and the error matches ErrNoQuorum.
func (m *Member) Start(ctx context.Context) error {
	if err := cmp.Or(m.checkStartable(), m.checkQuorum()); err != nil {
		return err
	}
	return m.cluster.retryOnPortConflict(ctx, []*Member{m}, func(ctx context.Context) error {
		if err := m.launchProcess(ctx); err != nil {
			return err
		}
		return m.AwaitReady(ctx)
	})
}

// Launch starts the member and waits until its peer port responds, which requires no quorum.
func (m *Member) Launch(ctx context.Context) error {
	return m.cluster.retryOnPortConflict(ctx, []*Member{m}, m.launchProcess)
}

func (m *Member) launchProcess(ctx context.Context) error {
	if err := m.startProcess(ctx, forbidExit); err != nil {
		return err
	}
	return m.waitForPeerPort(ctx)
}

func (m *Member) checkStartable() error {
	if err := cmp.Or(m.cluster.checkUsable(), checkNotPaused(m)); err != nil {
		return err
	}
	if m.hasProcess() {
		return fmt.Errorf("%s is already running; to start it again, call Member.Restart", m)
	}
	if m.Binary.IsZero() {
		return newUsageError("%s has no Binary: get one from a binaries.Resolver", m.Name)
	}
	return nil
}

// Spawn starts the member's process and returns immediately. It is for starts that etcd may refuse: until AwaitReady
// succeeds, an error exit or a deliberate panic through etcd's logger does not fail the cluster. A crash does.
func (m *Member) Spawn(ctx context.Context) error { return m.startProcess(ctx, allowRefusal) }

func (m *Member) startProcess(ctx context.Context, policy exitPolicy) (err error) {
	if err := m.checkStartable(); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			m.closeClientListeners()
		}
	}()
	m.recordPeerFiles()
	invocation, err := m.prepareInvocation()
	if err != nil {
		return markInconclusive(err)
	}
	invocation.Env = slices.Concat(m.cluster.config.Env, invocation.Env)
	if policy == allowRefusal || m.EffectiveSettings()["wal-dir"] != "" {
		invocation.Env = append(invocation.Env, limitVerification(slices.Concat(m.Binary.Env.Variables(), invocation.Env))...)
	}
	ports := []int{m.ports.client, m.ports.peer, m.ports.http, m.ports.metrics}
	r := &processRun{name: m.Name, member: m, policy: policy, program: Program{
		Member: m.Name, Binary: m.Binary, Invocation: invocation,
		Ports: slices.DeleteFunc(ports, func(port int) bool { return port == 0 }),
	}}
	if err := m.cluster.startRun(ctx, r); err != nil {
		return err
	}
	m.cluster.mu.Lock()
	m.run = r
	m.cluster.mu.Unlock()
	m.emitEvent("start", "")
	return nil
}

// StartRefused starts a member that is expected to refuse to start, and returns its exit. It returns an error if the
// member serves, keeps running until the timeout, or crashes. See Spawn for what counts as a refusal.
func (m *Member) StartRefused(ctx context.Context) (*Exit, error) {
	if err := m.Spawn(ctx); err != nil {
		return nil, err
	}
	err := m.AwaitReady(ctx)
	if err == nil {
		return nil, fmt.Errorf("%s started and serves, where it should have refused", m)
	}
	if r := m.currentRun(); r.hasExited() && r.exitErr == nil {
		return r.exit, nil
	}
	return nil, fmt.Errorf("%s should have refused to start: %w", m, err)
}

// AllowExit allows the running process to exit with code 0, as a removed member does, or with code 1 after a fatal
// log entry. A panic or a signal still fails the cluster. It applies until AwaitReady succeeds.
func (m *Member) AllowExit() { m.relaxPolicy(allowErrorExit) }

// AllowCrash is AllowExit that also allows a panic, a fatal runtime error or a signal. It is for a caller that provokes
// a crash and reports it itself, using AwaitExit.
func (m *Member) AllowCrash() { m.relaxPolicy(allowCrash) }

// relaxPolicy raises the exit policy of the current process, and returns a function that restores it.
func (m *Member) relaxPolicy(policy exitPolicy) (restore func()) {
	r := m.currentRun()
	if r == nil {
		return func() {}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	previous := r.policy
	r.policy = max(previous, policy)
	return func() { _ = r.setPolicy(previous) } // An exit before this call was allowed.
}

// AwaitExit waits for the process to exit and returns the exit. Call AllowExit or AllowCrash before the action that
// causes it. If the exit was not allowed, the error describes it.
func (m *Member) AwaitExit(ctx context.Context) (*Exit, error) {
	r := m.currentRun()
	if r == nil {
		return nil, fmt.Errorf("%s was never started: call Member.Start first", m)
	}
	if err := checkNotPaused(m); err != nil {
		return nil, err
	}
	timeout := m.cluster.config.Patience()
	var err error
	select {
	case <-r.exited:
		return r.exit, r.exitErr
	case <-ctx.Done():
		err = fmt.Errorf("waiting for %s to end: %w", m, context.Cause(ctx))
	case <-time.After(timeout):
		err = fmt.Errorf("%s should have ended, but still runs after %s", m, timeout)
	}
	return nil, attributeToHost(err, m.cluster.findHostError())
}

// Stop sends SIGTERM and waits for the member to exit. That takes a second or more if the member has peers, whereas
// Kill takes milliseconds. Any end other than exit code 0 or SIGTERM is an error, and fails the cluster. Where
// FaultGracefulStop is unavailable, which is on Windows, Stop equals Kill.
func (m *Member) Stop(ctx context.Context) error {
	if !m.hasProcess() || checkGracefulStopSupport(runtime.GOOS, m.cluster.config.Runtime) != nil {
		return m.Kill()
	}
	r := m.currentRun()
	r.stopRequested.Store(true)
	m.emitEvent("stop", "")
	if err := errors.Join(m.Resume(), markInconclusive(r.process.Terminate())); err != nil {
		return err
	}
	_, err := m.AwaitExit(ctx)
	return err
}

// Kill sends SIGKILL and waits for the member to exit. It does nothing if the member has no process.
func (m *Member) Kill() error {
	if !m.hasProcess() {
		return nil
	}
	return killRuns(m.currentRun())
}

// Pause suspends the member, whose sockets stay open. It returns once the member has stopped responding.
func (m *Member) Pause(ctx context.Context) error {
	return FaultPause.Inject(ctx, m.cluster, FaultTarget{Members: []*Member{m}})
}

func (m *Member) pauseProcess(ctx context.Context) error {
	if m.Paused() {
		return newUsageError("%s is already paused", m)
	}
	if !m.Running() {
		return fmt.Errorf("%s cannot be paused: it is not running; call Member.Start first", m)
	}
	r := m.currentRun()
	r.paused.Store(true)
	m.emitEvent("pause", "")
	if err := r.process.Pause(); err != nil {
		return markInconclusive(err)
	}
	return m.cluster.waitForFaultEffect(ctx, m.String()+" to stop responding", func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
		defer cancel()
		if _, err := m.fetchPeerMembership(ctx); err == nil {
			return errors.New("it still responds on its peer port")
		}
		return nil
	})
}

// Resume continues a paused member. It does nothing if the member is not paused.
func (m *Member) Resume() error {
	if !m.hasProcess() || !m.currentRun().paused.Swap(false) {
		return nil
	}
	m.emitEvent("resume", "")
	return markInconclusive(m.currentRun().process.Resume())
}

// Restart stops the member gracefully, starts it, and waits until it serves.
func (m *Member) Restart(ctx context.Context) error { return m.RestartOn(ctx, m.Binary) }

// RestartOn is Restart with another binary. The data directory is kept.
func (m *Member) RestartOn(ctx context.Context, binary binaries.Binary) error {
	if binary.IsZero() {
		return newUsageError("cannot restart %s on an empty Binary: get one from a binaries.Resolver", m)
	}
	if err := cmp.Or(m.cluster.checkUsable(), m.checkQuorum()); err != nil {
		return err
	}
	if err := m.Stop(ctx); err != nil {
		return err
	}
	m.Binary = binary
	return m.Start(ctx)
}

// Wipe kills the member and deletes its data and WAL directories, to simulate the loss of a disk.
func (m *Member) Wipe() error {
	if err := m.Kill(); err != nil {
		return err
	}
	c := m.cluster
	return markInconclusive(errors.Join(os.RemoveAll(c.resolvePath(m.DataDir)), os.RemoveAll(c.resolvePath(m.EffectiveSettings()["wal-dir"]))))
}
