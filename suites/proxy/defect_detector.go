package proxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// defectDetector reads the watch streams of a rerun, and reports the gRPC proxy's known defects from the messages that
// show them. The spec's own assertion would have no code, and would be indistinguishable from any other failure.
type defectDetector struct {
	// checkProgress and checkCompaction each probe the proxy once, on a stream of their own. If it has the defect, they
	// cancel the spec and return the violation.
	checkProgress, checkCompaction func() error
	// fragmentBytes is the size above which the member splits a response for a watch that asks for fragments.
	fragmentBytes int
}

func newDefectDetector(p *proxy) *defectDetector {
	const defaultRequestBytes, grpcAllowance = 3 << 19, 1 << 19
	conn := p.dialConn()
	newCheck := func(hasDefect func(pb.Watch_WatchClient) bool, code, message string) func() error {
		return sync.OnceValue(func() error {
			ctx, cancel := context.WithTimeout(context.Background(), p.cluster.Config().Patience())
			defer cancel()
			if stream, err := pb.NewWatchClient(conn).Watch(ctx); err != nil || !hasDefect(stream) {
				return nil // The spec's own assertions decide then.
			}
			violation := NewViolation(code, errors.New(message))
			env.CancelSpec(violation)
			return violation
		})
	}
	return &defectDetector{
		fragmentBytes:   p.cluster.Member(0).EffectiveSettings().GetInt("max-request-bytes", defaultRequestBytes) + grpcAllowance,
		checkProgress:   newCheck(ignoresProgressRequests, progressIgnoredCode, "the proxy answered no progress request, though it created a watch after each"),
		checkCompaction: newCheck(joinsCompactedWatch, silentAfterCompactionCode, "the proxy merged a new watch with one that was cancelled as compacted"),
	}
}

// joinsCompactedWatch lets a watch be cancelled as compacted, and creates another on its key. The proxy answers a
// creation itself, with no cluster id, only if it merges the watch with an existing one.
func joinsCompactedWatch(stream pb.Watch_WatchClient) bool {
	key := []byte("compaction-probe")
	_ = stream.Send(newCreateRequest(&pb.WatchCreateRequest{Key: key, StartRevision: 1})) // Recv returns the cause.
	response, err := stream.Recv()
	for err == nil && !response.Canceled {
		response, err = stream.Recv()
	}
	_ = stream.Send(newCreateRequest(&pb.WatchCreateRequest{Key: key, StartRevision: math.MaxInt32}))
	response, err = stream.Recv()
	return err == nil && response.Created && !response.Canceled && response.Header.GetClusterId() == 0
}

// ignoresProgressRequests follows each of its progress requests with the creation of a watch, whose round trip to the
// member is the marker.
func ignoresProgressRequests(stream pb.Watch_WatchClient) bool {
	const progressProbeCount = 20
	for i := range progressProbeCount + 1 {
		if i > 0 {
			_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
		}
		_ = stream.Send(newCreateRequest(&pb.WatchCreateRequest{Key: fmt.Append(nil, "progress-probe/", i)})) // Recv returns the cause.
		if response, err := stream.Recv(); err != nil || !response.Created || response.Canceled {
			return false
		}
	}
	return true
}

func (d *defectDetector) interceptStream(ctx context.Context, description *grpc.StreamDesc, conn *grpc.ClientConn, method string, streamer grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	stream, err := streamer(ctx, description, conn, method, options...)
	if err != nil || method != pb.Watch_Watch_FullMethodName {
		return stream, err
	}
	return &inspectedWatchStream{ClientStream: stream, detector: d, ctx: ctx, requests: map[int64]*pb.WatchCreateRequest{}}, nil
}

// inspectedWatchStream sends no request while a creation is unanswered, as clientv3 does, because the proxy can answer
// creations in another order. proxy.watch.creation-order reports that.
type inspectedWatchStream struct {
	grpc.ClientStream
	detector *defectDetector
	ctx      context.Context

	mu sync.Mutex
	// queue holds the requests that are not sent yet. A nil request stands for CloseSend.
	queue           []*pb.WatchRequest
	pendingCreation *pb.WatchCreateRequest
	// requests holds the request of each created watch, by id.
	requests     map[int64]*pb.WatchCreateRequest
	isHalfClosed bool
}

func (s *inspectedWatchStream) SendMsg(message any) error {
	request := message.(*pb.WatchRequest)
	if request.GetProgressRequest() != nil {
		if err := s.detector.checkProgress(); err != nil {
			return err
		}
	}
	return s.enqueueRequest(request)
}

func (s *inspectedWatchStream) CloseSend() error { return s.enqueueRequest(nil) }

func (s *inspectedWatchStream) enqueueRequest(request *pb.WatchRequest) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue = append(s.queue, request)
	return s.flushQueue()
}

func (s *inspectedWatchStream) flushQueue() (err error) {
	for len(s.queue) > 0 && s.pendingCreation == nil && err == nil {
		request := s.queue[0]
		s.queue, s.pendingCreation = s.queue[1:], request.GetCreateRequest()
		if request == nil {
			s.isHalfClosed, err = true, s.ClientStream.CloseSend()
		} else {
			err = s.ClientStream.SendMsg(request)
		}
	}
	return err
}

func (s *inspectedWatchStream) RecvMsg(message any) error {
	err := s.ClientStream.RecvMsg(message)
	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil {
		if s.isHalfClosed && s.ctx.Err() == nil && status.Convert(err).Message() == context.Canceled.Error() {
			env.CancelSpec(NewViolation(halfCloseCode, errors.New("the proxy cancelled a watch stream when its client closed the sending half")))
		}
		return err
	}
	response := message.(*pb.WatchResponse)
	// From here on the defect can cancel or silence any watch on the same range, so the spec's result would be a race.
	if response.CompactRevision > 1 {
		if err := s.detector.checkCompaction(); err != nil {
			return err
		}
	}
	if response.Created && s.pendingCreation != nil {
		s.inspectCreation(s.pendingCreation, response)
		s.pendingCreation = nil
		_ = s.flushQueue() // The next RecvMsg returns the cause.
	} else if s.requests[response.WatchId].GetFragment() && !response.Fragment && len(response.Events) > 1 && proto.Size(response) > s.detector.fragmentBytes {
		env.RecordFinding(NewViolation(fragmentsIgnoredCode, fmt.Errorf(
			"the proxy sent a response of more than %d bytes whole to a watch that asked for fragments", s.detector.fragmentBytes)))
	}
	return nil
}

func (s *inspectedWatchStream) inspectCreation(request *pb.WatchCreateRequest, response *pb.WatchResponse) {
	isEmptyRange := len(request.RangeEnd) > 0 && string(request.RangeEnd) != "\x00" && bytes.Compare(request.Key, request.RangeEnd) >= 0
	switch {
	case response.Canceled && response.CancelReason == "" && isEmptyRange:
		env.RecordFinding(NewViolation(missingReasonCode, errors.New("the proxy gave no reason for refusing a watch of an empty range")))
		response.CancelReason = "no reason was given" // The spec's other checks still run.
	case response.Canceled:
	case request.WatchId != clientv3.AutoWatchID && response.WatchId != request.WatchId && response.WatchId == int64(len(s.requests)):
		env.CancelSpec(NewViolation(watchIDIgnoredCode, fmt.Errorf(
			"the proxy gave its own next id, %d, to a watch that chose the id %d", response.WatchId, request.WatchId)))
	default:
		s.requests[response.WatchId] = request
	}
}
