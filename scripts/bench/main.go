// Command bench times etcdconform beside etcd's own e2e framework and beside an earlier release, and prints ratios.
// It needs an idle machine.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"time"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/scripts/internal/gaterun"
)

// The releases that both sides run. The peer's tests are those of subject, and the gate upgrades from previous.
const subject, previous = "3.7.5", "3.6"

const inspectedConfigPath = "framework/settings/configfile/testdata/etcd.env"

type benchmark struct {
	program string
	etcd    binaries.Binary
	peer    *peer
}

func main() {
	b := &benchmark{}
	flag.StringVar(&b.program, "program", "bin/etcdconform", "the etcdconform to run")
	parts := flag.String("parts", "start,scenarios,commands,profiles,fail-fast", "the parts to run")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := b.run(ctx, strings.Split(*parts, ","))
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func (b *benchmark) run(ctx context.Context, partNames []string) (err error) {
	parts := map[string]func(context.Context) error{
		"start": b.benchmarkStart, "scenarios": b.benchmarkScenarios, "commands": b.benchmarkCommands,
		"profiles": b.benchmarkProfiles, "fail-fast": b.benchmarkFailFast,
	}
	for _, name := range partNames {
		if parts[name] == nil {
			return fmt.Errorf("unknown part %q: the parts are %s", name, strings.Join(slices.Sorted(maps.Keys(parts)), ", "))
		}
	}
	resolver := binaries.FromEnvironment()
	resolver.Progress = os.Stderr
	if b.etcd, err = resolver.Resolve(ctx, subject); err != nil {
		return err
	}
	if slices.Contains(partNames, "start") || slices.Contains(partNames, "scenarios") {
		if b.peer, err = buildPeer(ctx, resolver, b.etcd); err != nil {
			return err
		}
		defer b.peer.removeDirectory()
	}
	for _, name := range partNames {
		if err := parts[name](ctx); err != nil {
			return err
		}
	}
	return nil
}

// printHeading starts a table whose rows compare with reference.
func printHeading(reference string) {
	fmt.Printf("\n%-62s %9s %9s %7s\n", "work", reference, "ours", "ratio")
}

func printRow(work string, referenceTime, harnessTime time.Duration) {
	if referenceTime == 0 {
		fmt.Printf("%-62s %9s %8.3fs\n", work, "", harnessTime.Seconds())
		return
	}
	fmt.Printf("%-62s %8.3fs %8.3fs %6.2fx\n", work, referenceTime.Seconds(), harnessTime.Seconds(), float64(referenceTime)/float64(harnessTime))
}

// sampleDurations calls measure runs times and returns the sorted durations.
func sampleDurations(runs int, measure func() (time.Duration, error)) ([]time.Duration, error) {
	times := make([]time.Duration, runs)
	for i := range times {
		var err error
		if times[i], err = measure(); err != nil {
			return nil, err
		}
	}
	slices.Sort(times)
	return times, nil
}

func newTimedFunc(work func() error) func() (time.Duration, error) {
	return func() (time.Duration, error) {
		start := time.Now()
		err := work()
		return time.Since(start), err
	}
}

// benchmarkStart compares the frameworks with etcd's default raft timers on both sides.
func (b *benchmark) benchmarkStart(ctx context.Context) error {
	printHeading("peer")
	for _, members := range []int{3, 5} {
		peerTime, err := sampleDurations(5, func() (time.Duration, error) { return b.peer.startWriteClose(ctx, members) })
		if err != nil {
			return err
		}
		harnessTime, err := sampleDurations(50, newTimedFunc(func() error { return b.startWriteClose(ctx, members) }))
		if err != nil {
			return err
		}
		printRow(fmt.Sprintf("start, write, close: %d members (medians of 5 and of 50)", members), peerTime[2], harnessTime[25])
		printRow("  our 95th percentile", 0, harnessTime[47])
	}
	return nil
}

func (b *benchmark) startWriteClose(ctx context.Context, members int) error {
	c, err := framework.Start(ctx, framework.Config{Members: members, Binary: b.etcd})
	if err != nil {
		return err
	}
	defer c.Close()
	if _, err := c.Client().Put(ctx, "key", "value"); err != nil {
		return err
	}
	return c.Close()
}

// benchmarkCommands times the commands that have no equivalent in the peer.
func (b *benchmark) benchmarkCommands(ctx context.Context) error {
	printHeading("")
	report, err := gaterun.RunExpectingPass(ctx, b.program, "--profile=smoke")
	if err != nil {
		return err
	}
	printRow(fmt.Sprintf("--profile smoke on the embedded etcd (%d specs)", len(report.Specs)), 0, report.WallTime)
	for _, args := range [][]string{{"list"}, {"fetch", subject}, {"inspect", inspectedConfigPath, "--etcd", previous}} {
		times, err := sampleDurations(9, newTimedFunc(func() error { return exec.CommandContext(ctx, b.program, args...).Run() }))
		if err != nil {
			return fmt.Errorf("%s: %w", args[0], err)
		}
		printRow(args[0]+" (median of 9)", 0, times[4])
	}
	return nil
}
