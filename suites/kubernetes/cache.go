package kubernetes

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"

	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/apiserver"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/stall"
)

func registerCacheSpecs() {
	Describe("The API server's watch cache", func() {
		It("serves consistent lists itself, without falling back to etcd", ID("kubernetes.cache.consistent-list"), ClientSide, func(ctx SpecContext) {
			startAPIServer(ctx, newClusterConfig(3)).expectConsistentLists(ctx)
		})

		It("serves consistent reads of one object itself, without falling back to etcd", ID("kubernetes.cache.consistent-get"), ClientSide, func(ctx SpecContext) {
			s := startAPIServer(ctx, newClusterConfig(3))
			s.skipUnlessTrusted()
			cache, state := s.startCache(ctx), s.createPods(ctx, 1, "")
			for range 3 {
				s.updatePod(ctx, state, "pod-000")
				currentRevision := s.advanceRevision(ctx)
				traced, reachedEtcd := apiserver.WithStoreTrace(ctx)
				var pod example.Pod
				stallDuration := stall.Measure(func() {
					Expect(cache.Get(traced, apiserver.FormatKey("pod-000"), storage.GetOptions{}, &pod)).To(Succeed())
				})
				Expect(apiserver.NewPodVersions(pod)).To(Equal(state), "a consistent read after revision %d", currentRevision)
				expectServedByCache(reachedEtcd(), stallDuration, currentRevision)
			}
		})

		It("streams a list that ends in a bookmark at the newest revision", ID("kubernetes.cache.watch-list"), ClientSide, func(ctx SpecContext) {
			s := startAPIServer(ctx, newClusterConfig(3))
			s.skipUnlessTrusted()
			cache := s.startCache(ctx)
			state := s.createPods(ctx, 10, "")
			currentRevision := s.advanceRevision(ctx)

			streamed, bookmark := streamList(ctx, cache.PodStore)
			Expect(streamed).To(Equal(state), "the initial events")
			Expect(bookmark).To(BeNumerically(">=", currentRevision), "the revision of the closing bookmark")
		})

		It("passes periodic progress on to watchers as bookmarks", ID("kubernetes.cache.bookmarks"), func(ctx SpecContext) {
			s := startAPIServer(ctx, newProgressNotifyConfig("200ms", 1))
			cache := s.startCache(ctx)
			pod := s.createPod(ctx, "quiet")
			currentRevision := s.advanceRevision(ctx)
			Eventually(ctx, func() (int64, error) {
				list, err := cache.ListPods(ctx, apiserver.NewListOptions(apiserver.AnyResourceVersion))
				return apiserver.GetRevision(list), err
			}).Should(BeNumerically(">=", currentRevision), "the cache's revision did not follow a write to another resource")

			options := apiserver.NewListOptions(pod.ResourceVersion)
			options.Predicate.AllowWatchBookmarks = true
			// The cache sends a bookmark each minute, and 2 s before a watch's deadline.
			expiring, cancel := context.WithTimeout(ctx, 3*time.Second)
			defer cancel()
			kind, bookmark := receivePodEvent(ctx, watchPods(expiring, apiserver.NewSynchronizedStore(cache), options), "a bookmark")
			Expect(kind).To(Equal(watch.Bookmark))
			Expect(apiserver.GetRevision(bookmark)).To(BeNumerically(">=", currentRevision), "the bookmark's revision")
		})

		It("drops an object when its TTL has passed, unless an update has removed the TTL", ID("kubernetes.cache.ttl"), ClientSide, func(ctx SpecContext) {
			const ttl = 4
			s := startAPIServer(ctx, newClusterConfig(1))
			cache := s.startCache(ctx)
			state := apiserver.NewPodVersions(*s.createPod(ctx, "lasting"))
			writeWithinTTL(ctx, ttl*time.Second, func() error {
				if _, err := s.direct.CreatePod(ctx, "reprieved", nil, ttl); err != nil {
					return err
				}
				pod, err := s.direct.UpdateAnnotations(ctx, "reprieved", func(annotations map[string]string) error {
					annotations["expires"] = "never"
					return nil
				})
				state["reprieved"] = pod.ResourceVersion
				return err
			})
			// The TTL is one second longer, so that the first lease expires before this one.
			var expiring *example.Pod
			start := writeWithinTTL(ctx, (ttl+1)*time.Second, func() (err error) {
				expiring, err = s.direct.CreatePod(ctx, "expiring", nil, ttl+1)
				return err
			})

			kind, deleted := receivePodEvent(ctx, watchPods(ctx, cache.PodStore, apiserver.NewListOptions(expiring.ResourceVersion)), "the expiry")
			Expect(fmt.Sprint(kind, " ", deleted.Name)).To(Equal("DELETED expiring"))
			Expect(time.Since(start).Seconds()).To(BeNumerically(">=", ttl+1), "the seconds until the object expired")
			Expect(s.direct.ListVersions(ctx, apiserver.LatestResourceVersion)).To(Equal(state), "what etcd holds")
			expectCached(ctx, cache, state)
		})
	})
}

