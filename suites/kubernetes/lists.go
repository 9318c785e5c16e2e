package kubernetes

import (
	"context"
	"fmt"
	"maps"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/apis/example"
	upstream "k8s.io/apiserver/pkg/storage/testing"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/apiserver"
)

func registerListsSpecs() {
	Describe("The API server's lists", func() {
		It("show one revision on all their pages, from etcd and from the cache", ID("kubernetes.list.pagination"), ClientSide, func(ctx SpecContext) {
			const count, pageSize = 20, 6
			s := startAPIServer(ctx, newClusterConfig(3))
			state := s.createPods(ctx, count, "")
			for iteration, api := range []apiserver.PodStore{s.direct, s.startCache(ctx).PodStore} {
				By([]string{"paging through etcd", "paging through the cache"}[iteration])
				before, options := maps.Clone(state), apiserver.NewListOptions(apiserver.LatestResourceVersion)
				options.Predicate.Limit = pageSize
				page := Must(api.ListPods(ctx, options))
				pods, revision := page.Items, page.ResourceVersion

				s.updatePod(ctx, state, fmt.Sprint("pod-01", iteration))
				s.deletePod(ctx, state, fmt.Sprint("pod-01", iteration+5))
				state[fmt.Sprint("pod-9", iteration)] = s.createPod(ctx, fmt.Sprint("pod-9", iteration)).ResourceVersion
				for page.Continue != "" {
					Expect(page.Items).To(HaveLen(pageSize), "a page before the last")
					Expect(page.RemainingItemCount).To(HaveValue(BeEquivalentTo(count-len(pods))), "the count of objects after the first %d", len(pods))
					options.Predicate.Continue = page.Continue
					page = Must(api.ListPods(ctx, options))
					Expect(page.ResourceVersion).To(Equal(revision), "the revision of a later page")
					pods = append(pods, page.Items...)
				}
				Expect(apiserver.NewPodVersions(pods...)).To(Equal(before), "the pages at revision %s", revision)
				Expect(len(pods)).To(Equal(count), "the number of objects on all pages") //nolint:ginkgolinter // HaveLen would print each.
			}
		})

		It("come whole by RangeStream, or in pages where etcd lacks that", ID("kubernetes.list.range-stream"), ClientSide, func(ctx SpecContext) {
			s := startAPIServer(ctx, newClusterConfig(1))
			streams := s.expectCompleteLists(ctx)
			if streams {
				env.AddNote("lists are streamed by RangeStream")
			} else {
				env.AddNote("the server lacks RangeStream, so lists fall back to pages")
			}
			if s.Cluster != nil && env.BinaryUnderTest().Version.Has(fixtures.RangeStream) {
				Expect(streams).To(BeTrue(), "etcd has RangeStream from 3.7 on, but this one declined it")
			}
		})
	})
}

// expectCompleteLists reads more data than fits in one message, by list and by watch. It reports whether RangeStream was used.
func (s *apiServer) expectCompleteLists(ctx context.Context) (streams bool) {
	GinkgoHelper()
	text := strings.Repeat("0123456789abcdef", 2<<10)
	state := s.createPods(ctx, 64, text)
	client := s.NewClient(clientv3.Config{})
	calls := upstream.NewKVRecorder(client.KV, nil)
	client.KV = calls
	api := Must(apiserver.OpenStore(client, s.Prefix, apiserver.Options{}))

	for range s.Endpoints {
		list := Must(api.ListPods(ctx, apiserver.NewListOptions(apiserver.LatestResourceVersion)))
		Expect(apiserver.NewPodVersions(list.Items...)).To(Equal(state), "the list")
		Expect(listCorruptedPods(list.Items, text)).To(BeEmpty(), "objects whose content changed")
	}
	Expect(calls.GetStreamReadsAndReset()).NotTo(BeZero(), "the API server did not try RangeStream")
	paged := calls.GetReadsAndReset() > 0
	Expect(paged).NotTo(Equal(apiserver.SupportsRangeStream()), "lists should be paged exactly if RangeStream was declined")
	streamed, _ := streamList(ctx, api)
	Expect(streamed).To(Equal(state), "the initial events of a watch")
	return apiserver.SupportsRangeStream()
}

func listCorruptedPods(pods []example.Pod, text string) (names []string) {
	for _, pod := range pods {
		if pod.Annotations["text"] != text {
			names = append(names, pod.Name)
		}
	}
	return names
}
