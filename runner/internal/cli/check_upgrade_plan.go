package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
	"github.com/etcdconform/etcdconform/framework/settings/inspect"
	"github.com/etcdconform/etcdconform/runner/internal/console"
	"github.com/etcdconform/etcdconform/runner/internal/datacopy"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/upgradecheck"
)

// splitPathLists splits each value at its commas, unless a file has that whole name.
func splitPathLists(values []string) (paths []string) {
	for _, value := range values {
		if _, err := os.Lstat(value); err == nil {
			paths = append(paths, value)
		} else {
			paths = append(paths, strings.Split(value, ",")...)
		}
	}
	return paths
}

// checkWritesOutsideData refuses to create a report or a copy inside one of the user's directories.
func (f *checkUpgradeFlags) checkWritesOutsideData() error {
	for _, directory := range slices.Concat(f.data, f.walDirs) {
		if strings.TrimSpace(directory) == "" {
			return fmt.Errorf("the list %q has an empty path", slices.Concat(f.data, f.walDirs))
		}
		for name, path := range map[string]string{"--out": f.out, "TMPDIR": os.TempDir()} {
			if isInsideDirectory(path, directory) {
				return fmt.Errorf("%s %s is inside %s, which must not be modified: choose another directory", name, path, directory)
			}
		}
	}
	return nil
}

// isInsideDirectory follows symbolic links. path need not exist.
func isInsideDirectory(path, directory string) bool {
	info, err := os.Stat(directory)
	if path, _ = filepath.Abs(path); err != nil {
		return false
	}
	for {
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
		if other, err := os.Stat(path); err == nil && os.SameFile(info, other) {
			return true
		}
		if filepath.Dir(path) == path {
			return false
		}
		path = filepath.Dir(path)
	}
}

// buildPlan checks the cheap input first, so that a mistake causes no download and no copy.
func (f *checkUpgradeFlags) buildPlan(cmd *cobra.Command, plan *upgradecheck.Plan, r *report.Report) error {
	ctx := cmd.Context()
	directories, err := f.listDirectories()
	if err != nil {
		return err
	}
	files := map[string]configfile.File{}
	for name, path := range map[string]string{"config": f.config, "to-config": f.toConfig} {
		if path == "" {
			continue
		}
		if files[path], err = readConfiguration(cmd, path); err != nil {
			return fmt.Errorf("--%s: %w", name, err)
		}
	}
	if len(files) == 0 && cmd.Flags().Changed("format") {
		return errors.New("--format describes the files of --config and --to-config, and neither is given")
	}
	if plan.Stages, err = f.resolveStages(ctx, f.newResolver(cmd)); err != nil {
		return err
	}
	if err := f.configureStages(ctx, plan, files, r); err != nil {
		return err
	}
	printProgress := func(line string) { console.Printf(cmd.OutOrStdout(), "%s\n", line) }
	switch {
	case f.snapshot != "":
		return plan.LoadSnapshot(ctx, f.snapshot, printProgress)
	case len(directories) > 0:
		if err := plan.LoadDirectories(ctx, directories, printProgress); err != nil {
			return err
		}
		printProgress("The originals are not read again, so their members can be started.")
	}
	return nil
}

// listDirectories also checks that the directories or the snapshot can be used.
func (f *checkUpgradeFlags) listDirectories() (directories []datacopy.Directory, err error) {
	if f.snapshot != "" {
		if _, err := datacopy.MeasureSnapshot(f.snapshot); err != nil {
			return nil, fmt.Errorf("--snapshot %s: %w", f.snapshot, err)
		}
	}
	for i, path := range f.data {
		directory := datacopy.Directory{Data: path}
		if len(f.walDirs) > 0 {
			directory.WAL = f.walDirs[i]
		}
		if _, err := directory.MeasureSize(); err != nil {
			return nil, fmt.Errorf("--data %s: %w", path, err)
		}
		directories = append(directories, directory)
	}
	return directories, nil
}

