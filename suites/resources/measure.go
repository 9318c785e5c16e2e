package resources

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
)

const goroutineProfilePath = "/debug/pprof/goroutine?debug=1"

func fetchPage(ctx context.Context, m *framework.Member, path string) (string, error) {
	response, err := m.Get(ctx, path)
	if err == nil && response.Status != http.StatusOK {
		err = fmt.Errorf("%s of %s gave status %d", path, m, response.Status)
	}
	return response.Body, err
}

// saveGoroutineProfile adds the goroutine profile of m to the spec's evidence. It returns the profile, or "" if m does
// not serve it.
func saveGoroutineProfile(ctx context.Context, m *framework.Member) string {
	profile, err := fetchPage(ctx, m, goroutineProfilePath)
	if err != nil {
		return ""
	}
	directory, err := env.CreateArtifactDirectory()
	if err == nil {
		err = os.WriteFile(filepath.Join(directory, m.Name+"-goroutines.txt"), []byte(profile), 0o644)
	}
	if err != nil {
		env.AddNote("the goroutine profile was not saved: " + err.Error())
	}
	return profile
}

// readSamples returns the result of sumSamples for the metrics of m.
func readSamples(ctx context.Context, m *framework.Member, names []string) (map[string]float64, error) {
	page, err := fetchPage(ctx, m, "/metrics")
	if err != nil {
		return nil, err
	}
	return sumSamples(page, names)
}

// readHeap collects garbage twice, because a sync.Pool keeps its contents for one collection.
func readHeap(ctx context.Context, m *framework.Member) (heap, error) {
	const path = "/debug/pprof/heap?gc=1&debug=1"
	_, firstErr := fetchPage(ctx, m, path)
	profile, err := fetchPage(ctx, m, path)
	if err = errors.Join(firstErr, err); err != nil {
		return heap{}, err
	}
	return parseHeapProfile(profile)
}

// rotatedFilePattern matches WAL segments, the preallocated next one, and raft snapshots. etcd purges them on a timer.
var rotatedFilePattern = regexp.MustCompile(`\.(wal|snap)$|^[01]\.tmp$`)

func readUsage(ctx context.Context, m *framework.Member) (usage, error) {
	var u usage
	profile, err := fetchPage(ctx, m, goroutineProfilePath)
	if err != nil {
		return u, err
	}
	if u.goroutines, err = parseGoroutineProfile(profile); err != nil {
		return u, err
	}
	if u.gauges, err = readSamples(ctx, m, slices.Concat([]string{descriptorGauge}, objectGauges, workGauges)); err != nil {
		return u, err
	}
	err = filepath.WalkDir(m.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && !rotatedFilePattern.MatchString(entry.Name()) {
			u.files = append(u.files, path[len(m.DataDir)+1:])
		}
		return err
	})
	return u, err
}
