package cli

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
	etcdversion "go.etcd.io/etcd/api/v3/version"

	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// releaseVersion is set at link time by scripts/dist.sh.
var releaseVersion string

const platform = runtime.GOOS + "/" + runtime.GOARCH

func getHarnessVersion() string {
	var built string
	if info, ok := debug.ReadBuildInfo(); ok {
		built = info.Main.Version
	}
	return cmp.Or(releaseVersion, built, "(devel)")
}

func newVersionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Print the versions of this program and of its embedded etcd",
		Example: "  etcdconform version",
		Args:    withUsageError(cobra.NoArgs),
		Run: func(cmd *cobra.Command, _ []string) {
			fmt.Fprintf(cmd.OutOrStdout(), "etcdconform %s\nembedded etcd %s\nreport schema %d\n%s %s\n",
				getHarnessVersion(), etcdversion.Version, report.Schema, runtime.Version(), platform)
		},
	}
}
