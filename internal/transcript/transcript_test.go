package transcript

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

func TestMessagesShowNoSecretAndNoForeignData(t *testing.T) {
	own, foreign := &mvccpb.KeyValue{Key: []byte("/own/k"), Value: []byte("v")}, &mvccpb.KeyValue{Key: []byte("/other"), Value: []byte("secret")}
	for _, c := range []struct {
		message             any
		keyPrefix, expected string
	}{
		{&pb.AuthenticateRequest{Name: "root", Password: "secret"}, "", `{name:"root" password:(hidden)}`},
		{&pb.AuthUserChangePasswordRequest{HashedPassword: "secret"}, "", `{hashedPassword:(hidden)}`},
		{&pb.AuthenticateResponse{Header: &pb.ResponseHeader{ClusterId: 1, Revision: 2}, Token: "secret"}, "", `{header:{revision:2} token:(hidden)}`},
		{&pb.SnapshotResponse{Blob: []byte("secret")}, "", `{blob:(6 bytes)}`},
		{&pb.RangeResponse{Kvs: []*mvccpb.KeyValue{own, foreign}}, "/own/", `{kvs:{key:"/own/k" value:"v"} kvs:{key:(6 bytes) value:(6 bytes)}}`},
		{&pb.LeaseTimeToLiveResponse{Keys: [][]byte{[]byte("secret")}}, "/own/", `{keys:(6 bytes)}`},
		{&pb.RangeRequest{Key: []byte("a\n"), SortOrder: pb.RangeRequest_DESCEND, SortTarget: 99}, "", `{key:"a\n" sort_order:DESCEND sort_target:99}`},
		{(*pb.PutRequest)(nil), "", `{}`},
		{[]byte("secret"), "", `([]uint8)`},
	} {
		require.Equal(t, c.expected, formatMessage(c.message, c.keyPrefix))
	}
}

func TestALargeMessageIsTruncated(t *testing.T) {
	response := &pb.RangeResponse{}
	for range 10_000 {
		response.Kvs = append(response.Kvs, &mvccpb.KeyValue{Key: []byte("k"), Value: make([]byte, 1000)})
	}
	require.Less(t, len(formatMessage(response, "")), 2*maxMessageBytes)
}

type fakeServer struct {
	pb.UnimplementedKVServer
	pb.UnimplementedWatchServer
}

func (fakeServer) Put(context.Context, *pb.PutRequest) (*pb.PutResponse, error) {
	return &pb.PutResponse{}, nil
}

func (fakeServer) Watch(stream pb.Watch_WatchServer) error {
	_, err := stream.Recv()
	return errors.Join(err, stream.Send(&pb.WatchResponse{Created: true}))
}

func TestTheTranscriptHasTheCallsBeforeTheFirstAndLastMarks(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer()
	pb.RegisterKVServer(server, fakeServer{})
	pb.RegisterWatchServer(server, fakeServer{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	require.Empty(t, AppendDialOptions(), "nothing is recorded before Start")
	Start("")
	defer Stop()
	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), AppendDialOptions(grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(t, err)
	defer conn.Close()
	putKeys := func(prefix string, count int) {
		for i := range count {
			_, err := pb.NewKVClient(conn).Put(t.Context(), &pb.PutRequest{Key: fmt.Append(nil, prefix, i)})
			require.NoError(t, err)
		}
	}
	stream, err := pb.NewWatchClient(conn).Watch(t.Context())
	require.NoError(t, err)
	require.NoError(t, stream.Send(&pb.WatchRequest{}))
	_, err = stream.Recv()
	require.NoError(t, err)
	_, err = pb.NewKVClient(conn).Range(t.Context(), &pb.RangeRequest{})
	require.Error(t, err)
	Mark("first")
	putKeys("k", maxEntries)
	Mark("last")
	putKeys("cleanup", 1)

	formatted := Format(map[string]string{listener.Addr().String(): "m0"})
	require.Regexp(t, `^\S+ #1 m0 Watch > \{\}\n\S+ #1 m0 Watch < \{created:true\}\n.*\n\S+ #2 m0 Range < error .*Unimplemented.*\n\S+ first\n\(201 lines omitted\)\n`, formatted)
	require.Regexp(t, `m0 Put > \{key:"k199"\}\n.*\n\S+ last\n$`, formatted)
	require.Equal(t, 6+maxEntries, strings.Count(formatted, "\n"))
	Stop()
	require.Empty(t, Format(nil))
}
