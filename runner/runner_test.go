//go:build unix

package runner_test

import (
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/runner"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

// modeVariable makes this test binary act as a user's gate ("main") or as a user's test ("test") of fixtureSuite.
const modeVariable = "FIXTURE_MODE"

func TestMain(m *testing.M) {
	if os.Getenv(modeVariable) == "main" {
		runner.RunMain(fixtureSuite)
	}
	os.Exit(m.Run())
}

func TestFixture(t *testing.T) {
	if os.Getenv(modeVariable) != "test" {
		t.Skip("the other tests run this one in a process of its own")
	}
	runner.RunSuite(t, fixtureSuite)
}

type fixtureProcess struct {
	*exec.Cmd
	t *testing.T
}

func startFixture(t *testing.T, mode string, args ...string) fixtureProcess {
	executable, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), executable, args...)
	cmd.Dir = t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(cmd.Dir, "tmp"), 0o700))
	cmd.Env = []string{modeVariable + "=" + mode, "TMPDIR=" + filepath.Join(cmd.Dir, "tmp"), "ETCDCONFORM_ORIGIN=offline", "ETCDCONFORM_CACHE=" + t.TempDir()}
	output, err := os.Create(filepath.Join(cmd.Dir, "output"))
	require.NoError(t, err)
	defer output.Close()
	cmd.Stdout, cmd.Stderr = output, output
	require.NoError(t, cmd.Start())
	return fixtureProcess{cmd, t}
}

// waitForExit checks the exit code and that no temporary file remains, and returns the output.
func (p fixtureProcess) waitForExit(expectedCode int) string {
	p.t.Helper()
	_ = p.Wait()
	output, err := os.ReadFile(filepath.Join(p.Dir, "output"))
	require.NoError(p.t, err)
	require.Equal(p.t, expectedCode, p.ProcessState.ExitCode(), "%s", output)
	remaining, _ := filepath.Glob(filepath.Join(p.Dir, "tmp", "etcdconform*"))
	require.Empty(p.t, remaining)
	return string(output)
}

// waitForSpecProcess returns the id of the process in which a spec has called writeProcessID.
func (p fixtureProcess) waitForSpecProcess() (pid int) {
	require.Eventually(p.t, func() bool {
		content, _ := os.ReadFile(filepath.Join(p.Dir, pidFile))
		pid, _ = strconv.Atoi(string(content))
		return pid != 0
	}, 2*time.Minute, 10*time.Millisecond)
	return pid
}

type specEntry struct {
	ID string `json:"id"`
	outcome.Result
}

func (p fixtureProcess) readResults() map[string]outcome.Result {
	content, err := os.ReadFile(filepath.Join(p.Dir, "etcdconform-report", "report.json"))
	require.NoError(p.t, err)
	var report struct {
		Specs []specEntry `json:"specs"`
	}
	require.NoError(p.t, json.Unmarshal(content, &report))
	results := map[string]outcome.Result{}
	for _, entry := range report.Specs {
		results[entry.ID] = entry.Result
	}
	return results
}

func TestCommandLineAndGoTestClassifyAlike(t *testing.T) {
	gate := startFixture(t, "main", "run", "--spec=fixture.state.*")
	gate.waitForExit(1)
	results := gate.readResults()
	require.Len(t, results, len(stateCases))
	counts := map[outcome.State]int{}
	for name, test := range stateCases {
		result := results["fixture.state."+name]
		require.Equal(t, test.expected, result.State, "%s: %s", name, result.Message)
		counts[test.expected]++
	}
	require.Equal(t, outcome.SkipPlatform, results["fixture.state.skip"].SkipReason)
	for _, name := range []string{"assertion", "panic", "direct-fail", "in-helper"} {
		require.Regexp(t, `fixture_test\.go:\d+$`, results["fixture.state."+name].Findings[0].Location, name)
	}
	require.Equal(t, "lost a write", results["fixture.state.in-helper"].Message)

	output := startFixture(t, "test", "-test.run=TestFixture", "-ginkgo.no-color", "-ginkgo.focus=fixture.state").waitForExit(1)
	require.Contains(t, output, fmt.Sprintf("%d Passed | %d Failed", counts[outcome.Passed], counts[outcome.Failed]+counts[outcome.Error]))
	require.Regexp(t, `at \S*fixture_test\.go:\d+`, output)
}

func TestFocusMatchesIDsAndTexts(t *testing.T) {
	for _, focus := range []string{"fixture.state.pass", "The case pass"} {
		require.Contains(t, startFixture(t, "test", "-test.run=TestFixture", "-ginkgo.focus="+focus).waitForExit(0), "Ran 1 of")
	}
	require.Contains(t, startFixture(t, "test", "-test.run=TestFixture", "-ginkgo.focus=absent").waitForExit(1), "no spec of the profile matches")
}

func TestASignalEndsTheTestBinary(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		test := startFixture(t, "test", "-test.run=TestFixture", "-ginkgo.focus=fixture.interrupted.assertion")
		pid := test.waitForSpecProcess()
		require.NoError(t, test.Process.Signal(signal))
		test.waitForExit(1)
		require.True(t, errors.Is(syscall.Kill(pid, 0), syscall.ESRCH), "the spec's process remains")
	}
}

func TestAnInterruptionCausesNoFailure(t *testing.T) {
	for _, name := range []string{"assertion", "cleanup", "member-exit"} {
		id := "fixture.interrupted." + name
		gate := startFixture(t, "main", "run", "--spec="+id)
		gate.waitForSpecProcess()
		require.NoError(t, gate.Process.Signal(os.Interrupt))
		gate.waitForExit(3)
		require.Equal(t, outcome.Error, gate.readResults()[id].State)
	}
}

func TestAFailureAfterASuspensionIsAnError(t *testing.T) {
	gate := startFixture(t, "main", "run", "--spec=fixture.suspended")
	pid := gate.waitForSpecProcess()
	require.NoError(t, syscall.Kill(pid, syscall.SIGSTOP))
	time.Sleep(3 * time.Second)
	require.NoError(t, os.Remove(filepath.Join(gate.Dir, pidFile)))
	require.NoError(t, syscall.Kill(pid, syscall.SIGCONT))
	gate.waitForExit(3)
	require.Contains(t, gate.readResults()["fixture.suspended"].Message, "was suspended for")
}
