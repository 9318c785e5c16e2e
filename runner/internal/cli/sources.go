package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/container"
)

// sourceFlags say where binaries come from. Origin, mirror and cache override their environment variables.
type sourceFlags struct {
	origin, mirror, cache string
	memberEnv             memberEnvironment
}

func (f *sourceFlags) registerFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.origin, "origin", "", "`WHERE` a version comes from: auto, download, module or offline (or $ETCDCONFORM_ORIGIN; default auto)")
	cmd.Flags().StringVar(&f.mirror, "mirror", "", "base `URL` of a mirror of etcd's releases (or $ETCDCONFORM_MIRROR)")
	f.registerCacheFlag(cmd)
	f.memberEnv.registerFlag(cmd)
	registerCompletion(cmd, "origin", "auto", "download", "module", "offline")
}

func (f *sourceFlags) registerCacheFlag(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.cache, "cache", "", "cache `DIR` (or $ETCDCONFORM_CACHE; default under the user's cache directory)")
}

func (f *sourceFlags) newResolver(cmd *cobra.Command) binaries.Resolver {
	r := binaries.FromEnvironment()
	r.Policy = cmp.Or(binaries.Policy(f.origin), r.Policy)
	r.Mirror = cmp.Or(f.mirror, r.Mirror)
	r.Cache = cmp.Or(f.cache, r.Cache)
	r.Progress = newProgressWriter(cmd.ErrOrStderr())
	r.Env = f.memberEnv
	r.Images = container.Find
	return r
}

var toolNames = []string{"etcdctl", "etcdutl"}

func newFetchCommand() *cobra.Command {
	var sources sourceFlags
	var tool string
	cmd := &cobra.Command{
		Use:   "fetch SOURCE",
		Short: "Get an etcd, and print the path of its executable",
		Example: `  etcdconform fetch 3.6
  "$(etcdconform fetch v3.5.21)" --version
  etcdconform fetch 3.6 --tool etcdctl
  etcdconform fetch 3.7.5 --mirror https://mirror.example.com/etcd`,
		Args: withUsageError(cobra.ExactArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			if tool != "" && !slices.Contains(toolNames, tool) {
				return fmt.Errorf("--tool must be %s, not %q", strings.Join(toolNames, " or "), tool)
			}
			resolver := sources.newResolver(cmd)
			binary, err := resolver.Resolve(cmd.Context(), args[0])
			if err == nil && tool != "" {
				binary, err = resolver.Tool(cmd.Context(), binary, tool)
			}
			if err != nil {
				return err
			}
			path, err := resolver.GetStandalonePath(cmd.Context(), binary)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), path)
			return err
		},
	}
	cmd.Flags().StringVar(&tool, "tool", "", "print the path of the `TOOL` for that etcd instead: etcdctl or etcdutl")
	registerCompletion(cmd, "tool", toolNames...)
	sources.registerFlags(cmd)
	return cmd
}
