package kubernetes

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/klog/v2"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/apiserver"
)

// defaultTimeout bounds the wait for an event or a watch cache.
var defaultTimeout = framework.Config{}.Patience()

// newClusterConfig disables periodic progress notifications, which would mask unanswered progress requests.
func newClusterConfig(count int) framework.Config { return newProgressNotifyConfig("10m", count) }

func newProgressNotifyConfig(interval string, members int) framework.Config {
	return framework.Config{Members: members, Settings: settings.Values{"watch-progress-notify-interval": interval}}
}

// apiServer is the storage side of an API server.
type apiServer struct {
	*env.Store
	// direct accesses etcd without a watch cache.
	direct    apiserver.PodStore
	endpoints []apiserver.EndpointSupport
}

func startAPIServer(ctx context.Context, config framework.Config) *apiServer {
	GinkgoHelper()
	return startAPIServerOn(ctx, openStore(ctx, config))
}

// captureLogs must precede any connection: gRPC logs through klog, whose SetLogger is not synchronized.
var captureLogs = sync.OnceFunc(func() { klog.SetLogger(GinkgoLogr) })

func openStore(ctx context.Context, config framework.Config) *env.Store {
	GinkgoHelper()
	captureLogs()
	return env.Connect(ctx, config)
}

func startAPIServerOn(ctx context.Context, store *env.Store) *apiServer {
	GinkgoHelper()
	s := &apiServer{Store: store, endpoints: Must(apiserver.ResetFeatureChecker(ctx, store.Client))}
	s.direct = Must(apiserver.OpenStore(s.Client, s.Prefix, apiserver.Options{}))
	return s
}

// startCache starts a watch cache on a client of its own.
func (s *apiServer) startCache(ctx context.Context) *apiserver.Cache {
	GinkgoHelper()
	return s.startCacheOn(ctx, s.NewClient(clientv3.Config{}))
}

func (s *apiServer) startCacheOn(ctx context.Context, client *clientv3.Client) *apiserver.Cache {
	GinkgoHelper()
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	cache, stop, err := apiserver.NewCache(ctx, Must(apiserver.OpenStore(client, s.Prefix, apiserver.Options{})))
	Expect(err).To(Succeed())
	DeferCleanup(stop)
	return cache
}

// describeUntrustedEndpoint says why the API server would not rely on progress requests. It is empty if it would.
func (s *apiServer) describeUntrustedEndpoint() string {
	i := slices.IndexFunc(s.endpoints, func(endpoint apiserver.EndpointSupport) bool { return !endpoint.Trusted })
	if i < 0 {
		return ""
	}
	return fmt.Sprintf("Kubernetes would not trust %s with progress requests, and would serve every consistent list from etcd", s.endpoints[i])
}

// skipUnlessTrusted skips the spec if the API server would not rely on progress requests. It fails the spec instead
// if Kubernetes trusts every release of the subject's minor.
func (s *apiServer) skipUnlessTrusted() {
	GinkgoHelper()
	switch reason := s.describeUntrustedEndpoint(); {
	case reason == "":
	case s.Cluster == nil:
		env.Skip(env.SkipTarget, reason)
	case env.BinaryUnderTest().Version.Has(fixtures.TrustedProgress):
		Fail(reason)
	default:
		env.Skip(env.SkipVersion, reason)
	}
}

func (s *apiServer) createPod(ctx context.Context, name string) *example.Pod {
	GinkgoHelper()
	return Must(s.direct.CreatePodWithRetry(ctx, name, nil))
}

// createPods creates count Pods, each with text as an annotation.
func (s *apiServer) createPods(ctx context.Context, count int, text string) apiserver.PodVersions {
	GinkgoHelper()
	pods := make([]example.Pod, count)
	var group errgroup.Group
	group.SetLimit(16)
	for i := range pods {
		group.Go(func() error {
			pod, err := s.direct.CreatePodWithRetry(ctx, fmt.Sprintf("pod-%03d", i), map[string]string{"text": text})
			if err == nil {
				pods[i] = *pod
			}
			return err
		})
	}
	Expect(group.Wait()).To(Succeed())
	return apiserver.NewPodVersions(pods...)
}

// updatePod updates a Pod, and its entry in state.
func (s *apiServer) updatePod(ctx context.Context, state apiserver.PodVersions, name string) {
	GinkgoHelper()
	state[name] = Must(apiserver.RetryCall(ctx, func(bool) (*example.Pod, error) {
		return s.direct.UpdateAnnotations(ctx, name, func(annotations map[string]string) error {
			annotations["changes"] += "+"
			return nil
		})
	})).ResourceVersion
}

// deletePod deletes a Pod, and its entry in state.
func (s *apiServer) deletePod(ctx context.Context, state apiserver.PodVersions, name string) {
	GinkgoHelper()
	Must(apiserver.RetryCall(ctx, func(isRetry bool) (struct{}, error) {
		err := s.direct.DeletePod(ctx, name)
		if isRetry && storage.IsNotFound(err) {
			err = nil
		}
		return struct{}{}, err
	}))
	delete(state, name)
}

func (s *apiServer) advanceRevision(ctx context.Context) int64 {
	GinkgoHelper()
	return Must(apiserver.AdvanceRevision(ctx, s.Client, s.Prefix))
}

// compactHistory returns once every member has compacted, since a watch does not wait for its member to catch up.
func (s *apiServer) compactHistory(ctx context.Context, revision int64) error {
	if err := apiserver.CompactHistory(ctx, s.Client, revision); err != nil {
		return err
	}
	for _, endpoint := range s.Endpoints {
		if _, err := s.newEndpointClient(endpoint).Get(ctx, s.Prefix); err != nil {
			return err
		}
	}
	return nil
}

func (s *apiServer) newEndpointClient(endpoint string) *clientv3.Client {
	return s.NewClient(clientv3.Config{Endpoints: []string{endpoint}})
}

func watchPods(ctx context.Context, api apiserver.PodStore, options storage.ListOptions) watch.Interface {
	GinkgoHelper()
	watcher := Must(api.Watch(ctx, apiserver.ResourcePrefix, options))
	DeferCleanup(watcher.Stop)
	return watcher
}

func receiveEvent(ctx context.Context, watcher watch.Interface, description string) (event watch.Event) {
	GinkgoHelper()
	ctx, cancel := context.WithTimeout(ctx, defaultTimeout)
	defer cancel()
	select {
	case event = <-watcher.ResultChan():
	case <-ctx.Done():
		Fail(fmt.Sprintf("the watch did not deliver %s: %v", description, context.Cause(ctx)))
	}
	return event
}

func receivePodEvent(ctx context.Context, watcher watch.Interface, description string) (watch.EventType, *example.Pod) {
	GinkgoHelper()
	event := receiveEvent(ctx, watcher, description)
	return event.Type, Must(apiserver.UnwrapPod(event.Object))
}

// expectCached waits until the cache itself holds this state.
func expectCached(ctx context.Context, cache *apiserver.Cache, state apiserver.PodVersions) {
	GinkgoHelper()
	Eventually(ctx, cache.ListVersions).WithArguments(apiserver.AnyResourceVersion).Should(Equal(state), "the watch cache does not hold what etcd holds")
}

func formatResourceVersion(revision int64) string { return strconv.FormatInt(revision, 10) }
