package embedded

import (
	"time"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/etcdutl/v3/etcdutl"
)

// newEtcdutlCommand returns a root command for etcdutl's subcommands. The original is in a main package, which cannot be imported.
func newEtcdutlCommand() *cobra.Command {
	root := &cobra.Command{Use: "etcdutl", Short: "Work on etcd's data files and snapshots"}
	flags := root.PersistentFlags()
	flags.StringVarP(&etcdutl.OutputFormat, "write-out", "w", "simple", "output format: simple, table, json, fields or protobuf")
	flags.DurationVar(&etcdutl.FlockTimeout, "timeout", 10*time.Second, "how long to wait for the database's lock; 0 waits for ever")
	root.AddCommand(
		etcdutl.NewSnapshotCommand(), etcdutl.NewMigrateCommand(), etcdutl.NewDefragCommand(),
		etcdutl.NewHashKVCommand(), etcdutl.NewVersionCommand(), etcdutl.NewCompletionCommand(),
	)
	return root
}
