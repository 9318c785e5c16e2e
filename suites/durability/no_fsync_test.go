//go:build linux

package durability

import (
	"encoding/json/v2"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"al.essio.dev/pkg/shellescape"
	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
	"github.com/etcdconform/etcdconform/runner"
)

// gateVariable makes this test binary act as an etcdconform program that has only this suite.
const gateVariable = "DURABILITY_TEST_GATE"

func TestMain(m *testing.M) {
	if os.Getenv(gateVariable) != "" {
		runner.RunMain(Suite)
	}
	os.Exit(m.Run())
}

func TestServerWithoutFsyncFailsEverySmokeSpec(t *testing.T) {
	if err := framework.FaultPowerLoss.CheckAvailable(nil); err != nil {
		t.Skip(err)
	}
	directory := t.TempDir()
	wrapper, outputDirectory := filepath.Join(directory, "etcd"), filepath.Join(directory, "out")
	script := fmt.Sprintf("#!/bin/sh\nexec %s --unsafe-no-fsync \"$@\"\n", shellescape.Quote(etcdtest.Binary(t, "3.6").Path))
	require.NoError(t, os.WriteFile(wrapper, []byte(script), 0o700))
	executable, err := os.Executable()
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), executable, "run", "--etcd", wrapper, "--profile", "smoke", "--out", outputDirectory)
	cmd.Env = append(os.Environ(), gateVariable+"=1")
	output, _ := cmd.CombinedOutput()
	require.Equal(t, 1, cmd.ProcessState.ExitCode(), "%s", output)

	type specResult struct {
		ID    string `json:"id"`
		State string `json:"state"`
	}
	var report struct {
		Specs []specResult `json:"specs"`
	}
	content, err := os.ReadFile(filepath.Join(outputDirectory, "report.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(content, &report))
	require.ElementsMatch(t, []specResult{
		{"durability.power-loss.single-member", "failed"}, {"durability.sync.wal-fsync-count", "failed"},
	}, report.Specs, "%s", output)
}