// resolveStages resolves --from, the pin of each minor in between, and --to.
func (f *checkUpgradeFlags) resolveStages(ctx context.Context, resolver binaries.Resolver) (stages []upgradecheck.Stage, err error) {
	if err := adaptResolverToImages(&resolver, runtime.GOOS, f.from, f.to); err != nil {
		return nil, err
	}
	from, err := resolver.Resolve(ctx, f.from)
	if err != nil {
		return nil, fmt.Errorf("--from: %w", err)
	}
	to, err := resolver.Resolve(ctx, f.to)
	switch {
	case err != nil:
		return nil, fmt.Errorf("--to: %w", err)
	case from.SHA256 == to.SHA256:
		return nil, fmt.Errorf("--to %s is the same binary as --from, so no upgrade would be checked: name another release", f.to)
	case from.Version.Major != to.Version.Major || from.Version.Minor > to.Version.Minor:
		return nil, fmt.Errorf("--from is etcd %s and --to is etcd %s, which is not an upgrade: to check a rollback, swap them", from.Version, to.Version)
	}
	stages = []upgradecheck.Stage{{Binary: from}}
	for next := from.Version; next.Minor+1 < to.Version.Minor; {
		next.Minor++
		if _, isPinned := fixtures.FindPin(next.MajorMinor()); !isPinned {
			return nil, fmt.Errorf("the upgrade passes through etcd %s, of which no release is pinned: check each minor separately", next.MajorMinor())
		}
		via, err := resolver.Resolve(ctx, next.MajorMinor())
		if err != nil {
			return nil, fmt.Errorf("the upgrade passes through etcd %s: %w", next.MajorMinor(), err)
		}
		stages = append(stages, upgradecheck.Stage{Binary: via})
	}
	for i := range stages {
		if stages[i].Etcdutl.Binary, err = resolver.Tool(ctx, stages[i].Binary, string(job.Etcdutl)); err != nil {
			stages[i].Etcdutl = job.AuxiliaryBinary{FetchError: err.Error()}
		}
	}
	return append(stages, upgradecheck.Stage{Binary: to}), ctx.Err()
}

// configureStages inspects each stage's configuration on its binary. A minor in between gets --to-config if it accepts
// all of it, and otherwise --config.
func (f *checkUpgradeFlags) configureStages(ctx context.Context, plan *upgradecheck.Plan, files map[string]configfile.File, r *report.Report) error {
	for i := range plan.Stages {
		candidates := []string{f.toConfig, f.config}
		if i == 0 || f.toConfig == "" {
			candidates = candidates[1:]
		} else if i == len(plan.Stages)-1 {
			candidates = candidates[:1]
		}
		stage := &plan.Stages[i]
		for _, path := range candidates {
			if *stage = (upgradecheck.Stage{Binary: stage.Binary, Etcdutl: stage.Etcdutl}); path == "" {
				break
			}
			inspection, err := inspect.InspectSettings(ctx, files[path], stage.Binary, newProber(stage.Binary))
			if err != nil {
				return fmt.Errorf("%s on etcd %s: %w", path, stage.Binary.Version, err)
			}
			if err := requireTestableSetting(path, inspection); err != nil {
				return err
			}
			stage.ConfigFile, stage.Settings, stage.UnseenSettings = filepath.Base(path), inspection.Values, inspection.Unseen
			for _, problem := range inspection.Problems() {
				stage.ConfigProblems = append(stage.ConfigProblems, problem.String())
			}
			// The report's table of settings is that of the last stage. A member keeps its listeners through all stages.
			r.Config = &report.Config{File: stage.ConfigFile, SHA256: files[path].SHA256, Inspection: inspection}
			if i == 0 {
				plan.Shape = inspection.Shape
			}
			if len(stage.ConfigProblems) == 0 {
				break
			}
		}
	}
	return nil
}
