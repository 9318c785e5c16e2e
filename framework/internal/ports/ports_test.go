package ports

import (
	"net"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestLeaseIsExclusiveAndLeavesTCPPortFree(t *testing.T) {
	lease, err := AcquireLease("127.0.0.1")
	require.NoError(t, err)
	defer lease.Release()
	_, err = AcquirePort("127.0.0.1", lease.Port)
	require.Error(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(lease.Port))
	require.NoError(t, err)
	defer listener.Close()

	lease.Release()
	_, err = AcquirePort("127.0.0.1", lease.Port)
	require.Error(t, err, "another program listens there")
}

func TestErrorNamesUnavailableAddress(t *testing.T) {
	_, err := AcquireLease("192.0.2.1") // Only bound to, never dialled.
	require.ErrorContains(t, err, "192.0.2.1")
}
