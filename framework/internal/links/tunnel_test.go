package links

import (
	"context"
	"io"
	"net"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestJitterVariesDelayAndKeepsByteOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const byteCount, interval = 200, 10 * time.Millisecond
		var network Network
		fault := &Fault{Matches: func(Link) bool { return true }, Delay: 5 * interval, Jitter: 10 * interval}
		network.InjectFault(fault)
		sender, inbound := net.Pipe()
		outbound, receiver := net.Pipe()
		connection := &tunnel{caller: inbound, callee: outbound}
		connection.ctx, connection.cancel = context.WithCancel(t.Context())
		go network.forwardDirection(connection, Link{}, inbound, outbound)
		startTime := time.Now()
		go func() {
			defer sender.Close()
			for i := range byte(byteCount) {
				_, _ = sender.Write([]byte{i})
				time.Sleep(interval)
			}
		}()

		var delays []time.Duration
		buffer := make([]byte, 1)
		for i := range byte(byteCount) {
			_, err := receiver.Read(buffer)
			require.NoError(t, err)
			require.Equal(t, i, buffer[0])
			delays = append(delays, time.Since(startTime)-time.Duration(i)*interval)
		}
		_, err := receiver.Read(buffer)
		require.ErrorIs(t, err, io.EOF)
		require.GreaterOrEqual(t, slices.Min(delays), fault.Delay)
		require.LessOrEqual(t, slices.Max(delays), fault.Delay+fault.Jitter)
		require.Greater(t, slices.Max(delays)-slices.Min(delays), fault.Jitter/4)
		require.True(t, network.HasAffectedTraffic(fault))
	})
}
