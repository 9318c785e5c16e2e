package links

import (
	"bytes"
	"context"
	"errors"
	"net"
	"slices"
	"syscall"
	"time"
)

// resourceErrors are the dial errors that mean that the machine is out of a resource, not that the member is down.
var resourceErrors = []error{syscall.EMFILE, syscall.ENFILE, syscall.ENOMEM, syscall.ENOBUFS, syscall.EADDRNOTAVAIL}

// acceptConnections calls serve in a new goroutine for each connection, until listener is closed or fails.
func acceptConnections(listener net.Listener, serve func(net.Conn), recordError func(error)) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			if !errors.Is(err, net.ErrClosed) {
				recordError(err)
			}
			return
		}
		go serve(conn)
	}
}

// tunnel is one connection through a proxy.
type tunnel struct {
	caller, callee net.Conn
	ctx            context.Context
	cancel         context.CancelFunc
	// hasLostBytes is set once a fault has discarded a part of the stream. The proxy's mutex guards it.
	hasLostBytes bool
}

// dialTunnel connects inbound to address. If that fails, it closes inbound immediately and returns nil: a starting peer
// waits 1 s for a listener that does not respond.
func dialTunnel(inbound net.Conn, address string, recordError func(error)) *tunnel {
	outbound, err := net.Dial("tcp", address)
	if err != nil {
		inbound.Close()
		if slices.ContainsFunc(resourceErrors, func(target error) bool { return errors.Is(err, target) }) {
			recordError(err)
		}
		return nil
	}
	t := &tunnel{caller: inbound, callee: outbound}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

func (t *tunnel) close() {
	t.cancel()
	t.caller.Close()
	t.callee.Close()
}

// chunk holds bytes in transit.
type chunk struct {
	data []byte
	// isEnd marks the end of the stream.
	isEnd        bool
	deliveryTime time.Time
	// release, if not nil, ends the wait for deliveryTime when it is closed.
	release <-chan struct{}
}

// faultFunc applies the active faults to a chunk that has just been read. If it returns true, the direction stalls
// permanently, so that the other side does not see the connection close either.
type faultFunc func(*chunk) (stall bool)

// forward copies one direction of the tunnel. It reads ahead of writing, so that a delay adds latency without reducing
// bandwidth. A chunk is never delivered before an earlier one, whatever their delays.
func (t *tunnel) forward(from, to net.Conn, applyFaults faultFunc) {
	inFlight := make(chan chunk, 256)
	go t.readChunks(from, applyFaults, inFlight)
	defer t.close()
	for {
		var next chunk
		select {
		case next = <-inFlight:
		case <-t.ctx.Done():
			return
		}
		if delay := time.Until(next.deliveryTime); delay > 0 {
			select {
			case <-time.After(delay):
			case <-next.release:
			case <-t.ctx.Done():
				return
			}
		}
		if next.isEnd {
			return
		}
		if _, err := to.Write(next.data); err != nil {
			return
		}
	}
}

func (t *tunnel) readChunks(from net.Conn, applyFaults faultFunc, inFlight chan<- chunk) {
	buffer := make([]byte, 16<<10)
	for {
		size, _ := from.Read(buffer) // After an error the next read is empty, which marks the end of the stream.
		next := chunk{data: bytes.Clone(buffer[:size]), isEnd: size == 0, deliveryTime: time.Now()}
		if applyFaults(&next) {
			return
		}
		select {
		case inFlight <- next:
		case <-t.ctx.Done():
			return
		}
		if next.isEnd {
			return
		}
	}
}
