package cli

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/runner/internal/outdir"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/verdict"
)

func newMergeCommand() *cobra.Command {
	var out string
	cmd := &cobra.Command{
		Use:   "merge DIR... --out DIR",
		Short: "Make one report and one verdict of the shards of a run",
		Long: `Make one report and one verdict of the shards of a run.

A missing shard makes the verdict incomplete. Shards of different runs are refused. Exit codes are those of run.`,
		Example: `  etcdconform run --shard 1/2 --out shard-1
  etcdconform run --shard 2/2 --out shard-2
  etcdconform merge shard-1 shard-2 --out etcdconform-report`,
		Args: withUsageError(cobra.MinimumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error { return mergeReports(cmd, args, out) },
	}
	cmd.Flags().StringVar(&out, "out", "", "`DIR` for the merged report")
	cobra.CheckErr(cmd.MarkFlagRequired("out"))
	return cmd
}

func mergeReports(cmd *cobra.Command, paths []string, directory string) error {
	ignoreBrokenPipe()
	for _, path := range paths {
		if isSameFile(filepath.Dir(report.ResolvePath(path)), directory) {
			return fmt.Errorf("--out %s is one of the shards: choose another directory", directory)
		}
	}
	out, err := outdir.Lock(directory)
	if err != nil {
		return err
	}
	defer out.Unlock()

	shards := make([]verdict.Shard, len(paths))
	for i, path := range paths {
		r, err := verdict.ReadReport(path)
		if err != nil {
			return err
		}
		shards[i] = verdict.Shard{Path: path, Report: r}
	}
	if err := verdict.CheckMergeable(shards); err != nil {
		return err
	}
	for _, shard := range shards {
		if err := out.CopyEvidence(shard.Report, filepath.Dir(report.ResolvePath(shard.Path))); err != nil {
			return err
		}
	}
	merged := verdict.Merge(shards)
	var ids []string
	for _, spec := range merged.Specs {
		ids = append(ids, spec.ID)
	}
	if err := out.CheckConflicts(ids); err != nil {
		return fmt.Errorf("--out %s: %w", directory, err)
	}
	return publishReport(cmd, merged, out, directory)
}

func isSameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
