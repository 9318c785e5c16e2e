package watch

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerResponseSpecs() {
	Describe("A watch stream", func() {
		It("gives the cluster, the member, the term and a revision that exists in every response", ID("watch.streams.headers"), func(ctx SpecContext) {
			f := startFixture(ctx, newFrequentProgressConfig(1))
			m := f.Cluster.Member(0)
			status, compacted := Must(m.Status(ctx)), f.putKeys("key")
			f.compactAt(f.putKeys("key"))
			stream := f.openSmallWindowStream()
			var responses []*pb.WatchResponse
			stream.observeResponse = func(response *pb.WatchResponse) { responses = append(responses, response) }

			By("creating, refusing and cancelling watches")
			cancelled, periodic := stream.createWatch(watchRequest{id: 7}), stream.createWatch(watchRequest{key: "untouched", periodic: true})
			for _, r := range []watchRequest{{id: 7}, {key: "b", end: "a"}} {
				refusal := stream.requestCancellableWatch(r).awaitCancellation()
				Expect(refusal.WatchId).To(BeEquivalentTo(clientv3.InvalidWatchID), "the id in a refusal")
			}
			cancelled.cancelWatch()
			stream.createWatch(watchRequest{startRevision: f.compactRevision}).awaitEvent(f.compactRevision)
			periodic.awaitPeriodicProgress(f.compactRevision)
			stream.awaitProgress(f.compactRevision)
			for _, response := range responses {
				Expect(response.Header.GetRevision()).To(Equal(f.compactRevision), "the revision in {%v}", response)
			}
			Expect(stream.requestCancellableWatch(watchRequest{startRevision: compacted}).awaitCancellation().Canceled).
				To(BeTrue(), "the field canceled in the response that reports a compaction")

			By("writing the newest revision while the stream is full")
			stream.createWatch(watchRequest{key: "last"})
			f.overflowWatchQueues()
			newest := f.putKeys("last")
			stream.awaitExpectedEvents()
			for _, response := range responses {
				// One member has no election, so its term is constant.
				Expect(response.Header).To(And(HaveField("ClusterId", status.Header.ClusterId), HaveField("MemberId", m.ID()),
					HaveField("RaftTerm", status.RaftTerm), HaveField("Revision", BeNumerically("<=", newest))), "the header of a response for watch id %d", response.WatchId)
			}
		})

		It("reads an empty key as the lowest key, an empty end as none, and ignores an unknown filter", ID("watch.ranges.empty-fields"), func(ctx SpecContext) {
			f := startFixture(ctx, framework.Config{})
			// Go's client leaves an empty field out, but other encoders send it.
			emptyEnd := &pb.WatchCreateRequest{Key: []byte("a")}
			endField := emptyEnd.ProtoReflect().Descriptor().Fields().ByName("range_end").Number()
			emptyEnd.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, endField, protowire.BytesType), nil))
			revision := Must(f.kv.Txn(ctx).Then(clientv3.OpPut("\x00", "v"), clientv3.OpPut("a", "v"), clientv3.OpPut("b", "v")).Commit()).Header.Revision
			streamCtx, cancel := context.WithTimeout(ctx, f.timeout)
			defer cancel()
			for name, c := range map[string]struct {
				request  *pb.WatchCreateRequest
				expected []string
			}{
				"an empty key":                 {&pb.WatchCreateRequest{}, []string{"\x00"}},
				"an empty key and an end":      {&pb.WatchCreateRequest{RangeEnd: []byte("b")}, []string{"\x00", "a"}},
				"an empty key and an open end": {&pb.WatchCreateRequest{RangeEnd: []byte(unbounded)}, []string{"\x00", "a", "b"}},
				"an empty end":                 {emptyEnd, []string{"a"}},
				"an unknown filter":            {&pb.WatchCreateRequest{Key: []byte("a"), Filters: []pb.WatchCreateRequest_FilterType{99}}, []string{"a"}},
			} {
				stream := Must(pb.NewWatchClient(f.conn).Watch(streamCtx))
				c.request.StartRevision = revision
				Expect(stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: c.request}})).To(Succeed())
				Expect(stream.Recv()).To(And(HaveField("Created", true), HaveField("Canceled", false)), "the creation of a watch with %s", name)
				response, err := stream.Recv()
				Expect(err).To(Succeed(), "a watch with %s must get the events of revision %d", name, revision)
				var keys []string
				for _, event := range response.Events {
					keys = append(keys, string(event.Kv.Key))
				}
				Expect(keys).To(Equal(c.expected), "the keys for a watch with %s", name)
			}
		})
	})
}
