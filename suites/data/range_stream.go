package data

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerRangeStreamSpecs() {
	Describe("A streamed range", func() {
		It("refuses what a range refuses, and any option that it does not implement", ID("data.range.stream-options"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.RangeStream)
			m := startCluster(ctx, framework.Config{}).Member(0)
			// The order by revision is the reverse of the order by key.
			var newest int64
			for _, op := range slices.Backward(newPutOps("k", 35)) {
				newest = Must(m.Client().Do(ctx, op)).Put().Header.Revision
			}
			kv, oldest := pb.NewKVClient(m.Conn()), newest-20
			Must(m.Client().Compact(ctx, oldest))
			withKeys := func(request *pb.RangeRequest) *pb.RangeRequest {
				request.Key, request.RangeEnd = []byte("k"), []byte("l")
				return request
			}
			for request, expected := range map[*pb.RangeRequest]error{
				{}: rpctypes.ErrEmptyKey,
				withKeys(&pb.RangeRequest{SortOrder: 99}):                         rpctypes.ErrInvalidSortOption,
				withKeys(&pb.RangeRequest{Revision: oldest - 1}):                  rpctypes.ErrCompacted,
				withKeys(&pb.RangeRequest{Revision: newest + 1}):                  rpctypes.ErrFutureRev,
				withKeys(&pb.RangeRequest{Revision: newest + 1, CountOnly: true}): rpctypes.ErrFutureRev,
			} {
				Expect(GetError(readRangeStream(ctx, kv, request))).To(FailWith(expected), "the stream for {%v}", request)
			}

			for _, c := range []struct {
				request *pb.RangeRequest
				// isOptional allows the code Unimplemented.
				isOptional bool
				// code is that of the known defect if the keys differ.
				code string
			}{
				{request: &pb.RangeRequest{Limit: -1}},
				{request: &pb.RangeRequest{Limit: math.MaxInt64}},
				{request: &pb.RangeRequest{Limit: 12, Revision: oldest}},
				{request: &pb.RangeRequest{Limit: 12, KeysOnly: true, Serializable: true}},
				{request: &pb.RangeRequest{Limit: 12, SortOrder: pb.RangeRequest_ASCEND}},
				{request: &pb.RangeRequest{SortOrder: pb.RangeRequest_DESCEND}, isOptional: true},
				{request: &pb.RangeRequest{SortOrder: pb.RangeRequest_ASCEND, SortTarget: pb.RangeRequest_MOD}, isOptional: true},
				{request: &pb.RangeRequest{MinModRevision: oldest}, isOptional: true},
				{request: &pb.RangeRequest{MaxModRevision: oldest}, isOptional: true},
				{request: &pb.RangeRequest{MinCreateRevision: oldest}, isOptional: true},
				{request: &pb.RangeRequest{MaxCreateRevision: oldest}, isOptional: true},
				{request: &pb.RangeRequest{SortTarget: pb.RangeRequest_MOD}, isOptional: true, code: streamSortTargetCode},
			} {
				chunks, err := readRangeStream(ctx, kv, withKeys(c.request))
				if c.isOptional && status.Code(err) == codes.Unimplemented {
					continue
				}
				Expect(err).To(Succeed(), "the stream for {%v}", c.request)
				Expect(chunks).NotTo(BeEmpty(), "the chunks for {%v}", c.request)
				for _, chunk := range chunks[:len(chunks)-1] {
					Expect(proto.Equal(chunk, &pb.RangeResponse{Kvs: chunk.Kvs})).To(BeTrue(), "for {%v} a chunk before the last must have only keys, but is {%v}", c.request, chunk)
				}
				err = compareStreamWithRange(c.request, mergeChunks(chunks), Must(kv.Range(ctx, c.request)))
				if c.code != "" {
					err = NewViolation(c.code, err)
				}
				env.RecordFinding(err)
			}
		})

		It("of values above the request limit ends in chunks of one key, and shows one revision", ID("data.range.stream-large-values"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.RangeStream)
			const keyCount, valueBytes = 40, 64 << 10
			m := startCluster(ctx, framework.Config{Settings: settings.Values{"max-request-bytes": strconv.Itoa(2 * valueBytes)}}).Member(0)
			Expect(WriteKeys(ctx, m.Client(), "k/", keyCount, valueBytes)).To(Succeed())
			m.Settings["max-request-bytes"] = strconv.Itoa(valueBytes / 4)
			Expect(m.Restart(ctx)).To(Succeed())
			// The values are far larger than this window, so the member cannot finish a stream before it is read.
			kv := pb.NewKVClient(Must(m.Dial(grpc.WithStaticStreamWindowSize(64<<10), grpc.WithStaticConnWindowSize(64<<10))))

			for _, revision := range []int64{0, -1} {
				By(fmt.Sprintf("adding a key during a stream at revision %d", revision))
				request := &pb.RangeRequest{Key: []byte("k/"), RangeEnd: []byte("k0"), Revision: revision}
				expected, stream := Must(kv.Range(ctx, request)), Must(kv.RangeStream(ctx, request))
				first := Must(stream.Recv()).RangeResponse
				putKey(ctx, m.Client(), "k/later", "v")
				chunks := append([]*pb.RangeResponse{first}, Must(receiveChunks(stream))...)
				Must(m.Client().Delete(ctx, "k/later"))
				actual := mergeChunks(chunks)
				if err := compareStreamWithRange(request, actual, expected); revision < 0 && len(actual.Kvs) == len(expected.Kvs)+1 {
					env.RecordFinding(NewViolation(streamNegativeRevisionCode, fmt.Errorf("a stream has a key that was written after its revision: %w", err)))
				} else {
					Expect(err).To(Succeed())
					Expect(len(chunks[len(chunks)-1].Kvs)).To(BeNumerically("<=", 1), "the keys of %d bytes in the last chunk, under --max-request-bytes=%d", valueBytes, valueBytes/4)
				}
			}
		})
	})
}

// compareStreamWithRange compares the merged chunks for request with the response of Range. Of the headers, it compares
// only the revisions.
func compareStreamWithRange(request *pb.RangeRequest, merged, unary *pb.RangeResponse) error {
	isSameKeys := slices.EqualFunc(merged.Kvs, unary.Kvs, func(a, b *mvccpb.KeyValue) bool { return proto.Equal(a, b) })
	if isSameKeys && merged.Count == unary.Count && merged.More == unary.More && merged.Header.GetRevision() == unary.Header.GetRevision() {
		return nil
	}
	return fmt.Errorf("for {%v} the stream gave %s, but a range gave %s", request, formatRangeKeys(merged), formatRangeKeys(unary))
}

func formatRangeKeys(response *pb.RangeResponse) string {
	var keys []string
	for _, kv := range response.Kvs {
		keys = append(keys, string(kv.Key))
	}
	return fmt.Sprintf("%q (count %d, more %t, revision %d)", keys, response.Count, response.More, response.Header.GetRevision())
}
