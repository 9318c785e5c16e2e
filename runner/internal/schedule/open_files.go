package schedule

import "fmt"

const (
	// minOpenFiles leaves a member some hundred connections, after the 150 descriptors that etcd reserves.
	minOpenFiles       = 512
	unlimitedOpenFiles = 1 << 30
	// openFilesPerJob and reservedOpenFiles are what the scheduling process needs for each child, and for itself.
	openFilesPerJob   = 8
	reservedOpenFiles = 64
)

// LimitJobsByOpenFiles lowers jobs to what the limit on open files allows. It returns an error if that limit is too
// low for a correct etcd to pass.
func LimitJobsByOpenFiles(jobs int) (int, error) {
	limit := getOpenFileLimit()
	if limit < minOpenFiles {
		return 0, fmt.Errorf("the limit on open files is %d, and etcd's specs need %d: raise it with ulimit -n", limit, minOpenFiles)
	}
	return min(jobs, int(limit-reservedOpenFiles)/openFilesPerJob), nil
}
