package framework

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

// Exit describes how a process ended.
type Exit struct {
	// Name is the name of the member or the sidecar, or "tool".
	Name string
	// Version is the version of the binary that ran.
	Version binaries.Version
	// Code is the exit code, or -1 if a signal ended the process.
	Code int
	// Status describes the exit, for example "exit status 1" or "signal: killed".
	Status string
	// Reason is the line of the output that best explains the exit.
	Reason string
}

// Error returns the name, version, status and reason.
func (e *Exit) Error() string {
	return fmt.Sprintf("%s (etcd %s) ended with %s: %s", e.Name, e.Version, e.Status, e.Reason)
}

// exitPolicy defines how a process may end without a request from the harness. Each policy includes the ones before it.
type exitPolicy int

const (
	forbidExit exitPolicy = iota
	// allowCleanExit allows exit code 0, with which a removed member ends.
	allowCleanExit
	// allowErrorExit also allows exit code 1 and an entry at zap's fatal level.
	allowErrorExit
	// allowRefusal also allows other error codes and a deliberate panic, with which etcd rejects flags or data.
	allowRefusal
	// allowCrash also allows any panic, fatal error or signal.
	allowCrash
)

// getRequiredPolicy returns the strictest policy that allows an exit code.
func getRequiredPolicy(code int) exitPolicy {
	const raceDetectorCode, maxErrorCode = 66, 128
	switch {
	case code == 0:
		return allowCleanExit
	case code == 1:
		return allowErrorExit
	case code > 1 && code <= maxErrorCode && code != raceDetectorCode:
		return allowRefusal
	}
	return allowCrash
}

func (r *processRun) getPolicy() exitPolicy {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.policy
}

// setPolicy replaces the policy. It returns the result of describeExit if the process has already exited under the
// previous policy, and otherwise applies the new one to the output so far.
func (r *processRun) setPolicy(policy exitPolicy) error {
	r.mu.Lock()
	r.policy = policy
	hasExited := r.exit != nil
	r.mu.Unlock()
	if hasExited {
		<-r.exited
		return r.describeExit()
	}
	r.checkLog()
	return nil
}

// findForbiddenLine returns a line of the output that the policy does not allow and that has not been reported yet,
// or "". The caller holds r.mu.
func (r *processRun) findForbiddenLine() string {
	summary := r.log.Summary()
	for _, candidate := range []struct {
		line    string
		allowed bool
	}{
		{summary.SurvivableCrash, false},
		{summary.Crash, r.policy >= allowCrash},
		{summary.DeliberatePanic, r.policy >= allowRefusal},
		{summary.Fatal, r.policy >= allowErrorExit},
	} {
		if candidate.line != "" && !candidate.allowed && !slices.Contains(r.reportedLines, candidate.line) {
			return candidate.line
		}
	}
	return ""
}

// exitGracePeriod is the time that a process gets to exit after a fatal line. The exit is the better report, because
// it includes the status.
const exitGracePeriod = 3 * time.Second

// checkLog fails the cluster if the output shows a crash that the process survives.
func (r *processRun) checkLog() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if line := r.findForbiddenLine(); line != "" && line == r.log.Summary().SurvivableCrash {
		r.cluster.recordFailure(r.newSurvivedCrashError(line))
	}
	if r.findForbiddenLine() == "" {
		return
	}
	time.AfterFunc(exitGracePeriod, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		if line := r.findForbiddenLine(); line != "" && r.exit == nil {
			r.cluster.recordFailure(attributeToHost(r.newSurvivedCrashError(line), r.findHostError()))
		}
	})
}

// newSurvivedCrashError marks line as reported and describes it. The caller holds r.mu.
func (r *processRun) newSurvivedCrashError(line string) error {
	r.reportedLines = append(r.reportedLines, line)
	return fmt.Errorf("%s logged a crash: %s", r, line)
}

// superviseProcess waits for the process to exit, and fails the cluster unless the exit was requested or allowed.
func (r *processRun) superviseProcess() {
	defer close(r.exited)
	exit := &Exit{Name: r.name, Version: r.program.Binary.Version}
	exit.Code, exit.Status = r.process.Status()
	r.log.Flush()
	exit.Reason = r.log.Summary().ExitReason

	r.mu.Lock()
	r.exit = exit
	r.exitErr = r.validateExit()
	r.mu.Unlock()
	if r.exitErr != nil {
		r.recordExit()
	}
	if r.member != nil {
		r.member.closeClientListeners()
		event := Event{Kind: "exit", Member: r.program.Member, Version: exit.Version.String(), Detail: exit.Status}
		if r.wasKilledByHarness() {
			event.Kind, event.Detail = "kill", ""
		}
		r.cluster.emitEvent(event)
	}
}

func (r *processRun) wasKilledByHarness() bool {
	return r.killRequested.Load() && r.process.Signal() == syscall.SIGKILL
}

// validateExit returns nil if a correct etcd can end as the process did. The caller holds r.mu.
func (r *processRun) validateExit() error {
	exit, signal, line := r.exit, r.process.Signal(), r.findForbiddenLine()
	var err error = exit
	switch {
	case r.isTool && exit.Code == 0:
		return nil // A tool prints keys and values verbatim, so its output alone is no evidence of a crash.
	case line != "":
		if line != exit.Reason {
			err = fmt.Errorf("%w; it also logged: %s", err, line)
		}
	case r.wasKilledByHarness(), r.stopRequested.Load() && (exit.Code == 0 || signal == syscall.SIGTERM):
		return nil
	case signal == syscall.SIGKILL:
		return markInconclusive(fmt.Errorf("%w; the harness did not send SIGKILL, so the machine may be out of memory", err))
	case signal == 0 && exit.Code < 0:
		return markInconclusive(err) // The launcher lost track of the process.
	case r.policy >= getRequiredPolicy(exit.Code) && (exit.Code == 0 || r.findHostError() == nil):
		return nil
	}
	if r.stopRequested.Load() {
		err = fmt.Errorf("a graceful stop failed: %w", err)
	}
	return attributeToHost(err, r.findHostError())
}

// describeExit returns the exit as an error, whether or not it was allowed. The process must have exited.
func (r *processRun) describeExit() error { return cmp.Or(r.exitErr, error(r.exit)) }
