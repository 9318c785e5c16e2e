package settings

import (
	"context"
	"crypto/tls"

	"github.com/etcdconform/etcdconform/suites/internal/rawhttp2"
)

// openHTTP2 exchanges the prefaces on a new connection, which is closed when ctx ends.
func (l listener) openHTTP2(ctx context.Context) (rawhttp2.Conn, error) {
	socket, err := l.dial(ctx)
	if err != nil {
		return rawhttp2.Conn{}, err
	}
	context.AfterFunc(ctx, func() { socket.Close() })
	if config := l.cloneTLSConfig(); config != nil {
		config.NextProtos = []string{"h2"}
		return rawhttp2.OpenClientConn(tls.Client(socket, config))
	}
	return rawhttp2.OpenClientConn(socket)
}
