package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/shirou/gopsutil/v4/mem"

	"github.com/etcdconform/etcdconform/internal/scratch"
	"github.com/etcdconform/etcdconform/scripts/internal/gaterun"
)

const (
	// baselineCommit is the release whose default profile is the baseline.
	baselineCommit = "99eb32f"
	// brokenRelease fails several specs of the default profile.
	brokenRelease = "3.5.7"
)

// benchmarkProfiles compares the default profile with that of baselineCommit, both on the embedded etcd.
func (b *benchmark) benchmarkProfiles(ctx context.Context) error {
	directory, err := scratch.New()
	if err != nil {
		return err
	}
	defer func() { _ = directory.Remove() }() // The next run removes what remains.
	baseline, err := buildBaseline(ctx, directory.Path)
	if err != nil {
		return err
	}
	before, err := gaterun.RunExpectingPass(ctx, baseline)
	if err != nil {
		return err
	}
	var specArgs []string
	for _, spec := range before.Specs {
		specArgs = append(specArgs, "--spec", spec.ID)
	}
	same, err := gaterun.RunExpectingPass(ctx, b.program, append(specArgs, "--profile=release")...)
	if err != nil {
		return err
	}
	stopSampling := startMemorySampling()
	whole, err := gaterun.RunExpectingPass(ctx, b.program)
	peakBytes := stopSampling()
	if err != nil {
		return err
	}
	printHeading(baselineCommit)
	printRow(fmt.Sprintf("CPU time of its %d default specs", len(before.Specs)), before.SumCPUTime(), same.SumCPUTime())
	printRow("wall time of the same", before.SpecsTime, same.SpecsTime)
	printRow(fmt.Sprintf("wall time of each default profile (%d specs now)", len(whole.Specs)), before.SpecsTime, whole.SpecsTime)
	printRow("CPU time of the same", before.SumCPUTime(), whole.SumCPUTime())
	fmt.Printf("peak memory of the default profile: %.2f GiB\n", float64(peakBytes)/(1<<30))
	return nil
}

// buildBaseline builds the program of baselineCommit in directory, and returns its path.
func buildBaseline(ctx context.Context, directory string) (string, error) {
	source, program := filepath.Join(directory, "source"), filepath.Join(directory, "etcdconform")
	for _, args := range [][]string{
		{"git", "clone", "--quiet", "--shared", "--no-checkout", ".", source},
		{"git", "-C", source, "checkout", "--quiet", baselineCommit},
		{"go", "-C", source, "build", "-o", program, "./runner/cmd/etcdconform"},
	} {
		if _, err := runCommand(exec.CommandContext(ctx, args[0], args[1:]...)); err != nil {
			return "", fmt.Errorf("building commit %s, which a shallow clone lacks: %w", baselineCommit, err)
		}
	}
	return program, nil
}

// startMemorySampling returns a function that stops the sampling, and returns the largest decrease of the machine's
// available memory.
func startMemorySampling() (stop func() uint64) {
	done, result := make(chan struct{}), make(chan uint64)
	go func() {
		var first, lowest uint64
		for ticks := time.Tick(200 * time.Millisecond); ; {
			if memory, err := mem.VirtualMemory(); err != nil {
				fmt.Fprintln(os.Stderr, err)
			} else if first == 0 {
				first, lowest = memory.Available, memory.Available
			} else {
				lowest = min(lowest, memory.Available)
			}
			select {
			case <-ticks:
			case <-done:
				result <- first - lowest
				return
			}
		}
	}()
	return func() uint64 {
		close(done)
		return <-result
	}
}

// benchmarkFailFast compares the time to the first failure with that of the full run.
func (b *benchmark) benchmarkFailFast(ctx context.Context) error {
	var reports []gaterun.Report
	// The full run comes first, so that the other finds every release in the cache.
	for _, failFast := range []string{"--fail-fast=false", "--fail-fast"} {
		report, err := gaterun.Run(ctx, b.program, "--etcd", brokenRelease, failFast)
		if err != nil {
			return err
		}
		if report.Verdict != "fail" {
			return fmt.Errorf("the verdict on etcd %s is %s, expected fail", brokenRelease, report.Verdict)
		}
		reports = append(reports, report)
	}
	printHeading("full run")
	printRow("run --etcd "+brokenRelease+" --fail-fast", reports[0].SpecsTime, reports[1].WallTime)
	return nil
}
