package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/etcdconform/etcdconform/scripts/internal/gaterun"
)

// trace is the run of one spec with no active mutant.
type trace struct {
	Spec                string
	CPUSeconds, Seconds float64
	// Reached has a 1 at the ID of each mutant that would have changed the run. It is empty for a skipped spec.
	Reached []byte
	// words are those of the spec's id and guarantee.
	words []string
}

func (t trace) reaches(m mutant) bool { return m.ID < len(t.Reached) && t.Reached[m.ID] != 0 }

// getCost returns the CPU seconds, plus a tenth of the duration because a spec that waits delays its mutant.
func (t trace) getCost() float64 { return max(0.1, t.CPUSeconds+t.Seconds/10) }

// loadTraces returns a trace for each of the specs. It runs those that have none yet.
func (c *campaign) loadTraces(ctx context.Context, specs []gaterun.Spec) (traces []trace, err error) {
	getPath := func(spec string) string { return c.workspace.getPath("traces", spec+".json") }
	var missing []string
	for _, spec := range specs {
		if _, err := os.Stat(getPath(spec.ID)); err != nil {
			missing = append(missing, spec.ID)
		}
	}
	if len(missing) > 0 {
		fmt.Printf("tracing %d specs\n", len(missing))
		// The specs that pass keep their traces, whatever happens to the others.
		traces, err = c.recordTraces(ctx, missing)
		for _, t := range traces {
			err = errors.Join(err, storeJSON(getPath(t.Spec), t))
		}
		if err != nil {
			return nil, err
		}
	}
	traces = make([]trace, len(specs))
	for i, spec := range specs {
		if traces[i], err = loadOrCompute(getPath(spec.ID), func() (trace, error) { return trace{}, fmt.Errorf("%s has no trace", spec.ID) }); err != nil {
			return nil, err
		}
		traces[i].words = splitWords(spec.ID + " " + spec.Guarantee)
	}
	return traces, nil
}

func (c *campaign) recordTraces(ctx context.Context, specs []string) (traces []trace, err error) {
	directory, err := os.MkdirTemp(c.workspace.getPath(), "reached-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(directory)
	for _, spec := range specs {
		if err := os.WriteFile(filepath.Join(directory, spec+".reached"), make([]byte, len(c.mutants)+1), 0o644); err != nil {
			return nil, err
		}
	}
	report, err := gaterun.Run(ctx, c.program, c.buildArgs("MUTATE_TRACES="+directory, specs)...)
	for _, spec := range report.Specs {
		t := trace{Spec: spec.ID, CPUSeconds: spec.CPUSeconds, Seconds: spec.Seconds}
		switch spec.State {
		case "failed", "error":
			err = errors.Join(err, fmt.Errorf("%s is %s with no active mutant: %s", spec.ID, spec.State, spec.Message))
			continue
		case "passed", "known":
			var readErr error
			if t.Reached, readErr = os.ReadFile(filepath.Join(directory, spec.ID+".reached")); readErr != nil {
				return nil, readErr
			}
		}
		traces = append(traces, t)
	}
	return traces, err
}
