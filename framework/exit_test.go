//go:build unix

package framework_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
)

const (
	logFatal      = `echo '{"level":"fatal","msg":"bad data"}'; `
	logPanic      = `echo '{"level":"panic","msg":"bad data"}'; echo 'panic: bad data'; `
	logNilPointer = `echo 'panic: runtime error: nil pointer dereference'; `
	logNoSpace    = `echo '{"level":"warn","msg":"write","error":"no space left on device"}'; `
	sleepForever  = `echo started; while :; do sleep 1 & wait; done`
)

// newScriptCluster creates a cluster with one member for each shell script, and starts nothing.
func newScriptCluster(t *testing.T, scripts ...string) *framework.Cluster {
	c, err := framework.New(t.Context(), framework.Config{Members: len(scripts), Binary: writeScript(t, "")})
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	for i, script := range scripts {
		c.Member(i).Binary = writeScript(t, script)
	}
	return c
}

// launchScript starts a member that never serves, with no exit allowed, and waits until it prints "started".
func launchScript(t *testing.T, m *framework.Member) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.Error(t, m.Launch(ctx))
	require.Eventually(t, func() bool { return strings.Contains(m.Logs(), "started\n") }, time.Minute, 5*time.Millisecond)
}

// requireViolation checks that err contains expected and is not inconclusive. An empty expected requires nil.
func requireViolation(t *testing.T, err error, expected string) {
	t.Helper()
	if expected == "" {
		require.NoError(t, err)
		return
	}
	require.ErrorContains(t, err, expected)
	require.NotErrorIs(t, err, framework.ErrCannotJudge)
}

func TestStopAcceptsOnlyExitCodeZeroAndSIGTERM(t *testing.T) {
	for handler, expected := range map[string]string{
		"exit 0":                 "",
		"trap - TERM; kill $$":   "",
		"exit 143":               "",
		"kill -ABRT $$":          "a graceful stop failed: m0 (etcd 3.7.0) ended with signal: abort",
		"kill -SEGV $$":          "signal: segmentation fault",
		"exit 1":                 "exit status 1",
		logNilPointer + "exit 0": "nil pointer",
		logFatal + "exit 0":      "bad data",
	} {
		c := newScriptCluster(t, "ulimit -c 0; handle() { "+handler+"; }; trap handle TERM; "+sleepForever)
		launchScript(t, c.Member(0))
		requireViolation(t, c.Member(0).Stop(t.Context()), expected)
		requireViolation(t, c.Close(), expected)
	}
}

func TestAllowedExitsDoNotIncludeCrashes(t *testing.T) {
	for script, expected := range map[string]struct{ refusal, allowedExit string }{
		"exit 0":                            {},
		logFatal + "exit 1":                 {},
		logPanic + "exit 2":                 {allowedExit: "bad data"},
		logPanic + logNilPointer + "exit 2": {"nil pointer", "nil pointer"},
		"echo 'panic: boom'; exit 2":        {"boom", "boom"},
		"echo 'fatal error: maps'; exit 2":  {"maps", "maps"},
		"printf 'SIGABRT: abort'; exit 2":   {"SIGABRT", "SIGABRT"},
		"ulimit -c 0; kill -SEGV $$":        {"segmentation", "segmentation"},
		"exit 134":                          {"134", "134"},
	} {
		t.Run(script, func(t *testing.T) {
			c := newScriptCluster(t, script)
			_, err := c.Member(0).StartRefused(t.Context())
			requireViolation(t, err, expected.refusal)
			requireViolation(t, c.Close(), expected.refusal)

			c = newScriptCluster(t, "")
			_, _ = c.RunTool(t.Context(), writeScript(t, script), framework.Invocation{})
			requireViolation(t, c.Close(), expected.refusal)

			for _, allowCrash := range []bool{false, true} {
				trigger := filepath.Join(t.TempDir(), "trigger")
				c = newScriptCluster(t, "echo started; until [ -e '"+trigger+"' ]; do sleep 0.02; done; "+script)
				m := c.Member(0)
				launchScript(t, m)
				if m.AllowExit(); allowCrash {
					m.AllowCrash()
					expected.allowedExit = ""
				}
				require.NoError(t, os.WriteFile(trigger, nil, 0o600))
				_, err = m.AwaitExit(t.Context())
				requireViolation(t, err, expected.allowedExit)
				requireViolation(t, c.Close(), expected.allowedExit)
			}
		})
	}
}

