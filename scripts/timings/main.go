// Command timings measures every spec and rewrites the timings.json of each suite.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/scripts/internal/gaterun"
)

func main() {
	program := flag.String("program", "bin/etcdconform", "the etcdconform to run")
	profile := flag.String("profile", "release", "the profile to measure")
	flag.Parse()

	linesBySuite := map[string]map[string]string{}
	// The embedded etcd has no newer minor, so the upgrades out of a subject are measured on 3.6.
	for _, selection := range [][]string{{"--etcd=3.6", "--label-filter=uses:to"}, {"--etcd=embedded"}} {
		// With few jobs, specs seldom wait for the processor, which would make them look idle.
		report, err := gaterun.RunExpectingPass(context.Background(), *program, append(selection, "--profile", *profile, "--jobs=5")...)
		if err != nil {
			log.Fatal(err)
		}
		for _, spec := range report.Specs {
			if spec.State != "skipped" {
				suite, _, _ := strings.Cut(spec.ID, ".")
				if linesBySuite[suite] == nil {
					linesBySuite[suite] = map[string]string{}
				}
				linesBySuite[suite][spec.ID] = fmt.Sprintf(`  %q: {"seconds": %.1f, "cpuSeconds": %.2f}`, spec.ID, max(spec.Seconds, 0.1), spec.CPUSeconds)
			}
		}
	}
	for suite, lines := range linesBySuite {
		content := fmt.Sprintf("{\n%s\n}\n", strings.Join(slices.Sorted(maps.Values(lines)), ",\n"))
		if err := os.WriteFile(filepath.Join("suites", suite, "timings.json"), []byte(content), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}
