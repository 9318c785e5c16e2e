package resources

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// sumSamples returns the sum over all series of each of the names that a page of metrics has. It skips the other
// lines, because parsing them would take more CPU time than most workloads do.
func sumSamples(page string, names []string) (map[string]float64, error) {
	sums := map[string]float64{}
	for line := range strings.Lines(page) {
		end := strings.IndexAny(line, "{ ")
		if end < 0 || !slices.Contains(names, line[:end]) {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' ')+1:]), 64)
		if err != nil {
			return nil, fmt.Errorf("the metric %s: %w", line[:end], err)
		}
		sums[line[:end]] += value
	}
	if len(sums) == 0 {
		return nil, fmt.Errorf("the metrics have none of %q", names)
	}
	return sums, nil
}

var (
	stackHeaderPattern = regexp.MustCompile(`(?m)^(\d+) @`)
	stackFramePattern  = regexp.MustCompile(`(?m)^#\t0x[0-9a-f]+\t+(.+?)\+0x[0-9a-f]+\t`)
)

// parseGoroutineProfile counts the goroutines in the text of /debug/pprof/goroutine?debug=1 by their outermost function.
func parseGoroutineProfile(profile string) (map[string]int, error) {
	counts := map[string]int{}
	for stack := range strings.SplitSeq(profile, "\n\n") {
		header, frames := stackHeaderPattern.FindStringSubmatch(stack), stackFramePattern.FindAllStringSubmatch(stack, -1)
		if header == nil || frames == nil {
			continue
		}
		count, err := strconv.Atoi(header[1])
		if err != nil {
			return nil, err
		}
		counts[frames[len(frames)-1][1]] += count
	}
	if len(counts) == 0 {
		return nil, fmt.Errorf("the goroutine profile has no stack: %.100q", profile)
	}
	return counts, nil
}

var heapStatisticsPattern = regexp.MustCompile(`(?s)\n# HeapAlloc = (\d+)\n.*\n# HeapObjects = (\d+)\n`)

// parseHeapProfile reads the statistics at the end of the text of /debug/pprof/heap?debug=1.
func parseHeapProfile(profile string) (heap, error) {
	_, statistics, _ := strings.Cut(profile, "# runtime.MemStats")
	match := heapStatisticsPattern.FindStringSubmatch(statistics)
	if match == nil {
		return heap{}, fmt.Errorf("the heap profile has no statistics: %.100q", profile)
	}
	bytes, bytesErr := strconv.ParseInt(match[1], 10, 64)
	objects, objectsErr := strconv.ParseInt(match[2], 10, 64)
	return heap{objects, bytes}, errors.Join(bytesErr, objectsErr)
}
