// Package console prints the progress and the result of a run, for a terminal or a CI log.
package console

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fatih/color"
	"golang.org/x/term"

	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/schedule"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

const eraseLine = "\r\x1b[K"

// Progress reports specs as they finish: one plain line each in a log, and on a terminal a status line that is
// redrawn below those that did not pass.
type Progress struct {
	out     io.Writer
	total   int
	started time.Time
	// getWidth is nil unless out is a terminal.
	getWidth func() int

	mu      sync.Mutex
	counts  report.Counts
	running []runningSpec
	timer   *time.Timer
	// estimate is nil unless SetPlan was called.
	estimate *estimate
}

// NewProgress begins to show total runs of specs. Close ends it.
func NewProgress(out io.Writer, total int) *Progress {
	p := &Progress{out: out, total: total, started: time.Now()}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && os.Getenv("TERM") != "dumb" && os.Getenv("CI") == "" {
		p.getWidth = func() int {
			if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
				return width
			}
			return 80
		}
		p.redrawPeriodically()
	}
	return p
}

// SetPlan makes the status line show the remaining time of a run of specs. Under plan.Duration, it replaces the total.
func (p *Progress) SetPlan(specs []catalog.Spec, plan schedule.Plan) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.estimate = newEstimate(specs, plan)
}

// formatPosition returns how many runs have finished, and out of how many if that is known.
func (p *Progress) formatPosition() string {
	if p.estimate != nil && p.estimate.plan.Duration > 0 {
		return fmt.Sprint(p.counts.Total())
	}
	return fmt.Sprintf("%*d/%d", len(fmt.Sprint(p.total)), p.counts.Total(), p.total)
}

func (p *Progress) redrawPeriodically() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.getWidth != nil {
		p.drawStatusLine()
		p.timer = time.AfterFunc(time.Second, p.redrawPeriodically)
	}
}

// Started notes that a spec is running.
func (p *Progress) Started(id string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.running = append(p.running, runningSpec{id, time.Since(p.started)})
	p.drawStatusLine()
}

// Finished shows the outcome of a spec that Started.
func (p *Progress) Finished(spec report.Spec) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.running, func(r runningSpec) bool { return r.id == spec.ID })
	p.running = slices.Delete(p.running, i, i+1)
	if !spec.NotRun {
		p.counts.Add(spec.State)
	}
	if p.estimate != nil {
		p.estimate.unfinishedCounts[spec.ID]--
	}

	line := fmt.Sprintf("%s %s (%.1fs)", formatState(spec.State), spec.ID, spec.Seconds)
	if spec.State == outcome.Skipped {
		line += ": " + text.Truncate(text.JoinLines(text.SanitizeForConsole(spec.Message)), 200)
	}
	switch {
	case spec.NotRun: // The result gives their number.
	case p.getWidth == nil:
		fmt.Fprintf(p.out, "[%s] %s\n", p.formatPosition(), line)
	case spec.State != outcome.Passed && spec.State != outcome.Skipped:
		fmt.Fprintln(p.out, eraseLine+line)
	}
	p.drawStatusLine()
}

func (p *Progress) drawStatusLine() {
	if p.getWidth == nil {
		return
	}
	const barWidth = 16
	elapsed := time.Since(p.started)
	filled, times := barWidth*p.counts.Total()/max(1, p.total), elapsed.Round(time.Second).String()
	if p.estimate != nil {
		remaining := p.estimate.computeRemainingTime(elapsed, p.running)
		times += fmt.Sprintf(", about %s left", remaining.Round(time.Second))
		if p.estimate.plan.Duration > 0 {
			filled = int(barWidth * elapsed / (elapsed + remaining))
		}
	}
	status := fmt.Sprintf("[%-*s] %s  %s  %s", barWidth, strings.Repeat("=", filled), p.formatPosition(), times, p.counts)
	if len(p.running) > 0 {
		status += fmt.Sprintf("  %d running: %s", len(p.running), p.running[0].id)
	}
	// A line that wraps could not be erased.
	fmt.Fprint(p.out, eraseLine+status[:min(len(status), p.getWidth()-1)])
}

// Close removes the status line.
func (p *Progress) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.getWidth != nil {
		p.getWidth = nil
		p.timer.Stop()
		fmt.Fprint(p.out, eraseLine)
	}
}

// colorize colours s, unless standard output is no terminal or NO_COLOR is set.
func colorize(state outcome.State, s string) string {
	colors := map[outcome.State]color.Attribute{
		outcome.Passed: color.FgGreen, outcome.Failed: color.FgRed, outcome.Error: color.FgMagenta, outcome.Known: color.FgYellow, outcome.Skipped: color.Faint,
	}
	return color.New(colors[state], color.Bold).Sprint(s)
}

func formatState(state outcome.State) string { return colorize(state, fmt.Sprintf("%-7s", state)) }
