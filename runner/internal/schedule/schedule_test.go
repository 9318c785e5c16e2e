package schedule

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

// simulateRun runs tasks on a fake clock, and gives the order of their starts and the most that ran at once.
func simulateRun(t *testing.T, ctx context.Context, jobs int, costs []Cost) (order []int, peak int) {
	order, concurrency := simulateWithSlowdown(t, ctx, jobs, costs, 1)
	return order, slices.Max(concurrency)
}

// simulateWithSlowdown has tasks report pace times their expected processor time. It gives how many ran at each start.
func simulateWithSlowdown(t *testing.T, ctx context.Context, jobs int, costs []Cost, slowdown float64) (order, concurrency []int) {
	synctest.Test(t, func(*testing.T) {
		var mu sync.Mutex
		running := 0
		Run(ctx, jobs, costs, func(task int) float64 {
			mu.Lock()
			running++
			order, concurrency = append(order, task), append(concurrency, running)
			mu.Unlock()
			time.Sleep(time.Duration(costs[task].Seconds * float64(time.Second)))
			mu.Lock()
			running--
			mu.Unlock()
			return slowdown * costs[task].CPUSeconds
		})
	})
	return order, concurrency
}

func TestLongestGoesFirst(t *testing.T) {
	order, peak := simulateRun(t, t.Context(), 1, []Cost{{Seconds: 1}, {Seconds: 3}, {Seconds: 2}})
	require.Equal(t, []int{1, 2, 0}, order)
	require.Equal(t, 1, peak)
}

func TestIdleTasksFillEveryJobAndBusyOnesDoNot(t *testing.T) {
	jobs := 50 * runtime.GOMAXPROCS(0)
	_, peak := simulateRun(t, t.Context(), jobs, slices.Repeat([]Cost{{Seconds: 10, CPUSeconds: 0.01}}, 2*jobs))
	require.Equal(t, jobs, peak)
	_, peak = simulateRun(t, t.Context(), jobs, slices.Repeat([]Cost{{Seconds: 1, CPUSeconds: 1}}, 2*jobs))
	require.InDelta(t, loadPerCore*float64(runtime.GOMAXPROCS(0)), peak, 0.51)
}

func TestABusyTaskIsNotOvertakenByIdleOnes(t *testing.T) {
	idleCount := 200 * runtime.GOMAXPROCS(0)
	costs := []Cost{{Seconds: 8, CPUSeconds: 8}}
	for index := range idleCount {
		costs = append(costs, Cost{Seconds: 1 + 14*float64(index)/float64(idleCount), CPUSeconds: 0.5})
	}
	order, _ := simulateRun(t, t.Context(), len(costs), costs)
	require.Less(t, slices.Index(order, 0), idleCount*3/4, "the position of the busy task, which is longer than half of the others")
}

func TestASlowMachineGetsFewerTasksAtOnceAndAFastOneMore(t *testing.T) {
	costs := slices.Repeat([]Cost{{Seconds: 10, CPUSeconds: 1}}, 200*runtime.GOMAXPROCS(0))
	measureConcurrency := func(slowdown float64) int {
		_, concurrency := simulateWithSlowdown(t, t.Context(), len(costs), costs, slowdown)
		return slices.Max(concurrency[len(concurrency)/2:])
	}
	require.Less(t, measureConcurrency(3), measureConcurrency(1)/2)
	require.Greater(t, measureConcurrency(0.5), measureConcurrency(1)*3/2)
	require.Equal(t, measureConcurrency(1), measureConcurrency(0), "tasks that did not do their work say nothing of the machine")
}

func TestEveryTaskIsCalledAfterAnInterruption(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	order, _ := simulateRun(t, ctx, 2, make([]Cost, 5))
	require.ElementsMatch(t, []int{0, 1, 2, 3, 4}, order)
}

func TestDefaultJobsFollowCoresAndMemory(t *testing.T) {
	require.Equal(t, 2*jobsPerCore, computeJobs(2, 24<<30))
	require.Equal(t, 2*jobsPerCore, computeJobs(2, 0), "unknown memory sets no limit")
	require.Equal(t, 8, computeJobs(64, 8*memoryPerJob))
	require.Equal(t, 1, computeJobs(64, 1<<20))
}
