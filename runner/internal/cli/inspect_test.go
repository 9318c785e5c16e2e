package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/framework/binaries"
	_ "github.com/etcdconform/etcdconform/framework/embedded"
	"github.com/etcdconform/etcdconform/framework/settings/inspect"
)

// executeCommand runs the command line in this process, and returns all of its output.
func executeCommand(t *testing.T, args ...string) (string, error) {
	t.Helper()
	var out bytes.Buffer
	root := newRootCommand(nil)
	root.SetOut(&out)
	root.SetErr(&out)
	root.SetArgs(args)
	err := root.ExecuteContext(t.Context())
	return out.String(), err
}

// executeWithConfig runs a command whose last argument is a file with this content.
func executeWithConfig(t *testing.T, content string, args ...string) (string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "etcd.env")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return executeCommand(t, append(args, path)...)
}

func TestInspectExitsByTheWorstSetting(t *testing.T) {
	if out, err := executeWithConfig(t, "ETCD_MAX_WALS=3", "inspect"); err != nil || !strings.Contains(out, "1 kept") {
		t.Errorf("a good file: %v\n%s", err, out)
	}
	out, err := executeWithConfig(t, "ETCD_EXPERIMENTAL_CORRUPT_CHECK_TIME=5s", "inspect", "--json")
	var printed struct{ Settings []map[string]string }
	if !errors.Is(err, exitFail) || json.Unmarshal([]byte(out), &printed) != nil || len(printed.Settings) != 1 ||
		printed.Settings[0]["name"] != "experimental-corrupt-check-time" || printed.Settings[0]["status"] != "ineffective" {
		t.Errorf("an old variable: %v\n%s", err, out)
	}
	if out, err := executeWithConfig(t, "ETCD_UNSAFE_NO_FSYNC=true", "inspect"); !errors.Is(err, exitFail) || !strings.Contains(out, "1 unsafe") {
		t.Errorf("an unsafe variable: %v\n%s", err, out)
	}
	if _, err := executeWithConfig(t, "ETCD_NAME={{ name }}", "inspect"); err == nil || errors.Is(err, exitFail) {
		t.Errorf("a template: %v", err)
	}
}

func TestUpRefusesAFatalSetting(t *testing.T) {
	if out, err := executeWithConfig(t, "ETCD_MAX_WALS=many", "up", "--config"); !errors.Is(err, exitFail) || !strings.Contains(out, "ETCD_MAX_WALS is fatal") {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestAnUnsafeSettingIsOnlyAWarningForUp(t *testing.T) {
	var out bytes.Buffer
	c := configuredBinary{Settings: []inspect.Setting{{Given: "--unsafe-no-fsync", Status: inspect.Unsafe}}}
	if err := c.checkProblems(&out); err != nil || !strings.Contains(out.String(), "warning: --unsafe-no-fsync is unsafe") {
		t.Errorf("%v\n%s", err, &out)
	}
}

func TestInspectOutputCannotForgeAWorkflowCommand(t *testing.T) {
	const config = "kind: Pod\nspec:\n  \"a\\n::error::b\": 1\n  containers: [{command: [etcd, \"--name=x\\n::error::y ##[error]z\"]}]"
	for _, args := range [][]string{{"inspect"}, {"inspect", "--json"}} {
		out, err := executeWithConfig(t, config, args...)
		if err != nil || !strings.Contains(out, "error]z") || strings.Contains(out, "##[") || regexp.MustCompile(`(?m)^\s*::`).MatchString(out) {
			t.Errorf("%s: %v\n%s", args, err, out)
		}
	}
}

func TestInspectListsThePartsOfAPodThatAreNotChecked(t *testing.T) {
	out, err := executeWithConfig(t, "kind: Pod\nspec: {hostNetwork: true, containers: [{command: [etcd], livenessProbe: {}}]}", "inspect")
	if err != nil || !strings.Contains(out, "not checked: livenessProbe, hostNetwork") {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestFormatResolvesAnAmbiguousFile(t *testing.T) {
	const config = "ETCD_MAX_WALS=3\nETCD_OPTS=--name etcd"
	if _, err := executeWithConfig(t, config, "inspect"); err == nil || !strings.Contains(err.Error(), "--format env") {
		t.Errorf("without --format: %v", err)
	}
	if out, err := executeWithConfig(t, config, "inspect", "--format", "env"); err != nil || !strings.Contains(out, "1 kept") {
		t.Errorf("with --format: %v\n%s", err, out)
	}
}

func TestRunRefusesAFileWithoutSettings(t *testing.T) {
	path := filepath.Join(t.TempDir(), "start.sh")
	if err := os.WriteFile(path, []byte("etcd --config-file=/etc/store.yml"), 0o600); err != nil {
		t.Fatal(err)
	}
	cmd := &cobra.Command{Use: "run"}
	cmd.SetContext(t.Context())
	if _, err := loadConfiguredBinary(cmd, path, binaries.Resolver{}, "embedded"); err == nil || !strings.Contains(err.Error(), "no setting that can be tested") {
		t.Errorf("actual %v", err)
	}
}
