package calls

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"

	"github.com/gorilla/websocket"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/poll"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// Stream is a stream, a blocked call or a connection that lasts until one side ends it. It needs the data of
// WriteDataset.
type Stream struct {
	// Name is a noun phrase, such as "an idle watch".
	Name string
	// Open returns once the stream has reached the state that Name describes. The stream ends with ctx.
	Open func(context.Context, *Client) (WaitFunc, error)
}

// WaitFunc waits for a stream to end, and returns the cause. It returns nil only if a blocked call succeeds.
type WaitFunc func() error

// ListActiveStreams lists the streams whose client reads what it is sent.
func ListActiveStreams() []Stream {
	return slices.DeleteFunc(slices.Concat(WatchStreams, ServiceStreams, GatewayStreams), func(stream Stream) bool {
		return stream.Name == UnreadWatch.Name || stream.Name == UnreadSnapshot.Name
	})
}

// WatchStreams lists a gRPC watch in each state.
var WatchStreams = []Stream{
	{"an idle watch", newWatchStream(&pb.WatchCreateRequest{Key: firstKey}, nil)},
	{"a watch of a future revision", newWatchStream(&pb.WatchCreateRequest{Key: rangeStart, RangeEnd: rangeEnd, StartRevision: math.MaxInt32}, nil)},
	{"a watch whose sending half is closed", newWatchStream(&pb.WatchCreateRequest{Key: firstKey}, WatchStream.CloseSend)},
	{"a compacted watch", newWatchStream(&pb.WatchCreateRequest{Key: firstKey}, func(s WatchStream) error { return s.CreateCompactedWatch(1) })},
	{"a watch that requires a leader", func(ctx context.Context, c *Client) (WaitFunc, error) {
		return newWatchStream(&pb.WatchCreateRequest{Key: firstKey}, nil)(clientv3.WithRequireLeader(ctx), c)
	}},
	UnreadWatch,
}

// UnreadWatch is a watch stream that is blocked by flow control, and has more events waiting.
var UnreadWatch = Stream{"a watch whose events are not read", openUnreadWatch}

// ServiceStreams lists the gRPC streams and blocked calls other than watches.
var ServiceStreams = []Stream{
	{"a keep-alive stream", func(ctx context.Context, c *Client) (WaitFunc, error) {
		stream, err := c.openKeepAlive(ctx, datasetLease)
		return func() error { return receiveUntilError(stream.Recv) }, err
	}},
	UnreadSnapshot,
	ElectionObserver,
	{"a blocked lock", newQueuedStream(func(ctx context.Context, c *Client, lease int64) error {
		return GetError(c.locks.Lock(ctx, &v3lockpb.LockRequest{Name: []byte(heldName), Lease: lease}))
	})},
	{"a blocked campaign", newQueuedStream(func(ctx context.Context, c *Client, lease int64) error {
		return GetError(c.elections.Campaign(ctx, &v3electionpb.CampaignRequest{Name: []byte(heldName), Lease: lease}))
	})},
}

// ElectionObserver is a stream for which the member keeps a watch of its own.
var ElectionObserver = Stream{"an observer of an election", func(ctx context.Context, c *Client) (WaitFunc, error) {
	return receiveFirst(c.elections.Observe(ctx, &v3electionpb.LeaderRequest{Name: []byte(heldName)}))
}}

// UnreadSnapshot is a snapshot stream that is blocked by flow control. It holds a read transaction of the database.
var UnreadSnapshot = Stream{"a snapshot that is not read", func(ctx context.Context, c *Client) (WaitFunc, error) {
	return receiveFirst(c.maintenance.Snapshot(ctx, &pb.SnapshotRequest{}))
}}

// GatewayStreams lists the streams through the JSON gateway.
var GatewayStreams = []Stream{
	{"a watch through the gateway", newGatewayStream("/v3/watch", watchJSON)},
	{"an observer through the gateway", newGatewayStream("/v3/election/observe", formatJSON("name", heldName))},
	{"a watch through a WebSocket", openWebSocketWatch},
}

// The TCP connections on which the client sends nothing.
var (
	// SilentClientConnection is connected to the client port.
	SilentClientConnection = Stream{"a silent connection to the client port", newSilentConnection((*framework.Member).ClientURL)}
	// SilentPeerConnection is connected to the peer port.
	SilentPeerConnection = Stream{"a silent connection to the peer port", newSilentConnection((*framework.Member).DirectPeerURL)}
	// SilentConnections lists both.
	SilentConnections = []Stream{SilentClientConnection, SilentPeerConnection}
)

