// Package ports reserves TCP ports across processes.
package ports

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

// The range lies below the ephemeral ports of Linux, macOS and Windows, and below Kubernetes' node ports.
const (
	firstPort = 12000
	portCount = 18000
)

// Lease reserves a TCP port by binding the UDP port with the same number. That needs no lock file, works across users,
// leaves the TCP port free for a member across restarts, and ends when the process exits.
type Lease struct {
	// Port is the reserved TCP port.
	Port      int
	udpSocket net.PacketConn
}

// AcquireLease reserves a port on which host can listen.
func AcquireLease(host string) (*Lease, error) {
	err := CheckAvailable(host, 0)
	if err != nil {
		return nil, fmt.Errorf("this machine cannot listen on %s: %w", host, err)
	}
	start := rand.IntN(portCount)
	for i := range portCount {
		var lease *Lease
		if lease, err = AcquirePort(host, firstPort+(start+i)%portCount); err == nil {
			return lease, nil
		}
	}
	return nil, fmt.Errorf("no port from %d to %d is free on %s: %w", firstPort, firstPort+portCount-1, host, err)
}

// AcquirePort reserves the given port if host can listen on it.
func AcquirePort(host string, port int) (*Lease, error) {
	hold, err := net.ListenPacket("udp4", "127.0.0.1:"+strconv.Itoa(port))
	if err != nil {
		return nil, err
	}
	if err := CheckAvailable(host, port); err != nil {
		hold.Close()
		return nil, err
	}
	return &Lease{Port: port, udpSocket: hold}, nil
}

// CheckAvailable returns an error if host cannot listen on the TCP port.
func CheckAvailable(host string, port int) error {
	probe, err := net.Listen("tcp", net.JoinHostPort(host, strconv.Itoa(port)))
	if err != nil {
		return err
	}
	return probe.Close()
}

// Release ends the reservation.
func (l *Lease) Release() { l.udpSocket.Close() }
