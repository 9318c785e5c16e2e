package container

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/moby/moby/api/types/system"
	"github.com/stretchr/testify/require"
)

func TestWindowsIsRefused(t *testing.T) {
	require.ErrorIs(t, checkHost("windows"), ErrNoEngine)
	require.ErrorContains(t, checkHost("windows"), "not supported on Windows")
	require.NoError(t, checkHost("linux"))
}

func TestTraitsOfEngines(t *testing.T) {
	for name, test := range map[string]struct {
		info     system.Info
		goos     string
		expected engineTraits
	}{
		"rootful":      {system.Info{SecurityOptions: []string{"name=seccomp,profile=builtin"}}, "linux", engineTraits{"501:20", "", true}},
		"rootless":     {system.Info{SecurityOptions: []string{"name=cgroupns", "name=rootless"}}, "linux", engineTraits{"0:0", "", false}},
		"userns-remap": {system.Info{SecurityOptions: []string{"name=userns"}}, "linux", engineTraits{"501:20", "host", true}},
		"Desktop":      {system.Info{OperatingSystem: "Docker Desktop"}, "linux", engineTraits{"0:0", "", false}},
		"another VM":   {system.Info{OperatingSystem: "Ubuntu 24.04"}, "darwin", engineTraits{"501:20", "", false}},
	} {
		require.Equal(t, test.expected, deriveTraits(test.info, test.goos, 501, 20), name)
	}
}

func TestOnlyLinuxExecutablesAreMounted(t *testing.T) {
	path := filepath.Join(t.TempDir(), "etcd")
	require.NoError(t, os.WriteFile(path, []byte("\xcf\xfa\xed\xfe, the start of a Mach-O file"), 0o700))
	require.ErrorContains(t, checkLinuxExecutable(path), "not a Linux executable")
}
