//go:build unix

package main

import (
	"context"
	"errors"
	"io"
	"math"
	"net"
	"strings"
	"sync"

	. "github.com/onsi/gomega"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// relay is a gRPC server that records every call and forwards it to a real etcd.
type relay struct {
	// intercept, if not nil, receives each request and response. It may modify it, or end the call with an error.
	intercept func(method string, message proto.Message) error

	mu       sync.Mutex
	methods  map[string]bool
	messages []proto.Message
}

// startListener forwards calls to one member, and returns the endpoint.
func (r *relay) startListener(u *userEnvironment, member *grpc.ClientConn) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	u.Expect(err).NotTo(HaveOccurred())
	server := grpc.NewServer(grpc.MaxRecvMsgSize(math.MaxInt32), grpc.UnknownServiceHandler(func(_ any, client grpc.ServerStream) error {
		return r.forwardCall(client, member)
	}))
	go func() { _ = server.Serve(listener) }() // It ends with Stop.
	u.t.Cleanup(server.Stop)
	return "http://" + listener.Addr().String()
}

func (r *relay) forwardCall(client grpc.ServerStream, member *grpc.ClientConn) error {
	path, _ := grpc.MethodFromServerStream(client)
	name := protoreflect.FullName(strings.ReplaceAll(path[1:], "/", "."))
	r.recordCall(string(name.Name()), nil)
	descriptor, err := protoregistry.GlobalFiles.FindDescriptorByName(name)
	if err != nil {
		return err
	}
	method := descriptor.(protoreflect.MethodDescriptor)
	headers, _ := metadata.FromIncomingContext(client.Context())
	ctx, abort := context.WithCancelCause(metadata.NewOutgoingContext(client.Context(), headers))
	defer abort(nil)
	server, err := member.NewStream(ctx, &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, path)
	if err != nil {
		return err
	}
	go func() {
		if err := r.forwardMessages(method, method.Input(), client.RecvMsg, server.SendMsg); err != nil {
			abort(err)
		}
		_ = server.CloseSend() // It never fails.
	}()
	if err := r.forwardMessages(method, method.Output(), server.RecvMsg, client.SendMsg); ctx.Err() == nil {
		return err
	}
	return context.Cause(ctx)
}

func (r *relay) forwardMessages(method protoreflect.MethodDescriptor, messageType protoreflect.MessageDescriptor, receive, send func(any) error) error {
	goType, err := protoregistry.GlobalTypes.FindMessageByName(messageType.FullName())
	for err == nil {
		message := goType.New().Interface()
		if err = receive(message); err == nil && r.intercept != nil {
			err = r.intercept(string(method.Name()), message)
		}
		if err == nil {
			if messageType == method.Input() || method.Name() == "LeaseGrant" {
				r.recordCall(string(method.Name()), message)
			}
			err = send(message)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

func (r *relay) recordCall(method string, message proto.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.methods == nil {
		r.methods = map[string]bool{}
	}
	if r.methods[method] = true; message != nil {
		r.messages = append(r.messages, message)
	}
}

// drainRecords returns and clears the methods called so far, and the requests and lease grants.
func (r *relay) drainRecords() (methods []string, messages []proto.Message) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for method := range r.methods {
		methods = append(methods, method)
	}
	messages, r.methods, r.messages = r.messages, nil, nil
	return methods, messages
}
