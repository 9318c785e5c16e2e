// Package gaterun runs the built program as a user would, and reads its report.
package gaterun

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/internal/process"
	"github.com/etcdconform/etcdconform/internal/scratch"
)

// Report is the part of report.json that the scripts need.
type Report struct {
	// Verdict is pass, fail or incomplete.
	Verdict string
	// Specs holds the result of each selected spec.
	Specs []Spec
	// WallTime is the duration of the whole command.
	WallTime time.Duration `json:"-"`
	// SpecsTime is WallTime without the time before the first spec, in which releases may be built.
	SpecsTime time.Duration `json:"-"`
}

// SumCPUTime returns the CPU time of all specs, with their members.
func (r Report) SumCPUTime() (sum time.Duration) {
	for _, spec := range r.Specs {
		sum += time.Duration(spec.CPUSeconds * float64(time.Second))
	}
	return sum
}

// firstWriteRecorder records when the first write to it happens.
type firstWriteRecorder struct{ time time.Time }

func (r *firstWriteRecorder) Write(p []byte) (int, error) {
	if r.time.IsZero() {
		r.time = time.Now()
	}
	return len(p), nil
}

// Spec is one entry of a Report.
type Spec struct {
	// ID, State and Message are the spec's id, result state and failure text.
	ID, State, Message string
	// Guarantee is the text of the spec.
	Guarantee string `json:",omitempty"`
	// Defects are the listed defects that the result names.
	Defects []defects.Assessment
	// Seconds and CPUSeconds are the spec's wall time and processor time.
	Seconds, CPUSeconds float64
}

// ListSpecs returns the id and the guarantee of each spec that `program list args…` prints.
func ListSpecs(ctx context.Context, program string, args ...string) (specs []Spec, err error) {
	cmd := exec.CommandContext(ctx, program, append([]string{"list", "--json"}, args...)...)
	cmd.Stderr = os.Stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", cmd, err)
	}
	err = json.Unmarshal(output, &specs)
	return specs, err
}

// Run runs `program run args…`. It returns an error only if the run writes no report.
func Run(ctx context.Context, program string, args ...string) (report Report, err error) {
	dir, err := scratch.New()
	if err != nil {
		return report, err
	}
	defer func() { err = errors.Join(err, dir.Remove()) }()
	out := filepath.Join(dir.Path, "out")
	output := &process.Output{Limit: 2 << 10}
	cmd := exec.Command(program, append([]string{"run", "--out", out}, args...)...)
	// The failures that a script provokes must not become annotations of the workflow that runs it.
	cmd.Env = append(os.Environ(), "GITHUB_ACTIONS=", "GITHUB_STEP_SUMMARY=", "GITHUB_OUTPUT=")
	// Standard output begins with the heading of the specs. The progress of builds goes to standard error.
	var heading firstWriteRecorder
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&heading, output), output
	start := time.Now()
	runErr := process.Run(ctx, cmd)
	report.WallTime, report.SpecsTime = time.Since(start), time.Since(heading.time)
	content, err := os.ReadFile(filepath.Join(out, "report.json"))
	if err != nil {
		return report, fmt.Errorf("%s gave no report: %w\n%s", cmd, errors.Join(runErr, err), output)
	}
	return report, json.Unmarshal(content, &report)
}

// RunExpectingPass is like Run, but returns an error unless the verdict is pass.
func RunExpectingPass(ctx context.Context, program string, args ...string) (Report, error) {
	report, err := Run(ctx, program, args...)
	if err != nil || report.Verdict == "pass" {
		return report, err
	}
	err = fmt.Errorf("run %q: the verdict is %s", args, report.Verdict)
	for _, spec := range report.Specs {
		if spec.State == "failed" || spec.State == "error" {
			err = fmt.Errorf("%w\n%s: %s", err, spec.ID, spec.Message)
		}
	}
	return report, err
}
