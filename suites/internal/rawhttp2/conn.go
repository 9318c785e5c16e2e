// Package rawhttp2 exchanges single HTTP/2 frames with a gRPC server or client, for the specs on pings and stream limits.
package rawhttp2

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// Conn is an HTTP/2 connection that sends no frame by itself, so it answers no ping.
type Conn struct {
	*http2.Framer
	// StreamLimit is the server's SETTINGS_MAX_CONCURRENT_STREAMS, or 0 if it announced none.
	StreamLimit uint32
}

// GoAwayError is the debug data of a GOAWAY frame.
type GoAwayError string

// ErrTooManyPings is how a gRPC server closes a connection whose pings come more often than it allows.
const ErrTooManyPings = GoAwayError("too_many_pings")

func (e GoAwayError) Error() string { return fmt.Sprintf("GOAWAY %q", string(e)) }

func newConn(socket io.ReadWriter) Conn {
	const headerTableBytes = 4096 // HTTP/2's initial SETTINGS_HEADER_TABLE_SIZE
	framer := http2.NewFramer(socket, socket)
	framer.ReadMetaHeaders = hpack.NewDecoder(headerTableBytes, nil)
	return Conn{Framer: framer}
}

// OpenClientConn exchanges the prefaces with the server at the other end of socket.
func OpenClientConn(socket io.ReadWriter) (Conn, error) {
	c := newConn(socket)
	if _, err := io.WriteString(socket, http2.ClientPreface); err != nil {
		return c, err
	}
	if err := c.WriteSettings(); err != nil {
		return c, err
	}
	frame, err := c.ReadFrame()
	if err != nil {
		return c, err
	}
	settings, isSettings := frame.(*http2.SettingsFrame)
	if !isSettings {
		return c, fmt.Errorf("the first frame is %s, expected SETTINGS", frame.Header().Type)
	}
	c.StreamLimit, _ = settings.Value(http2.SettingMaxConcurrentStreams)
	return c, c.WriteSettingsAck()
}

// OpenServerConn exchanges the prefaces with the client at the other end of socket. It acknowledges the client's
// SETTINGS frame without reading it.
func OpenServerConn(socket io.ReadWriter) (Conn, error) {
	c := newConn(socket)
	if _, err := io.ReadFull(socket, make([]byte, len(http2.ClientPreface))); err != nil {
		return c, err
	}
	return c, errors.Join(c.WriteSettings(), c.WriteSettingsAck())
}

// WriteGRPCHeaders sends a HEADERS frame with fields, which are pairs of a name and a value, and gRPC's content type.
func (c Conn) WriteGRPCHeaders(streamID uint32, endsStream bool, fields [][2]string) error {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range append(fields, [2]string{"content-type", "application/grpc"}) {
		_ = encoder.WriteField(hpack.HeaderField{Name: field[0], Value: field[1]}) // A buffer's writes cannot fail.
	}
	return c.WriteHeaders(http2.HeadersFrameParam{StreamID: streamID, BlockFragment: block.Bytes(), EndHeaders: true, EndStream: endsStream})
}

// OpenWatchStream starts a Watch call without a request, to which the server sends nothing.
func (c Conn) OpenWatchStream(authority string) error {
	return c.WriteGRPCHeaders(1, false, [][2]string{
		{":method", "POST"}, {":scheme", "http"}, {":path", pb.Watch_Watch_FullMethodName}, {":authority", authority}, {"te", "trailers"},
	})
}

// ReadPing returns the next PING frame. A GOAWAY frame before it is a GoAwayError.
func (c Conn) ReadPing() (*http2.PingFrame, error) {
	for {
		frame, err := c.ReadFrame()
		if err != nil {
			return nil, err
		}
		switch frame := frame.(type) {
		case *http2.PingFrame:
			return frame, nil
		case *http2.GoAwayFrame:
			return nil, GoAwayError(frame.DebugData())
		}
	}
}

// ExchangePing sends a ping, and waits for its acknowledgement. A ping from the server before that is an error.
func (c Conn) ExchangePing() error {
	// A write fails if the server has closed the connection, and the frame that explains it is then still unread.
	writeErr := c.WritePing(false, [8]byte{})
	frame, err := c.ReadPing()
	if err == nil && !frame.IsAck() {
		return errors.New("the server sent a ping")
	}
	return errors.Join(err, writeErr)
}
