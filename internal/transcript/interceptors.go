package transcript

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"

	"google.golang.org/grpc"
	"google.golang.org/grpc/peer"
	"google.golang.org/protobuf/proto"
)

// AppendDialOptions returns options, followed by the interceptors that record a connection's calls if Start was called.
func AppendDialOptions(options ...grpc.DialOption) []grpc.DialOption {
	r := current.Load()
	if r == nil {
		return options
	}
	return append(options, grpc.WithChainUnaryInterceptor(r.interceptUnary), grpc.WithChainStreamInterceptor(r.interceptStream))
}

// recordedCall is one RPC.
type recordedCall struct {
	recorder *Recorder
	number   int64
	method   string
}

func (r *Recorder) startCall(method string) recordedCall {
	return recordedCall{recorder: r, number: r.callCount.Add(1), method: path.Base(method)}
}

func (c recordedCall) recordRequest(request any) {
	e := entry{call: c.number, method: c.method}
	e.text, e.message = c.captureMessage("> ", request)
	c.recorder.addEntry(e)
}

// captureMessage returns the text and the message of an entry. Few entries are ever shown, and copying a small message
// costs much less than formatting it.
func (c recordedCall) captureMessage(direction string, message any) (string, proto.Message) {
	if typed, ok := message.(proto.Message); ok && proto.Size(typed) <= maxMessageBytes {
		return direction, proto.Clone(typed)
	}
	return direction + formatMessage(message, c.recorder.keyPrefix), nil
}

func (c recordedCall) recordResponse(server *peer.Peer, response any, err error) {
	e := entry{call: c.number, method: c.method}
	if server != nil && server.Addr != nil {
		e.address = server.Addr.String()
	}
	switch {
	case errors.Is(err, io.EOF):
		e.text = "< end of stream"
	case err != nil:
		e.text = fmt.Sprintf("< error %.*q", maxMessageBytes, err.Error())
	default:
		e.text, e.message = c.captureMessage("< ", response)
	}
	c.recorder.addEntry(e)
}

func (r *Recorder) interceptUnary(ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	call := r.startCall(method)
	call.recordRequest(request)
	var server peer.Peer
	err := invoke(ctx, method, request, response, conn, append([]grpc.CallOption{grpc.Peer(&server)}, options...)...)
	call.recordResponse(&server, response, err)
	return err
}

func (r *Recorder) interceptStream(ctx context.Context, description *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	call := r.startCall(method)
	stream, err := open(ctx, description, conn, method, options...)
	if err != nil {
		call.recordResponse(nil, nil, err)
		return nil, err
	}
	return recordedStream{stream, call}, nil
}

type recordedStream struct {
	grpc.ClientStream
	call recordedCall
}

func (s recordedStream) SendMsg(request any) error {
	s.call.recordRequest(request)
	return s.ClientStream.SendMsg(request)
}

func (s recordedStream) RecvMsg(response any) error {
	err := s.ClientStream.RecvMsg(response)
	// Context disables gRPC's transparent retries, so it must not be called before RecvMsg has returned.
	server, _ := peer.FromContext(s.Context())
	s.call.recordResponse(server, response, err)
	return err
}
