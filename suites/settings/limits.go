package settings

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	defaultRequestLimit, defaultTxnLimit = 1536 << 10, 128
	// grpcOverheadBytes is how far a message may exceed --max-request-bytes before gRPC itself refuses it.
	grpcOverheadBytes = 512 << 10
)

func registerLimitSpecs() {
	Describe("A member", NeedsMutualTLS, func() {
		It("applies --max-request-bytes and --max-txn-ops exactly, on each listener and in the gateway", ID("settings.limits.configured"), func(ctx SpecContext) {
			const requestLimit, txnLimit = 4096, 3
			for _, s := range listListeningServers(ctx, flagsAndFile, "max-request-bytes", "max-txn-ops", "enable-grpc-gateway") {
				s.start(ctx, settings.Values{"max-request-bytes": strconv.Itoa(requestLimit), "max-txn-ops": strconv.Itoa(txnLimit)})
				for _, l := range s.selectListeners(grpcAPI) {
					l.expectLimits(ctx, requestLimit, txnLimit)
				}
				for _, l := range s.selectListeners(httpAPI) {
					l.expectStatus(ctx, newGatewayPut(requestLimit/2), http.StatusOK)
					Expect(l.expectStatus(ctx, newGatewayPut(requestLimit), http.StatusBadRequest).Body).To(ContainSubstring(rpctypes.ErrRequestTooLarge.Error()))
					l.expectStatus(ctx, newGatewayTxn(txnLimit), http.StatusOK)
					Expect(l.expectStatus(ctx, newGatewayTxn(txnLimit+1), http.StatusBadRequest).Body).To(ContainSubstring(rpctypes.ErrTooManyOps.Error()))
				}
			}
		})

		It("allows requests of 1.5 MiB and transactions of 128 operations by default", ID("settings.limits.default"), func(ctx SpecContext) {
			for _, s := range listListeningServers(ctx, flagsAndFile, "max-request-bytes", "max-txn-ops") {
				s.start(ctx, nil)
				s.listeners[0].expectLimits(ctx, defaultRequestLimit, defaultTxnLimit)
			}
		})

		It("serves a value above gRPC's default limit of 4 MiB if --max-request-bytes allows it, in the gateway too", ID("settings.limits.raised"), func(ctx SpecContext) {
			const valueSize = 4<<20 + 1024
			s := listListeningServers(ctx, []source{fromFlags}, "max-request-bytes", "enable-grpc-gateway")[0]
			s.start(ctx, settings.Values{"max-request-bytes": strconv.Itoa(5 << 20)})
			Expect(putValueOfSize(ctx, s.Conn(), valueSize)).To(Succeed())
			Expect(len(s.listeners[0].expectStatus(ctx, rangeRequest, http.StatusOK).Body)).To(BeNumerically(">", valueSize), "the size of the gateway's response")
		})
	})
}

// expectLimits checks both sides of each limit. requestLimit applies to the raft entry of a request.
func (l listener) expectLimits(ctx context.Context, requestLimit, txnLimit int) {
	GinkgoHelper()
	conn := l.dialGRPC()
	// The entry's header depends on the release and on the client's certificate, so a slightly smaller put measures it.
	probeSize := requestLimit - 256
	Expect(putValueOfSize(ctx, conn, probeSize)).To(Succeed(), "a put of %d bytes through %s", probeSize, l)
	largestValue := probeSize + requestLimit - l.server.readLastEntrySize(probeSize)
	Expect(putValueOfSize(ctx, conn, largestValue)).To(Succeed(), "a put with an entry of %d bytes through %s", requestLimit, l)
	Expect(putValueOfSize(ctx, conn, largestValue+1)).To(FailWith(rpctypes.ErrRequestTooLarge), "a put with an entry of %d bytes through %s", requestLimit+1, l)

	messageLimit := requestLimit + grpcOverheadBytes
	probeSize = messageLimit - 256
	largestValue = probeSize + messageLimit - proto.Size(newPutRequest(probeSize))
	Expect(putValueOfSize(ctx, conn, largestValue)).To(FailWith(rpctypes.ErrRequestTooLarge), "a message of %d bytes through %s", messageLimit, l)
	Expect(framework.GetErrorCode(putValueOfSize(ctx, conn, largestValue+1)).String()).To(Equal(codes.ResourceExhausted.String()), "the code for a message of %d bytes through %s", messageLimit+1, l)

	sendTxn := func(operationCount int) error {
		read := &pb.RequestOp{Request: &pb.RequestOp_RequestRange{RequestRange: &pb.RangeRequest{Key: []byte("absent")}}}
		return GetError(pb.NewKVClient(conn).Txn(ctx, &pb.TxnRequest{Success: slices.Repeat([]*pb.RequestOp{read}, operationCount)}))
	}
	Expect(sendTxn(txnLimit)).To(Succeed(), "%d operations through %s", txnLimit, l)
	Expect(sendTxn(txnLimit+1)).To(FailWith(rpctypes.ErrTooManyOps), "%d operations through %s", txnLimit+1, l)
}

// readLastEntrySize returns the size of the last WAL entry that is large enough to hold a value of valueSize bytes.
func (s *server) readLastEntrySize(valueSize int) int {
	GinkgoHelper()
	for _, entry := range slices.Backward(s.readWALEntries()) {
		if size := len(entry.GetData()); size > valueSize {
			return size
		}
	}
	Fail(fmt.Sprintf("the WAL of %s lacks an acknowledged put of %d bytes", s, valueSize))
	return 0
}

func newPutRequest(valueSize int) *pb.PutRequest {
	return &pb.PutRequest{Key: []byte("key"), Value: make([]byte, valueSize)}
}

func putValueOfSize(ctx context.Context, conn *grpc.ClientConn, valueSize int) error {
	return GetError(pb.NewKVClient(conn).Put(ctx, newPutRequest(valueSize)))
}

func newGatewayPut(valueSize int) httpRequest {
	return httpRequest{path: "/v3/kv/put", body: fmt.Sprintf(`{"key": "a2V5", "value": %q}`, base64.StdEncoding.EncodeToString(make([]byte, valueSize)))}
}

func newGatewayTxn(operationCount int) httpRequest {
	operations := slices.Repeat([]string{`{"request_range": {"key": "AA=="}}`}, operationCount)
	return httpRequest{path: "/v3/kv/txn", body: `{"success": [` + strings.Join(operations, ",") + `]}`}
}
