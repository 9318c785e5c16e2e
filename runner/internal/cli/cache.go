package cli

import (
	"errors"
	"io"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/internal/console"
)

func newCacheCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cache",
		Short:   "List or remove the cached binaries",
		Example: "  etcdconform cache list\n  etcdconform cache prune",
	}
	cmd.AddCommand(newCacheListCommand(), newCachePruneCommand())
	return cmd
}

func newCacheListCommand() *cobra.Command {
	var sources sourceFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List the cached binaries, and check each against its hash",
		Example: "  etcdconform cache list --json",
		Args:    withUsageError(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			entries, err := sources.newResolver(cmd).ListEntries()
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), entries)
			}
			return printEntries(cmd.OutOrStdout(), entries, "cached")
		},
	}
	sources.registerCacheFlag(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func newCachePruneCommand() *cobra.Command {
	var sources sourceFlags
	var age time.Duration
	cmd := &cobra.Command{
		Use:     "prune",
		Short:   "Remove the cached binaries",
		Example: "  etcdconform cache prune\n  etcdconform cache prune --older-than 720h",
		Args:    withUsageError(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if age < 0 {
				return errors.New("--older-than must not be negative")
			}
			removed, err := sources.newResolver(cmd).Prune(func(entry binaries.Entry) bool {
				return age == 0 || entry.Corrupt || time.Since(entry.Stored) > age
			})
			return errors.Join(err, printEntries(cmd.OutOrStdout(), removed, "removed"))
		},
	}
	sources.registerCacheFlag(cmd)
	cmd.Flags().DurationVar(&age, "older-than", 0, "remove only what is damaged, or was stored longer than `DURATION` ago")
	return cmd
}

func printEntries(out io.Writer, entries []binaries.Entry, action string) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	var total int64
	for _, entry := range entries {
		content := strings.Join(entry.Programs, ",")
		if entry.Corrupt {
			content = "DAMAGED"
		}
		console.Printf(table, "%s\t%s\t%s\t%s\t%s\n", entry.Version, entry.Origin, content, humanize.IBytes(uint64(entry.Bytes)), entry.Path)
		total += entry.Bytes
	}
	console.Printf(table, "%d %s, %s\n", len(entries), action, humanize.IBytes(uint64(total)))
	return table.Flush()
}
