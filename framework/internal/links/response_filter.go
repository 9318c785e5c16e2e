package links

import (
	"bytes"

	"golang.org/x/net/http2"
)

const frameHeaderLength = 9

// responseFilter removes the responses from the bytes that a server sends on one connection. In HTTP/2 it keeps the
// frames that maintain the connection (settings, pings, flow control), so that the client can go on sending requests.
// In HTTP/1 every byte belongs to a response.
type responseFilter struct {
	// header holds an incomplete frame header.
	header []byte
	// remainingLength is the number of payload bytes that the current frame still has.
	remainingLength int
	isDroppingFrame bool
	// hasStarted is set after the first header, which decides isHTTP1.
	hasStarted, isHTTP1 bool
}

// filterBytes returns the part of data to forward, and reports whether it has dropped any. It drops responses only if
// drop is set. The decision is made once for each frame, so that no frame is forwarded in part.
func (f *responseFilter) filterBytes(data []byte, drop bool) (kept []byte, hasDropped bool) {
	for len(data) > 0 {
		length := min(f.remainingLength, len(data))
		part := data[:length]
		switch {
		case f.isHTTP1:
			length, part, f.isDroppingFrame = len(data), data, drop
		case f.remainingLength > 0:
			f.remainingLength -= length
		default:
			length = min(frameHeaderLength-len(f.header), len(data))
			if f.header = append(f.header, data[:length]...); len(f.header) < frameHeaderLength {
				return kept, hasDropped
			}
			part, f.header = f.header, f.header[:0]
			f.isDroppingFrame = f.parseHeader(part) && drop
		}
		if data = data[length:]; f.isDroppingFrame {
			hasDropped = true
		} else {
			kept = append(kept, part...)
		}
	}
	return kept, hasDropped
}

// parseHeader begins a frame, and reports whether it is part of a response.
func (f *responseFilter) parseHeader(header []byte) (isResponse bool) {
	if !f.hasStarted {
		f.hasStarted, f.isHTTP1 = true, bytes.HasPrefix(header, []byte("HTTP/"))
	}
	if f.isHTTP1 {
		return true
	}
	f.remainingLength = int(header[0])<<16 | int(header[1])<<8 | int(header[2])
	switch http2.FrameType(header[3]) {
	case http2.FrameSettings, http2.FramePing, http2.FrameWindowUpdate, http2.FrameGoAway:
		return false
	default:
		return true
	}
}
