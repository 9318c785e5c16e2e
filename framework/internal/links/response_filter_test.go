package links

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"
	"pgregory.net/rapid"
)

func TestResponseFilterKeepsWholeFramesHoweverTheyAreSplit(t *testing.T) {
	isControlFrame := map[http2.FrameType]bool{http2.FrameSettings: true, http2.FramePing: true, http2.FrameWindowUpdate: true, http2.FrameGoAway: true}
	rapid.Check(t, func(t *rapid.T) {
		var stream, expected bytes.Buffer
		// The fault begins at this offset. It drops the responses whose header ends after it.
		faultOffset := rapid.IntRange(0, 1000).Draw(t, "faultOffset")
		for range rapid.IntRange(0, 10).Draw(t, "frameCount") {
			frameType, start := http2.FrameType(rapid.IntRange(0, 9).Draw(t, "type")), stream.Len()
			payload := rapid.SliceOfN(rapid.Byte(), 0, 300).Draw(t, "payload")
			require.NoError(t, http2.NewFramer(&stream, nil).WriteRawFrame(frameType, 0, 1, payload))
			if isControlFrame[frameType] || start+frameHeaderLength <= faultOffset {
				expected.Write(stream.Bytes()[start:])
			}
		}
		var filter responseFilter
		var actual bytes.Buffer
		hasLostBytes, streamLength := false, stream.Len()
		for offset := 0; offset < streamLength; {
			length := rapid.IntRange(1, 400).Draw(t, "length")
			if offset < faultOffset {
				length = min(length, faultOffset-offset)
			}
			kept, hasDropped := filter.filterBytes(stream.Next(length), offset >= faultOffset)
			actual.Write(kept)
			offset, hasLostBytes = offset+length, hasLostBytes || hasDropped
		}
		require.Equal(t, expected.String(), actual.String())
		require.Equal(t, expected.Len() < streamLength, hasLostBytes)
	})
}

func TestResponseFilterDropsAllOfHTTP1(t *testing.T) {
	const response = "HTTP/1.1 200 OK\r\n\r\n"
	var filter responseFilter
	kept, hasDropped := filter.filterBytes([]byte(response), false)
	require.Equal(t, response, string(kept))
	require.False(t, hasDropped)
	kept, hasDropped = filter.filterBytes([]byte(response), true)
	require.Empty(t, kept)
	require.True(t, hasDropped)
}