// writeWithinTTL calls writes, and repeats it if it fails after ttl has elapsed. It returns the start time of the
// last attempt.
func writeWithinTTL(ctx context.Context, ttl time.Duration, writes func() error) (start time.Time) {
	GinkgoHelper()
	Eventually(ctx, func() error {
		start = time.Now()
		err := writes()
		if err != nil && time.Since(start) < ttl {
			return StopTrying("a write failed before the TTL of " + ttl.String() + " had passed").Wrap(err)
		}
		return err
	}).Should(Succeed())
	return start
}

// expectConsistentLists lists after each kind of write. Each list follows a write to another resource, so the cache
// can reach the current revision only through a progress notification.
func (s *apiServer) expectConsistentLists(ctx context.Context) {
	GinkgoHelper()
	untrustedReason := s.describeUntrustedEndpoint()
	if untrustedReason != "" {
		env.AddNote(untrustedReason)
	}
	state := s.createPods(ctx, 3, "")
	for i, endpoint := range s.endpoints {
		By("listing from a cache that watches " + endpoint.String())
		cache, name := s.startCacheOn(ctx, s.newEndpointClient(endpoint.Endpoint)), fmt.Sprint("new-", i)
		for _, write := range []func(){
			func() {},
			func() { state[name] = s.createPod(ctx, name).ResourceVersion },
			func() { s.updatePod(ctx, state, name) },
			func() { s.deletePod(ctx, state, name) },
		} {
			write()
			currentRevision := s.advanceRevision(ctx)
			traced, reachedEtcd := apiserver.WithStoreTrace(ctx)
			var list *example.PodList
			stallDuration := stall.Measure(func() { list = Must(cache.ListPods(traced, apiserver.NewListOptions(apiserver.LatestResourceVersion))) })
			Expect(apiserver.NewPodVersions(list.Items...)).To(Equal(state), "a consistent list after revision %d", currentRevision)
			Expect(apiserver.GetRevision(list)).To(BeNumerically(">=", currentRevision), "the revision of a consistent list")
			if untrustedReason == "" {
				expectServedByCache(reachedEtcd(), stallDuration, currentRevision)
			} else {
				Expect(reachedEtcd()).To(BeTrue(), "the cache served a consistent list, though %s", untrustedReason)
			}
		}
	}
}

// progressTimeout is how long the watch cache waits for progress before it falls back to etcd.
const progressTimeout = 3 * time.Second

// expectServedByCache fails if a consistent read reached etcd. The spec is inconclusive instead if the machine kept
// the spec or a member from running for at least half of progressTimeout.
func expectServedByCache(reachedEtcd bool, stallDuration time.Duration, revision int64) {
	GinkgoHelper()
	if reachedEtcd && stallDuration >= progressTimeout/2 {
		env.AbortAsInconclusive(fmt.Sprintf("the machine stalled the spec or a member for %s of the %s in which the cache waits for progress",
			stallDuration.Round(time.Millisecond), progressTimeout))
	}
	Expect(reachedEtcd).To(BeFalse(), "the cache got no progress up to revision %d within its 3 s, and fell back to etcd", revision)
}

// streamList reads the initial events of a watch, and the revision of the bookmark that closes them.
func streamList(ctx context.Context, api apiserver.PodStore) (state apiserver.PodVersions, bookmark int64) {
	GinkgoHelper()
	options := storage.ListOptions{
		Predicate: storage.Everything, Recursive: true,
		SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan,
	}
	options.Predicate.AllowWatchBookmarks = true
	watcher, state := watchPods(ctx, api, options), apiserver.PodVersions{}
	for {
		switch kind, pod := receivePodEvent(ctx, watcher, "the end of its initial events"); {
		case kind != watch.Bookmark:
			Expect(state).NotTo(HaveKey(pod.Name), "an initial event came twice")
			state[pod.Name] = pod.ResourceVersion
		case pod.Annotations[metav1.InitialEventsAnnotationKey] == "true":
			return state, apiserver.GetRevision(pod)
		}
	}
}
