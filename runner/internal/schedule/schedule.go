// Package schedule runs tasks that mostly wait, far more of them at once than there are cores.
package schedule

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"time"
)

// Cost is what a task is expected to take when it runs alone.
type Cost struct {
	// Seconds is the elapsed time.
	Seconds float64 `json:"seconds"`
	// CPUSeconds is the CPU time.
	CPUSeconds float64 `json:"cpuSeconds"`
}

// estimateLoad returns the share of one core that the task uses, on a machine that needs slowdown times the expected
// CPU time. The task's waits last equally long on any machine.
func (c Cost) estimateLoad(slowdown float64) float64 {
	working, waiting := c.CPUSeconds*slowdown, max(c.Seconds-c.CPUSeconds, 0.001)
	return working / (working + waiting)
}

// EstimateMachineSeconds returns what the task adds to the duration of a run with this limit on jobs. It occupies one
// of the jobs for its elapsed time, and one of the cores for its CPU time.
func (c Cost) EstimateMachineSeconds(jobs int) float64 {
	return max(c.Seconds/float64(jobs), c.CPUSeconds/float64(runtime.GOMAXPROCS(0)))
}

// loadPerCore is above 1 because tasks use the processor in bursts, and wait for the disk in between.
// A much higher value only adds work, since a cluster that waits for the CPU still sends heartbeats.
const loadPerCore = 1.2

// cpuUsage sums the CPU time of finished tasks, to compare this machine with the one that measured the costs.
type cpuUsage struct{ expected, used float64 }

// estimateSlowdown starts at 1, with the weight of one CPU second. Its lower bound allows for CPU time that is not
// counted, such as a container's.
func (u cpuUsage) estimateSlowdown() float64 { return max(0.5, (1+u.used)/(1+u.expected)) }

// Plan describes which tasks run, and in which order.
type Plan struct {
	// Costs has one entry for each task.
	Costs []Cost
	// Jobs is the maximum number of tasks that run at once.
	Jobs int
	// Rounds is how many times each task runs. The default is 1.
	Rounds int
	// Duration, if positive, replaces Rounds: rounds follow each other, and no task starts after it has elapsed.
	Duration time.Duration
	// IsRepeatable says, under Duration, whether a task belongs in the next round. By default every task does.
	IsRepeatable func(task int) bool
	// CheapestFirst starts the cheapest tasks of each round first, which gives the most results early. The default,
	// longest first, minimizes the total time.
	CheapestFirst bool
}

// execution is one run of a task. Rounds are counted from 0.
type execution struct{ task, round int }

// listExecutions returns the executions of roundCount rounds from firstRound, in the order in which to start them.
func (p Plan) listExecutions(firstRound, roundCount int) (executions []execution) {
	for round := range roundCount {
		for task := range p.Costs {
			executions = append(executions, execution{task, firstRound + round})
		}
	}
	getMachineSeconds := func(e execution) float64 { return p.Costs[e.task].EstimateMachineSeconds(p.Jobs) }
	slices.SortStableFunc(executions, func(a, b execution) int {
		if p.CheapestFirst {
			return cmp.Or(cmp.Compare(a.round, b.round), cmp.Compare(getMachineSeconds(a), getMachineSeconds(b)))
		}
		return cmp.Compare(p.Costs[b.task].Seconds, p.Costs[a.task].Seconds)
	})
	return executions
}

// Run calls run once for each task, longest first, with at most jobs at once. See Plan.Run.
func Run(ctx context.Context, jobs int, costs []Cost, run func(task int) (cpuSeconds float64)) {
	Plan{Costs: costs, Jobs: jobs}.Run(ctx, func(task, _ int) float64 { return run(task) })
}

// Run calls run for each task and round, with no more load than the cores can serve. run returns the CPU seconds that
// the task used, or 0 if it ended early. After ctx ends Run still calls it for the waiting tasks, so that each can
// record that it was interrupted.
func (p Plan) Run(ctx context.Context, run func(task, round int) (cpuSeconds float64)) {
	type completion struct {
		execution
		cpuSeconds float64
	}
	roundCount, deadline := max(1, p.Rounds), time.Now().Add(p.Duration)
	waiting := p.listExecutions(0, roundCount)
	finished := make(chan completion)
	running := map[execution]Cost{}
	var machine cpuUsage
	for len(waiting) > 0 || len(running) > 0 {
		slowdown, spare := machine.estimateSlowdown(), loadPerCore*float64(runtime.GOMAXPROCS(0))
		for _, cost := range running {
			spare -= cost.estimateLoad(slowdown)
		}
		// Tasks start in order, because lighter ones would otherwise take all spare load until the end of the run.
		// A task starts once half of its load fits, so that the mean load is close to the limit.
		canStart := len(waiting) > 0 && (len(running) == 0 ||
			len(running) < p.Jobs && (p.Costs[waiting[0].task].estimateLoad(slowdown)/2 <= spare || ctx.Err() != nil))
		if !canStart {
			done := <-finished
			if done.cpuSeconds > 0 {
				machine.expected += running[done.execution].CPUSeconds
				machine.used += done.cpuSeconds
			}
			delete(running, done.execution)
		} else {
			next := waiting[0]
			waiting = waiting[1:]
			running[next] = p.Costs[next.task]
			go func() { finished <- completion{next, run(next.task, next.round)} }()
		}
		switch {
		case p.Duration <= 0:
		case !time.Now().Before(deadline):
			waiting = nil
		case len(waiting) == 0 && ctx.Err() == nil:
			waiting = slices.DeleteFunc(p.listExecutions(roundCount, 1), func(e execution) bool {
				return p.IsRepeatable != nil && !p.IsRepeatable(e.task)
			})
			roundCount++
		}
	}
}
