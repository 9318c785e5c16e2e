package busy

import (
	"context"
	"fmt"
	"maps"
	"sync"

	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"

	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/apiserver"
)

// watcherState is the state of a controller: a list from the cache, with the later events applied.
type watcherState struct {
	mu       sync.Mutex
	state    apiserver.PodVersions
	revision int64
	total    int
}

// listAndWatch lists and then watches, until the watch ends. It returns an error only for a violated guarantee.
func (v *watcherState) listAndWatch(ctx context.Context, cache apiserver.PodStore) error {
	list, err := cache.ListPods(ctx, apiserver.NewListOptions(apiserver.AnyResourceVersion))
	if err != nil {
		return nil // The cache is not ready while it lists again.
	}
	if err := v.resetToList(list); err != nil {
		return err
	}
	watcher, err := cache.Watch(ctx, apiserver.ResourcePrefix, apiserver.NewListOptions(list.ResourceVersion))
	if err != nil {
		return nil
	}
	defer watcher.Stop()
	for event := range watcher.ResultChan() {
		if event.Type == watch.Error {
			break
		}
		pod, err := apiserver.UnwrapPod(event.Object)
		if err == nil {
			err = v.applyEvent(event.Type, pod)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (v *watcherState) resetToList(list *example.PodList) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if apiserver.GetRevision(list) < v.revision {
		return fmt.Errorf("the watch cache went back from revision %d to %s", v.revision, list.ResourceVersion)
	}
	v.state, v.revision = apiserver.NewPodVersions(list.Items...), apiserver.GetRevision(list)
	for _, pod := range list.Items {
		if pod.Name == counterPodName {
			v.total = updateCounters(pod.Annotations).getCount(totalKey)
		}
	}
	return nil
}

func (v *watcherState) applyEvent(kind watch.EventType, pod *example.Pod) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	revision, total := apiserver.GetRevision(pod), updateCounters(pod.Annotations).getCount(totalKey)
	switch _, known := v.state[pod.Name]; {
	case revision <= v.revision:
		return fmt.Errorf("a watcher got an event at revision %d after one at %d", revision, v.revision)
	case known == (kind == watch.Added):
		return fmt.Errorf("a watcher missed an event: %s was %s at revision %d, which does not follow from what it knew", pod.Name, kind, revision)
	case pod.Name == counterPodName && kind == watch.Modified && total != v.total+1:
		return fmt.Errorf("a watcher missed an event: update %d, at revision %d, came after update %d", total, revision, v.total)
	case pod.Name == counterPodName:
		v.total = total
	}
	v.revision, v.state[pod.Name] = revision, pod.ResourceVersion
	if kind == watch.Deleted {
		delete(v.state, pod.Name)
	}
	return nil
}

func (v *watcherState) getSnapshot() (state apiserver.PodVersions, total int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return maps.Clone(v.state), v.total
}
