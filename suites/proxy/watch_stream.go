package proxy

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// watchStream is a raw watch stream, which is not resumed as those of clientv3 are.
type watchStream struct {
	pb.Watch_WatchClient
	cancel  context.CancelFunc
	timeout time.Duration
}

func newCreateRequest(request *pb.WatchCreateRequest) *pb.WatchRequest {
	return &pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}}
}

// openStream opens a stream on a new connection.
func (p *proxy) openStream(ctx context.Context, options ...grpc.DialOption) *watchStream {
	GinkgoHelper()
	ctx, cancel := context.WithCancel(ctx)
	return &watchStream{Must(pb.NewWatchClient(p.dialConn(options...)).Watch(ctx, grpc.WaitForReady(true))), cancel, p.cluster.Config().Patience()}
}

// createWatch opens a stream with one watch, which must be accepted.
func (p *proxy) createWatch(ctx context.Context, request *pb.WatchCreateRequest, options ...grpc.DialOption) *watchStream {
	GinkgoHelper()
	stream := p.openStream(ctx, options...)
	Expect(stream.requestWatch(request)).To(And(HaveField("Created", true), HaveField("Canceled", false)), "the response to the creation of a watch")
	return stream
}

// requestWatch sends the request, and returns the next response.
func (s *watchStream) requestWatch(request *pb.WatchCreateRequest) (*pb.WatchResponse, error) {
	_ = s.Send(newCreateRequest(request)) // Recv returns the cause.
	return s.receiveResponse()
}

// receiveResponse is Recv with a timeout.
func (s *watchStream) receiveResponse() (*pb.WatchResponse, error) {
	timer := time.AfterFunc(s.timeout, s.cancel)
	response, err := s.Recv()
	if !timer.Stop() {
		return nil, fmt.Errorf("a watch stream got no response within %s", s.timeout)
	}
	return response, err
}

// receiveEvents reads until an event has this revision or a later one, and returns each event in formatEvent's form.
func (s *watchStream) receiveEvents(revision int64) (events []string) {
	GinkgoHelper()
	for last := int64(0); last < revision; {
		response, err := s.receiveResponse()
		Expect(err).To(Succeed(), "waiting for the event of revision %d, after %d events", revision, len(events))
		Expect(response.Events).NotTo(BeEmpty(), "waiting for the event of revision %d, a watch got {%v}", revision, response)
		for _, event := range response.Events {
			events, last = append(events, formatEvent(event)), event.Kv.ModRevision
		}
	}
	return events
}

// formatEvent returns text such as "PUT key=new was old".
func formatEvent(event *mvccpb.Event) string {
	text := fmt.Sprintf("%s %s=%s", event.Type, event.Kv.Key, event.Kv.Value)
	if event.PrevKv != nil {
		text += " was " + string(event.PrevKv.Value)
	}
	return text
}

func countWatchers(ctx context.Context, m *framework.Member) (int, error) {
	metrics, err := m.Metrics(ctx)
	return int(metrics.Sum("etcd_debugging_mvcc_watcher_total")), err
}

// pollWatcherCount polls slowly, because a scrape costs much CPU time.
func pollWatcherCount(ctx context.Context, m *framework.Member) AsyncAssertion {
	return Eventually(ctx, countWatchers).WithArguments(m).WithPolling(250 * time.Millisecond)
}

// idleWatcherCount is how many watchers the proxy keeps on a member to detect the loss of the leader: one for its watch
// service, and one for its lease service.
const idleWatcherCount = 2

// awaitWatcherCount waits until the proxy has this many watchers on m on behalf of its clients.
func awaitWatcherCount(ctx context.Context, m *framework.Member, expected int) {
	GinkgoHelper()
	pollWatcherCount(ctx, m).Should(Equal(idleWatcherCount+expected), "the watchers on %s, which include the %d that an idle proxy has", m, idleWatcherCount)
}
