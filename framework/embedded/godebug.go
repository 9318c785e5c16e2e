package embedded

import (
	"os"
	"runtime/debug"
	"strings"
)

// releaseGODEBUG holds the GODEBUG defaults that follow from the go directive of etcd's own go.mod.
const releaseGODEBUG = "tracebacklabels=0,x509sslcertoverrideplatform=0"

// applyReleaseGODEBUG replaces the GODEBUG defaults of the importing program with those of etcd's release.
// The GODEBUG variable takes precedence, as it does for the release.
func applyReleaseGODEBUG() {
	var settings []string
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key != "DefaultGODEBUG" {
				continue
			}
			for entry := range strings.SplitSeq(setting.Value, ",") {
				name, _, _ := strings.Cut(entry, "=")
				settings = append(settings, name+"=") // An empty value selects the toolchain's default.
			}
		}
	}
	// The runtime reloads the settings when the variable is set. The last entry of a name takes precedence.
	_ = os.Setenv("GODEBUG", strings.Join(append(settings, releaseGODEBUG, os.Getenv("GODEBUG")), ","))
}
