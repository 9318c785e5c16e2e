package kubernetes

import (
	"context"
	"errors"
	"net"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/utils/clock"

	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/apiserver"
)

func registerCompactionSpecs() {
	Describe("After a compaction", func() {
		It("a watch or list from before it is too old, and one from it is served", ID("kubernetes.compaction.too-old"), Disposable, func(ctx SpecContext) {
			s := startAPIServer(ctx, newClusterConfig(1))
			state := s.createPods(ctx, 2, "")
			old := s.advanceRevision(ctx)
			s.updatePod(ctx, state, "pod-000")
			compacted := s.advanceRevision(ctx)
			Expect(s.compactHistory(ctx, compacted)).To(Succeed())

			Expect(s.listAtRevision(ctx, compacted-1)).Error().To(beResourceExpired, "a list just before the compacted revision")
			Expect(s.listAtRevision(ctx, compacted)).To(Equal(state), "a list at the compacted revision")
			event := receiveEvent(ctx, watchPods(ctx, s.direct, apiserver.NewListOptions(formatResourceVersion(old))), "an error")
			Expect(apierrors.FromObject(event.Object)).To(beResourceExpired, "a watch from revision %d, compacted at %d", old, compacted)

			s.updatePod(ctx, state, "pod-001")
			_, pod := receivePodEvent(ctx, watchPods(ctx, s.direct, apiserver.NewListOptions(formatResourceVersion(compacted))), "the change after the compaction")
			Expect(apiserver.NewPodVersions(*pod)).To(Equal(apiserver.PodVersions{"pod-001": state["pod-001"]}))
		})

		It("a watch cache that missed events lists again", ID("kubernetes.compaction.relist"), Disposable, func(ctx SpecContext) {
			s := startAPIServer(ctx, newClusterConfig(1))
			state, dialer := s.createPods(ctx, 3, ""), &blockableDialer{}
			cache := s.startCacheOn(ctx, s.NewClient(clientv3.Config{DialOptions: []grpc.DialOption{grpc.WithContextDialer(dialer.dialContext)}}))
			s.updatePod(ctx, state, "pod-000")
			expectCached(ctx, cache, state)
			loads := cache.LoadCount()

			By("writing and compacting while the cache is cut off")
			dialer.setBlocked(true)
			s.updatePod(ctx, state, "pod-001")
			s.deletePod(ctx, state, "pod-002")
			Expect(s.compactHistory(ctx, s.advanceRevision(ctx))).To(Succeed())
			dialer.setBlocked(false)

			expectCached(ctx, cache, state)
			Expect(cache.LoadCount()).To(BeNumerically(">", loads), "the cache did not list again, so etcd served it compacted events")
		})

		It("two API servers that raced for it agree on one winner", ID("kubernetes.compaction.two-compactors"), Disposable, func(ctx SpecContext) {
			s := startAPIServer(ctx, newClusterConfig(3))
			compactorClients := []*clientv3.Client{s.newEndpointClient(s.Endpoints[0]), s.newEndpointClient(s.Endpoints[len(s.Endpoints)-1])}
			passiveCompactor := s.startPassiveCompactor()
			state := s.createPods(ctx, 1, "")
			var compacted [2]int64
			for range 5 {
				iteration := Must(apiserver.ReadCompactionVersion(ctx, s.Client))
				s.updatePod(ctx, state, "pod-000")
				requested, rounds := [2]int64{s.advanceRevision(ctx), s.advanceRevision(ctx)}, [2]int64{}
				var group errgroup.Group
				for i, client := range compactorClients {
					group.Go(func() (err error) {
						rounds[i], _, compacted[i], err = etcd3.Compact(ctx, client, iteration, requested[i])
						return err
					})
				}
				Expect(group.Wait()).To(Succeed())
				Expect(rounds).To(HaveEach(iteration+1), "the version of compact_rev_key that each saw")
				Expect(compacted).To(HaveEach(compacted[0]), "the revision that each takes to be compacted")
				Expect(compacted[0]).To(BeElementOf(requested), "the compacted revision")
				Expect(s.listAtRevision(ctx, compacted[0]-1)).Error().To(beResourceExpired, "a list just before the compacted revision %d", compacted[0])
				Expect(s.listAtRevision(ctx, compacted[0])).To(Equal(state), "a list at the compacted revision")
			}
			Eventually(ctx, passiveCompactor.CompactRevision).Should(Equal(compacted[0]), "the compacted revision that a third API server learns by watching")
		})
	})
}

var beResourceExpired = MatchError(apierrors.IsResourceExpired, "410 Expired")

func (s *apiServer) listAtRevision(ctx context.Context, revision int64) (apiserver.PodVersions, error) {
	options := apiserver.NewListOptions(formatResourceVersion(revision))
	options.ResourceVersionMatch = metav1.ResourceVersionMatchExact
	list, err := s.direct.ListPods(ctx, options)
	if err != nil {
		return nil, err
	}
	return apiserver.NewPodVersions(list.Items...), nil
}

// startPassiveCompactor starts a compactor that watches compact_rev_key and never compacts.
func (s *apiServer) startPassiveCompactor() etcd3.Compactor {
	compactor := etcd3.NewCompactor(s.Client, 0, clock.RealClock{}, nil)
	DeferCleanup(compactor.Stop)
	return compactor
}

// blockableDialer opens the connections of one client, and can close them and block new ones.
type blockableDialer struct {
	mu          sync.Mutex
	blocked     bool
	connections []net.Conn
}

func (c *blockableDialer) dialContext(ctx context.Context, address string) (net.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.blocked {
		return nil, errors.New("the spec has cut this client off")
	}
	connection, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err == nil {
		c.connections = append(c.connections, connection)
	}
	return connection, err
}

func (c *blockableDialer) setBlocked(blocked bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, connection := range c.connections {
		connection.Close()
	}
	c.blocked, c.connections = blocked, nil
}
