package calls

import (
	"context"
	"fmt"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

// Watches are short-lived uses of the Watch service.
var Watches = Group{ID: "watches", Name: "short watches", Calls: []Call{
	{Name: "a watch that receives an event and is cancelled", Invoke: newWatchCall(func(ctx context.Context, c *Client, stream WatchStream) error {
		key := newScratchKey()
		return runSteps(
			func() error {
				return stream.CreateWatch(&pb.WatchCreateRequest{Key: key, WatchId: 1, PrevKv: true, Fragment: true})
			},
			func() error { return c.putKey(ctx, key) },
			func() error { return stream.receiveUntil(func(r *pb.WatchResponse) bool { return len(r.Events) > 0 }) },
			func() error { return stream.cancelWatch(1) },
		)
	})},
	{Name: "a watch that requires a leader", Invoke: func(ctx context.Context, c *Client) error {
		return newWatchCall(func(_ context.Context, _ *Client, stream WatchStream) error {
			return stream.CreateWatch(&pb.WatchCreateRequest{Key: rangeStart, RangeEnd: rangeEnd, ProgressNotify: true})
		})(clientv3.WithRequireLeader(ctx), c)
	}},
	{Name: "a watch of a compacted revision", IsExpensive: true, Invoke: newWatchCall(func(_ context.Context, _ *Client, stream WatchStream) error {
		return stream.CreateCompactedWatch(1)
	})},
	{Name: "a watch that replays an event", IsExpensive: true, Invoke: newWatchCall(func(ctx context.Context, c *Client, stream WatchStream) error {
		key := newScratchKey()
		written, err := c.kv.Put(ctx, &pb.PutRequest{Key: key, Value: value})
		if err != nil {
			return err
		}
		if err := stream.CreateWatch(&pb.WatchCreateRequest{Key: key, StartRevision: written.Header.Revision}); err != nil {
			return err
		}
		return stream.receiveUntil(func(r *pb.WatchResponse) bool { return len(r.Events) > 0 || r.Canceled })
	})},
}}

func newWatchCall(use func(context.Context, *Client, WatchStream) error) func(context.Context, *Client) error {
	return func(ctx context.Context, c *Client) error {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := c.OpenWatchStream(ctx)
		if err != nil {
			return err
		}
		return use(ctx, c, stream)
	}
}

// WatchStream is a gRPC stream of the Watch service. One goroutine at a time may use it.
type WatchStream struct{ pb.Watch_WatchClient }

// OpenWatchStream opens a stream, which ends with ctx.
func (c *Client) OpenWatchStream(ctx context.Context) (WatchStream, error) {
	stream, err := c.watches.Watch(ctx)
	return WatchStream{stream}, err
}

// RequestWatch sends request without waiting for the response.
func (s WatchStream) RequestWatch(request *pb.WatchCreateRequest) {
	_ = s.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}}) // Recv returns the cause of an error.
}

// RequestCancellation asks the server to cancel the watch with this id, without waiting for the response.
func (s WatchStream) RequestCancellation(id int64) {
	_ = s.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CancelRequest{CancelRequest: &pb.WatchCancelRequest{WatchId: id}}}) // As above.
}

// CreateWatch sends request, and waits until the server has created the watch.
func (s WatchStream) CreateWatch(request *pb.WatchCreateRequest) error {
	s.RequestWatch(request)
	var reason string
	err := s.receiveUntil(func(r *pb.WatchResponse) bool {
		reason = r.CancelReason
		return r.Created
	})
	if err == nil && reason != "" {
		return fmt.Errorf("the watch of %q was refused: %s", request.Key, reason)
	}
	return err
}

// CreateCompactedWatch creates a watch with this id, and waits until the server reports that its revision is compacted.
func (s WatchStream) CreateCompactedWatch(id int64) error {
	s.RequestWatch(&pb.WatchCreateRequest{Key: firstKey, StartRevision: 1, WatchId: id})
	return s.receiveUntil(func(r *pb.WatchResponse) bool { return r.CompactRevision != 0 })
}

// CreateAndCancelWatch creates a watch with every option, and cancels it. The stream stays open.
func (s WatchStream) CreateAndCancelWatch() error {
	id := newID()
	request := &pb.WatchCreateRequest{Key: newScratchKey(), RangeEnd: []byte("z"), WatchId: id, PrevKv: true, ProgressNotify: true, Fragment: true}
	return runSteps(func() error { return s.CreateWatch(request) }, func() error { return s.cancelWatch(id) })
}

func (s WatchStream) cancelWatch(id int64) error {
	s.RequestCancellation(id)
	return s.receiveUntil(func(r *pb.WatchResponse) bool { return r.Canceled })
}

func (s WatchStream) receiveUntil(matches func(*pb.WatchResponse) bool) error {
	for {
		if response, err := s.Recv(); err != nil || matches(response) {
			return err
		}
	}
}