var watchJSON = `{"create_request": ` + formatJSON("key", datasetKey) + "}"

func receiveFirst[Response any](stream interface{ Recv() (Response, error) }, err error) (WaitFunc, error) {
	if err != nil {
		return nil, err
	}
	return func() error { return receiveUntilError(stream.Recv) }, GetError(stream.Recv())
}

// newWatchStream creates a watch, and then calls prepare if it is not nil.
func newWatchStream(request *pb.WatchCreateRequest, prepare func(WatchStream) error) func(context.Context, *Client) (WaitFunc, error) {
	return func(ctx context.Context, c *Client) (WaitFunc, error) {
		stream, err := c.OpenWatchStream(ctx)
		if err == nil {
			err = stream.CreateWatch(request)
		}
		if err == nil && prepare != nil {
			err = prepare(stream)
		}
		return func() error { return receiveUntilError(stream.Recv) }, err
	}
}

func openUnreadWatch(ctx context.Context, c *Client) (WaitFunc, error) {
	stream, err := c.OpenFullWatchStream(ctx)
	return func() error { return receiveUntilError(stream.Recv) }, err
}

// OpenFullWatchStream opens a stream, and causes more responses on it than fit in the flow-control window and in
// etcd's queue of 128.
func (c *Client) OpenFullWatchStream(ctx context.Context) (WatchStream, error) {
	const watchCount, putCount = 30, 6
	key := newScratchKey()
	stream, err := c.OpenWatchStream(ctx)
	for index := 0; index < watchCount && err == nil; index++ {
		err = stream.CreateWatch(&pb.WatchCreateRequest{Key: key})
	}
	for index := 0; index < putCount && err == nil; index++ {
		_, err = c.kv.Put(ctx, &pb.PutRequest{Key: key, Value: make([]byte, streamWindowBytes/16)})
	}
	return stream, err
}

func newQueuedStream(call func(context.Context, *Client, int64) error) func(context.Context, *Client) (WaitFunc, error) {
	return func(ctx context.Context, c *Client) (WaitFunc, error) {
		lease := newID()
		if err := c.grantLease(ctx, lease, shortTTL); err != nil {
			return nil, err
		}
		result := make(chan error, 1)
		go func() { result <- call(ctx, c, lease) }()
		return func() error { return <-result }, poll.Until(ctx, poll.Options{Timeout: framework.Config{}.Patience()}, func(ctx context.Context) error {
			if len(result) > 0 {
				return poll.NewPermanentError(errors.Join(errors.New("the call returned while another client holds the name"), <-result))
			}
			response, err := c.kv.Range(ctx, &pb.RangeRequest{Key: fmt.Appendf(nil, "%s/%x", heldName, lease), Serializable: true})
			if err == nil && response.Count == 0 {
				return errors.New("the call is not in the queue")
			}
			return err
		})
	}
}

func newGatewayStream(path, body string) func(context.Context, *Client) (WaitFunc, error) {
	return func(ctx context.Context, c *Client) (WaitFunc, error) {
		response, err := c.openHTTP(ctx, path, body, http.StatusOK)
		if err != nil {
			return nil, err
		}
		reader := bufio.NewReader(response)
		line, err := reader.ReadString('\n')
		return func() error { return receiveUntilError(reader.ReadByte) }, checkGatewayResult(line, err)
	}
}

func openWebSocketWatch(ctx context.Context, c *Client) (WaitFunc, error) {
	dialer := websocket.Dialer{NetDialContext: c.dialTCP, TLSClientConfig: c.tls}
	conn, _, err := dialer.DialContext(ctx, "ws"+strings.TrimPrefix(c.Member.HTTPURL(), "http")+"/v3/watch", nil) //nolint:bodyclose // The library owns the body.
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	receive := func() (string, error) {
		_, message, err := conn.ReadMessage()
		return string(message), err
	}
	if err := conn.WriteMessage(websocket.TextMessage, []byte(watchJSON)); err != nil {
		return nil, err
	}
	return func() error { return receiveUntilError(receive) }, checkGatewayResult(receive())
}

func checkGatewayResult(message string, err error) error {
	if err == nil && !strings.Contains(message, `"result"`) {
		return fmt.Errorf("the gateway sent %q, expected a result", message)
	}
	return err
}

func newSilentConnection(getURL func(*framework.Member) string) func(context.Context, *Client) (WaitFunc, error) {
	return func(ctx context.Context, c *Client) (WaitFunc, error) {
		conn, err := c.dialURL(ctx, getURL(c.Member))
		return func() error { return errors.Join(io.EOF, GetError(io.Copy(io.Discard, conn))) }, err
	}
}
