package gotest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/etcdconform/etcdconform/framework"
)

const caseVariable = "GOTEST_CASE"

var interrupted, interrupt = context.WithCancel(context.Background())

func wrapInParallelSubtest(test func(*testing.T)) func(*testing.T) {
	return func(t *testing.T) {
		t.Run("quiet", func(t *testing.T) { t.Parallel(); t.Log("noise") })
		t.Run("sub", func(t *testing.T) { t.Parallel(); test(t) })
	}
}

var cases = map[string]struct {
	test     func(*testing.T)
	expected string
}{
	"pass":                           {wrapInParallelSubtest(func(*testing.T) {}), "<nil>"},
	"failure":                        {func(t *testing.T) { t.Fatal("wrong") }, "violation: Case failed\nCase:\n"},
	"late failure":                   {wrapInParallelSubtest(func(t *testing.T) { t.Error("wrong") }), "violation: Case failed\nCase/sub:\n"},
	"silent failure":                 {func(t *testing.T) { t.Fail() }, "violation: Case failed"},
	"skip":                           {func(t *testing.T) { t.SkipNow() }, "cannot be judged: Case was skipped"},
	"subtest skip":                   {wrapInParallelSubtest(func(t *testing.T) { t.SkipNow() }), "cannot be judged: Case/sub was skipped"},
	"allowed subtest skip":           {wrapInParallelSubtest(func(t *testing.T) { t.Skip("not applicable") }), "<nil>"},
	"allowed skip of the whole test": {func(t *testing.T) { t.Skip("not applicable") }, "cannot be judged: Case was skipped"},
	"panic":                          {func(*testing.T) { panic("boom") }, "cannot be judged: Case panicked"},
	"subtest panic":                  {wrapInParallelSubtest(func(*testing.T) { panic("boom") }), "cannot be judged: Case panicked"},
	"later panic": {func(t *testing.T) {
		t.Run("quiet", func(t *testing.T) { t.Log("noise") })
		panic("boom")
	}, "cannot be judged: Case panicked"},
	"hang": {func(*testing.T) { interrupt(); select {} }, "violation: Case did not finish"},
}

// TestMain runs each case in a separate process, as a spec does.
func TestMain(m *testing.M) {
	name := os.Getenv(caseVariable)
	if name == "" {
		os.Exit(m.Run())
	}
	_, err := Run(interrupted, "Case", cases[name].test, "not applicable")
	if err != nil && !strings.HasPrefix(err.Error(), framework.ErrCannotJudge.Error()) {
		fmt.Print("violation: ")
	}
	fmt.Print(err)
}

func TestRun(t *testing.T) {
	for name, c := range cases {
		cmd := exec.CommandContext(t.Context(), os.Args[0])
		cmd.Env = append(os.Environ(), caseVariable+"="+name)
		output, err := cmd.CombinedOutput()
		if err != nil || !strings.HasPrefix(string(output), c.expected) || strings.Contains(string(output), "noise") {
			t.Errorf("%s: the output is %q (%v), expected the prefix %q", name, output, err, c.expected)
		}
	}
}

func TestATestThatNeverRanDoesNotPass(t *testing.T) {
	for _, output := range []string{"", "=== RUN   Case\n", "--- PASS: Other (0.00s)\n"} {
		if err := parseResult("Case", output, "", true); !errors.Is(err, framework.ErrCannotJudge) {
			t.Errorf("%q: the error is %v", output, err)
		}
	}
}
