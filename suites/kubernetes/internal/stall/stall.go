// Package stall measures how long the operating system kept this process or its descendants from running.
package stall

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/etcdconform/etcdconform/internal/sleep"
)

const sampleInterval = 100 * time.Millisecond

// Measure calls operation, and returns the time during it in which this process's timers were late, or a descendant
// was stopped or waited for a processor. Descendants are measured only on Linux. Time that a process spends blocked
// or computing does not count, so a deadlock or a busy loop in etcd is not attributed to the machine.
func Measure(operation func()) time.Duration {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	result, start := make(chan time.Duration, 1), time.Now()
	go func() {
		var total time.Duration
		waitByThread := map[string]time.Duration{}
		for previous := start; ; {
			ended := sleep.For(ctx, sampleInterval) != nil
			delay := time.Since(previous) - sampleInterval
			previous = time.Now()
			if ended {
				result <- total + max(0, delay)
				return
			}
			total += max(delay, sampleDescendants("/proc/self", waitByThread))
		}
	}()
	operation()
	cancel()
	return <-result
}

// sampleDescendants returns the longest delay of any thread of a descendant since the previous sample. waitByThread
// holds each thread's total wait for a processor. A file that cannot be read counts as no delay.
func sampleDescendants(processDirectory string, waitByThread map[string]time.Duration) (delay time.Duration) {
	for _, thread := range listThreads(processDirectory) {
		for pid := range strings.FieldsSeq(readText(thread + "/children")) {
			child := "/proc/" + pid
			if strings.Contains(readText(child+"/status"), "\nState:\tT") {
				delay = max(delay, sampleInterval)
			}
			for _, childThread := range listThreads(child) {
				var runTime, waitTime time.Duration
				if _, err := fmt.Sscan(readText(childThread+"/schedstat"), &runTime, &waitTime); err != nil {
					continue
				}
				if previous, sampled := waitByThread[childThread]; sampled {
					delay = max(delay, waitTime-previous)
				}
				waitByThread[childThread] = waitTime
			}
			delay = max(delay, sampleDescendants(child, waitByThread))
		}
	}
	return delay
}

func listThreads(processDirectory string) []string {
	threads, _ := filepath.Glob(processDirectory + "/task/*")
	return threads
}

func readText(path string) string {
	content, _ := os.ReadFile(path)
	return string(content)
}
