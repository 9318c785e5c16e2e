// Command detect checks the table of detected defects: each spec must fail on the broken release for the
// listed reason, name that defect and no defect that the release lacks, and pass on the fixed one.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/scripts/internal/gaterun"
)

func main() {
	program := flag.String("program", "bin/etcdconform", "the etcdconform to run")
	runs := flag.Int("runs", 1, "how many times each row must hold")
	jobs := flag.Int("jobs", 6, "how many rows to run at once")
	rowPattern := regexp.MustCompile("")
	flag.TextVar(rowPattern, "rows", rowPattern, "run the rows whose defect or spec matches this regular expression")
	flag.Parse()

	rows := slices.DeleteFunc(defects.ListDetected(), func(row defects.Detected) bool {
		return !rowPattern.MatchString(row.Defect) && !rowPattern.MatchString(row.Spec)
	})
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	var failed atomic.Int32
	var group errgroup.Group
	group.SetLimit(max(1, *jobs))
	for _, row := range rows {
		group.Go(func() error {
			verdict := fmt.Sprintf("holds %d of %d", *runs, *runs)
			if err := checkRow(ctx, *program, row, *runs); err != nil {
				failed.Add(1)
				verdict = "DOES NOT HOLD: " + err.Error()
			}
			fmt.Printf("%-22s %-58s %7s -> %-7s %s\n", row.Defect, row.Spec, row.Broken.Etcd, row.Fixed.Etcd, verdict)
			return nil
		})
	}
	_ = group.Wait()
	fmt.Printf("detect: %d passed, %d failed\n", len(rows)-int(failed.Load()), failed.Load())
	if failed.Load() > 0 || len(rows) == 0 || *runs < 1 {
		os.Exit(1)
	}
}

func checkRow(ctx context.Context, program string, row defects.Detected, runs int) error {
	for run := 1; run <= runs; run++ {
		broken, err := runSpec(ctx, program, row.Spec, row.Broken)
		if err != nil {
			return err
		}
		if broken.State != "failed" || !row.Failure.MatchString(broken.Message) {
			return fmt.Errorf("run %d on the broken release should fail with %q, but is %s: %s", run, row.Failure, broken.State, broken.Message)
		}
		if !slices.ContainsFunc(broken.Defects, func(d defects.Assessment) bool { return d.ID == row.Defect }) ||
			slices.ContainsFunc(broken.Defects, func(d defects.Assessment) bool { return !d.Affected }) {
			return fmt.Errorf("run %d on the broken release should name this defect as one that it has, but names %q", run, broken.Defects)
		}
		fixed, err := runSpec(ctx, program, row.Spec, row.Fixed)
		if err != nil {
			return err
		}
		if fixed.State != "passed" {
			return fmt.Errorf("run %d on the fixed release is %s: %s", run, fixed.State, fixed.Message)
		}
	}
	return nil
}

func runSpec(ctx context.Context, program, spec string, releases defects.Releases) (gaterun.Spec, error) {
	// --strict shows a known defect as the failure that it is.
	args := []string{"--strict", "--spec", spec, "--etcd=" + releases.Etcd}
	for flag, source := range map[string]string{"--from=": releases.From, "--to=": releases.To} {
		if source != "" {
			args = append(args, flag+source)
		}
	}
	report, err := gaterun.Run(ctx, program, args...)
	if err != nil {
		return gaterun.Spec{}, err
	}
	return report.Specs[0], nil
}
