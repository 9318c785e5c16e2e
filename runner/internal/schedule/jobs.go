package schedule

import (
	"runtime"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

const (
	jobsPerCore = 16
	// memoryPerJob is about twice what a spec and its members use on average.
	memoryPerJob = 160 << 20
)

// DefaultJobs is how many tasks to run at once with the cores and memory that this process may use.
// GOMAXPROCS already follows a cgroup's CPU limit and the affinity mask.
func DefaultJobs() int {
	memory, _ := memlimit.FromSystem() // 0 where it is unknown.
	if limit, err := memlimit.FromCgroup(); err == nil {
		memory = min(memory, limit)
	}
	return computeJobs(runtime.GOMAXPROCS(0), memory)
}

func computeJobs(cores int, memory uint64) int {
	if memory == 0 {
		return jobsPerCore * cores
	}
	return max(1, min(jobsPerCore*cores, int(memory/memoryPerJob)))
}
