package proxy

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/net/http2"

	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/rawhttp2"
)

// rawConn is an HTTP/2 connection to or from a gRPC proxy. It answers no ping, and sends no DATA frame, which would
// make gRPC estimate the bandwidth with pings.
type rawConn struct {
	rawhttp2.Conn
	socket        net.Conn
	lastWriteTime time.Time
	wasPinged     atomic.Bool
	// closed receives the time from the last write until the proxy closed the connection.
	closed chan time.Duration
}

// newRawConn exchanges the prefaces on socket with openConn.
func newRawConn(socket net.Conn, openConn func(io.ReadWriter) (rawhttp2.Conn, error)) *rawConn {
	GinkgoHelper()
	DeferCleanup(func() { socket.Close() })
	c := &rawConn{socket: socket, closed: make(chan time.Duration, 1)}
	c.Conn = Must(openConn(c))
	return c
}

func (c *rawConn) Read(data []byte) (int, error) { return c.socket.Read(data) }

func (c *rawConn) Write(data []byte) (int, error) {
	c.lastWriteTime = time.Now()
	return c.socket.Write(data)
}

// readFrames reads until the connection is closed, and calls handleHeaders for each stream that the proxy opens.
func (c *rawConn) readFrames(handleHeaders func(*http2.MetaHeadersFrame)) {
	for frame, err := c.ReadFrame(); err == nil; frame, err = c.ReadFrame() {
		switch frame := frame.(type) {
		case *http2.PingFrame:
			c.wasPinged.Store(true)
		case *http2.MetaHeadersFrame:
			handleHeaders(frame)
		}
	}
	c.closed <- time.Since(c.lastWriteTime)
}

// dialRawConn connects to a proxy without TLS, and opens a watch stream that sends no request.
func (p *proxy) dialRawConn() *rawConn {
	GinkgoHelper()
	socket := Must(net.Dial("tcp", p.address))
	Expect(socket.SetDeadline(time.Now().Add(p.cluster.Config().Patience()))).To(Succeed())
	c := newRawConn(socket, rawhttp2.OpenClientConn)
	Expect(c.OpenWatchStream(p.address)).To(Succeed())
	return c
}

// acceptRawConn starts a proxy, and serves its connection to its endpoint. The proxy always watches for the loss of the
// leader, so the only way to leave it without a stream is to allow none.
func acceptRawConn(ctx context.Context, flags settings.Values, allowsStreams bool) *rawConn {
	GinkgoHelper()
	cluster := newCluster(ctx, withClientSecurity(settings.Plain))
	p, address := newProxy(cluster, grpcProxyCommand, flags), leaseAddress(cluster)
	listener := Must(net.Listen("tcp", address)).(*net.TCPListener)
	defer listener.Close()
	p.flags["endpoints"] = address
	p.startProcess(ctx)
	Expect(listener.SetDeadline(time.Now().Add(cluster.Config().Patience()))).To(Succeed())
	c := newRawConn(Must(listener.Accept()), rawhttp2.OpenServerConn)
	// After a failed write, the next read fails too.
	go c.readFrames(func(frame *http2.MetaHeadersFrame) {
		if frame.PseudoValue("path") == pb.Watch_Watch_FullMethodName {
			if allowsStreams {
				return
			}
			_ = c.WriteSettings(http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 0})
		}
		const unimplemented = "12"
		_ = c.WriteGRPCHeaders(frame.StreamID, true, [][2]string{{":status", "200"}, {"grpc-status", unimplemented}})
	})
	return c
}