func TestSurvivedCrashFailsTheCluster(t *testing.T) {
	const flood = "yes 'a line of routine output' | head -c 4500000; echo; "
	for script, expected := range map[string]string{
		flood + "printf 'WARNING: DA'; echo 'TA RACE'; " + flood: "logged a crash: WARNING: DATA RACE",
		"echo 'fatal error: in a child'; ":                       "logged a crash: fatal error: in a child",
	} {
		c := newScriptCluster(t, "")
		require.NoError(t, c.StartSidecar(t.Context(), "proxy", writeScript(t, script+sleepForever), framework.Invocation{}))
		select {
		case <-c.Failed():
		case <-time.After(time.Minute):
			require.Fail(t, "the cluster did not fail", script)
		}
		require.EqualError(t, c.Close(), "proxy (etcd 3.7.0) "+expected)
	}
}

func TestKillDoesNotHideACrash(t *testing.T) {
	c := newScriptCluster(t, logNilPointer+sleepForever)
	launchScript(t, c.Member(0))
	require.NoError(t, c.Member(0).Kill())
	requireViolation(t, c.Err(), "nil pointer")
}

func TestToolOutputIsNoEvidenceOfACrash(t *testing.T) {
	c := newScriptCluster(t, "")
	_, err := c.RunTool(t.Context(), writeScript(t, logNilPointer+logNoSpace), framework.Invocation{})
	require.NoError(t, errors.Join(err, c.HostError(), c.Close()))
}

func TestErrReportsEveryExitWithItsOwnClassification(t *testing.T) {
	c := newScriptCluster(t, "echo started; kill -KILL $$", logNoSpace+logFatal+"echo started; exit 1", logNilPointer+"echo started; exit 2")
	for _, m := range c.Members() {
		launchScript(t, m)
		_, err := m.AwaitExit(t.Context())
		require.ErrorAs(t, err, new(*framework.Exit))
	}
	var joined interface{ Unwrap() []error }
	require.ErrorAs(t, c.Err(), &joined)
	failures := joined.Unwrap()
	require.Len(t, failures, 3)
	require.ErrorIs(t, failures[0], framework.ErrCannotJudge)
	require.ErrorIs(t, failures[1], framework.ErrCannotJudge)
	requireViolation(t, failures[2], "nil pointer")
}

func TestSurvivedHostErrorMakesATimeoutInconclusiveUnlessInjected(t *testing.T) {
	c := newScriptCluster(t, logNoSpace+sleepForever)
	m := c.Member(0)
	launchScript(t, m)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	require.ErrorIs(t, m.AwaitReady(ctx), framework.ErrCannotJudge)
	require.ErrorContains(t, c.HostError(), "m0 (etcd 3.7.0) logged a failure of the machine: write: no space left")
	require.NoError(t, c.Err())

	m.IgnoreHostError(syscall.ENOSPC)
	requireViolation(t, m.AwaitReady(ctx), "waiting for m0")
	require.NoError(t, c.HostError())
}

func TestLowOpenFileLimitIsInconclusive(t *testing.T) {
	wrapper := writeScript(t, "ulimit -n 100; exec "+etcdtest.Binary(t, "3.6").Path+` "$@"`)
	_, err := framework.Start(t.Context(), framework.Config{Binary: wrapper})
	require.ErrorIs(t, err, framework.ErrCannotJudge)
	require.ErrorContains(t, err, "file descriptor limit")
}
