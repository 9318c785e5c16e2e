// Package apiserver assembles the storage layer of k8s.io/apiserver as an API server does, for one resource.
package apiserver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	examplev1 "k8s.io/apiserver/pkg/apis/example/v1"
	"k8s.io/apiserver/pkg/storage"
	upstream "k8s.io/apiserver/pkg/storage/testing"
)

// ResourcePrefix is the prefix of every object's key, relative to a store's prefix.
const ResourcePrefix = "/pods/"

// Resource identifies the stored resource.
var Resource = schema.GroupResource{Resource: "pods"}

// Codec encodes the example Pod of k8s.io/apiserver as JSON.
var Codec = sync.OnceValue(func() runtime.Codec {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, metav1.SchemeGroupVersion)
	utilruntime.Must(errors.Join(example.AddToScheme(scheme), examplev1.AddToScheme(scheme)))
	return serializer.NewCodecFactory(scheme).LegacyCodec(examplev1.SchemeGroupVersion)
})

// NewPod returns an empty Pod.
func NewPod() runtime.Object { return &example.Pod{} }

// NewPodList returns an empty list of Pods.
func NewPodList() runtime.Object { return &example.PodList{} }

const namespace = "default"

// ParseKey returns the name and the namespace of the Pod at a key below a store's prefix.
var ParseKey = upstream.PodReverseKeyFunc(ResourcePrefix, true)

// FormatKey returns the key of the Pod with this name, relative to a store's prefix.
func FormatKey(name string) string { return ResourcePrefix + namespace + "/" + name }

// PodStore adds operations by Pod name to a store or a watch cache.
type PodStore struct{ storage.Interface }

// CreatePod creates a Pod. If ttl is not 0, the Pod expires after that many seconds.
func (a PodStore) CreatePod(ctx context.Context, name string, annotations map[string]string, ttl uint64) (*example.Pod, error) {
	pod, stored := &example.Pod{Namespace: namespace, Name: name, Annotations: annotations}, &example.Pod{}
	return stored, a.Create(ctx, FormatKey(name), pod, stored, ttl)
}

// UpdateAnnotations changes a Pod's annotations, and retries on a conflict. It removes the Pod's TTL.
func (a PodStore) UpdateAnnotations(ctx context.Context, name string, change func(annotations map[string]string) error) (*example.Pod, error) {
	stored := &example.Pod{}
	return stored, a.GuaranteedUpdate(ctx, FormatKey(name), stored, false, nil, storage.SimpleUpdate(func(old runtime.Object) (runtime.Object, error) {
		pod := old.(*example.Pod).DeepCopy()
		if pod.Annotations == nil {
			pod.Annotations = map[string]string{}
		}
		return pod, change(pod.Annotations)
	}), nil)
}

// DeletePod deletes a Pod.
func (a PodStore) DeletePod(ctx context.Context, name string) error {
	return a.Delete(ctx, FormatKey(name), &example.Pod{}, nil, storage.ValidateAllObjectFunc, nil, storage.DeleteOptions{})
}

// The special resource versions: a consistent read, and a read that the cache may serve at any revision.
const (
	LatestResourceVersion = ""
	AnyResourceVersion    = "0"
)

// NewListOptions selects all Pods, no older than a resource version.
func NewListOptions(resourceVersion string) storage.ListOptions {
	return storage.ListOptions{ResourceVersion: resourceVersion, Predicate: storage.Everything, Recursive: true}
}

// ListPods lists Pods.
func (a PodStore) ListPods(ctx context.Context, options storage.ListOptions) (*example.PodList, error) {
	list := &example.PodList{}
	return list, a.GetList(ctx, ResourcePrefix, options, list)
}

// ListVersions lists all Pods, no older than a resource version.
func (a PodStore) ListVersions(ctx context.Context, resourceVersion string) (PodVersions, error) {
	list, err := a.ListPods(ctx, NewListOptions(resourceVersion))
	return NewPodVersions(list.Items...), err
}

// PodVersions is the resource version of each Pod, by name.
type PodVersions map[string]string

// NewPodVersions returns the resource versions of pods.
func NewPodVersions(pods ...example.Pod) PodVersions {
	state := PodVersions{}
	for _, pod := range pods {
		state[pod.Name] = pod.ResourceVersion
	}
	return state
}

// GomegaString shows each Pod as name@revision.
func (s PodVersions) GomegaString() string {
	var pods []string
	for _, name := range slices.Sorted(maps.Keys(s)) {
		pods = append(pods, name+"@"+s[name])
	}
	return fmt.Sprintf("%d objects: %s", len(pods), strings.Join(pods, " "))
}

// UnwrapPod returns the Pod of a watch event. It returns an error for an error event or a closed watch.
func UnwrapPod(object runtime.Object) (*example.Pod, error) {
	switch object := object.(type) {
	case *example.Pod:
		return object, nil
	case runtime.CacheableObject:
		return UnwrapPod(object.GetObject())
	case *metav1.Status:
		return nil, fmt.Errorf("the watch ended with %d %s: %s", object.Code, object.Reason, object.Message)
	default:
		return nil, errors.New("the watch was closed")
	}
}

// GetRevision returns the etcd revision of an object or a list, or 0 if it has none.
func GetRevision(object interface{ GetResourceVersion() string }) int64 {
	revision, _ := storage.APIObjectVersioner{}.ParseResourceVersion(object.GetResourceVersion())
	return int64(revision)
}
