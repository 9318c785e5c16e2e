package cli

import (
	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/runner/internal/console"
	"github.com/etcdconform/etcdconform/runner/internal/verdict"
)

func newCompareCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "compare OLD NEW",
		Short: "Show what changed between two reports",
		Long: `Show what changed between two reports, each a report.json or its directory.

It exits 1 on a regression: a spec that newly fails, or one that had a result and no longer has.`,
		Example: `  etcdconform run --etcd 3.6.17 --out old
  etcdconform run --etcd 3.6.18 --out new
  etcdconform compare old new`,
		Args: withUsageError(cobra.ExactArgs(2)),
		RunE: func(cmd *cobra.Command, args []string) error {
			before, err := verdict.ReadReport(args[0])
			if err != nil {
				return err
			}
			after, err := verdict.ReadReport(args[1])
			if err != nil {
				return err
			}
			comparison := verdict.Compare(before, after)
			if asJSON {
				err = printJSON(cmd.OutOrStdout(), comparison)
			} else {
				console.PrintComparison(cmd.OutOrStdout(), before, after, comparison)
			}
			if err == nil && comparison.Regression {
				return exitFail
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
