// Package busy runs a workload on an API server's store and watch cache, and checks that no update or event is lost.
package busy

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/poll"
	"github.com/etcdconform/etcdconform/internal/sleep"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/apiserver"
)

const (
	counterPodName = "ledger"
	// writeInterval keeps the load light.
	writeInterval = 80 * time.Millisecond
	// attemptTimeout lets a writer retry on another member if one does not respond.
	attemptTimeout = 1500 * time.Millisecond
)

// Workload is two writers that contend for one object, one that creates and deletes others, and a watcher.
type Workload struct {
	cluster *framework.Cluster
	direct  apiserver.PodStore
	watcher watcherState
	// cancel records the first violation as the cause of ctx, which also ends with StartWorkload's context.
	ctx           context.Context
	cancel        context.CancelCauseFunc
	draining      atomic.Bool
	activeWriters atomic.Int32

	mu           sync.Mutex
	acknowledged map[string]int
	lastError    error
}

// StartWorkload starts the workload, which runs until StopAndVerify or the end of ctx.
func StartWorkload(ctx context.Context, cluster *framework.Cluster, direct, cache apiserver.PodStore) (*Workload, error) {
	if _, err := direct.CreatePodWithRetry(ctx, counterPodName, nil); err != nil {
		return nil, err
	}
	w := &Workload{cluster: cluster, direct: direct, acknowledged: map[string]int{}}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	for writer, api := range map[string]apiserver.PodStore{"cached-writer": cache, "direct-writer": direct} {
		w.acknowledged[writer] = 0
		defer w.startWriter(func(ctx context.Context, sequence int) error { return w.incrementCounter(ctx, api, writer, sequence) })
	}
	w.startWriter(w.createOrDeletePod)
	go func() {
		for sleep.For(w.ctx, writeInterval) == nil {
			if err := w.watcher.listAndWatch(w.ctx, cache); err != nil {
				w.cancel(err)
			}
		}
	}()
	return w, nil
}

// startWriter makes the writes with sequence numbers 1, 2 and so on in the background, each until it is acknowledged.
func (w *Workload) startWriter(write func(ctx context.Context, sequence int) error) {
	w.activeWriters.Add(1)
	go func() {
		defer w.activeWriters.Add(-1)
		var latency time.Duration
		// A writer that conflicts waits for the cache before it retries. The pause grows with the latency, so that on a
		// slow machine the other writer does not win every conflict.
		for sequence := 1; sleep.For(w.ctx, writeInterval+2*latency) == nil; sequence++ {
			err := poll.Until(w.ctx, poll.Options{Interval: writeInterval}, func(ctx context.Context) error {
				// The timeout grows only with the latency of acknowledged writes. During a partition many attempts reach
				// the isolated member, so poll's growing timeout would leave time for too few.
				ctx, cancel := context.WithTimeout(ctx, attemptTimeout+2*latency)
				defer cancel()
				start := time.Now()
				err := write(ctx, sequence)
				if err == nil || errors.Is(err, errLostUpdate) {
					latency = min(time.Since(start), attemptTimeout)
					return poll.NewPermanentError(err)
				}
				w.mu.Lock()
				defer w.mu.Unlock()
				w.lastError = err
				return err
			})
			if err != nil {
				w.cancel(err)
			} else if w.draining.Load() {
				return
			}
		}
	}()
}

func (w *Workload) incrementCounter(ctx context.Context, api apiserver.PodStore, writer string, sequence int) error {
	_, err := api.UpdateAnnotations(ctx, counterPodName, func(annotations map[string]string) error {
		return updateCounters(annotations).applyUpdate(writer, sequence)
	})
	if err == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.acknowledged[writer] = sequence
	}
	return err
}

// createOrDeletePod creates a Pod, or deletes the previous one if sequence is a multiple of 3.
func (w *Workload) createOrDeletePod(ctx context.Context, sequence int) (err error) {
	if sequence%3 == 0 {
		err = w.direct.DeletePod(ctx, fmt.Sprint("pod-", sequence-1))
	} else {
		_, err = w.direct.CreatePod(ctx, fmt.Sprint("pod-", sequence), nil, 0)
	}
	if storage.IsExist(err) || storage.IsNotFound(err) {
		return nil // An earlier attempt was applied.
	}
	return err
}

func (w *Workload) getAcknowledged() (acknowledged map[string]int, lastError error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.acknowledged), w.lastError
}

func (w *Workload) waitUntil(ctx context.Context, description string, check func(context.Context) error) error {
	return w.cluster.Await(ctx, description, func(ctx context.Context) error {
		if w.ctx.Err() != nil {
			return framework.NewPermanentError(context.Cause(w.ctx))
		}
		return check(ctx)
	})
}

// WaitForUpdates waits until each writer has made a new update, and the watcher has seen as many.
func (w *Workload) WaitForUpdates(ctx context.Context) error {
	before, _ := w.getAcknowledged()
	return w.waitUntil(ctx, "updates to reach the watcher", func(context.Context) error {
		current, lastError := w.getAcknowledged()
		expectedTotal := 0
		for writer, updateCount := range before {
			// The first update may have been in flight before this call.
			if expectedTotal += updateCount + 2; current[writer] < updateCount+2 {
				return fmt.Errorf("%s is stuck at update %d; the last error was: %w", writer, current[writer], lastError)
			}
		}
		if _, seen := w.watcher.getSnapshot(); seen < expectedTotal {
			return fmt.Errorf("the watcher has seen %d updates of at least %d", seen, expectedTotal)
		}
		return nil
	})
}

// StopAndVerify stops the workload. It checks that each acknowledged update is stored once, and that the watcher's
// state converges to a new list from etcd.
func (w *Workload) StopAndVerify(ctx context.Context) error {
	defer w.cancel(nil)
	if err := w.WaitForUpdates(ctx); err != nil {
		return err
	}
	w.draining.Store(true)
	return w.waitUntil(ctx, "the watcher's view to equal a fresh list", func(ctx context.Context) error {
		activeWriters := w.activeWriters.Load()
		acknowledged, lastError := w.getAcknowledged()
		if activeWriters > 0 {
			return fmt.Errorf("a write is not acknowledged yet; the last error was: %w", lastError)
		}
		var stored example.Pod
		if err := w.direct.Get(ctx, apiserver.FormatKey(counterPodName), storage.GetOptions{}, &stored); err != nil {
			return err
		}
		if err := updateCounters(stored.Annotations).verifyCounts(acknowledged); err != nil {
			return framework.NewPermanentError(err)
		}
		listed, err := w.direct.ListVersions(ctx, apiserver.LatestResourceVersion)
		if seen, _ := w.watcher.getSnapshot(); err == nil && !maps.Equal(seen, listed) {
			return fmt.Errorf("the watcher has %s; etcd has %s", seen.GomegaString(), listed.GomegaString())
		}
		return err
	})
}
