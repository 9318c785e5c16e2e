package proxy

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// echoServer stands in for a member behind the gateway, which relays any bytes. It sends its address and a newline,
// echoes one line, and closes the connection.
type echoServer struct {
	net.Listener
	address   string
	openCount atomic.Int64
}

func (s *echoServer) startListening() {
	GinkgoHelper()
	listener := Must(net.Listen("tcp", s.address))
	s.Listener = listener
	DeferCleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			s.openCount.Add(1)
			go func() {
				defer s.openCount.Add(-1)
				defer conn.Close()
				fmt.Fprintln(conn, s.address)
				line, _ := bufio.NewReader(conn).ReadString('\n')
				fmt.Fprint(conn, line)
			}()
		}
	}()
}

// startEchoGateway starts a gateway in front of serverCount echo servers.
func startEchoGateway(ctx context.Context, serverCount int, retryDelay string) (*proxy, []*echoServer) {
	GinkgoHelper()
	c := newCluster(ctx, framework.Config{})
	var servers []*echoServer
	var endpoints []string
	for i := range serverCount {
		server := &echoServer{address: leaseAddress(c)}
		server.startListening()
		servers, endpoints = append(servers, server), append(endpoints, []string{"", "http://", "https://"}[i%3]+server.address)
	}
	return startGateway(ctx, c, settings.Values{"endpoints": strings.Join(endpoints, ","), "retry-delay": retryDelay}), servers
}

// connectToEcho returns a connection through the gateway, and the address of the server that accepted it. The address
// is empty if the gateway closed the connection.
func (p *proxy) connectToEcho() (net.Conn, string) {
	GinkgoHelper()
	conn := Must(net.Dial("tcp", p.address))
	Expect(conn.SetDeadline(time.Now().Add(p.cluster.Config().Patience()))).To(Succeed())
	line, err := bufio.NewReader(conn).ReadString('\n')
	Expect(err).To(Or(Succeed(), MatchError(io.EOF)), "reading from a connection to the gateway")
	return conn, strings.TrimSpace(line)
}

// countConnections makes connectionCount connections in turn, and counts them by the address of their server.
func (p *proxy) countConnections(connectionCount int) map[string]int {
	GinkgoHelper()
	counts := map[string]int{}
	for range connectionCount {
		conn, address := p.connectToEcho()
		conn.Close()
		counts[address]++
	}
	return counts
}

func registerGatewaySpecs() {
	Describe("The gateway", func() {
		It("gives connections to its endpoints in turn, and closes each side when the other closes", ID("proxy.gateway.balancing"), func(ctx SpecContext) {
			p, servers := startEchoGateway(ctx, 3, "1m")
			// The connection that found the listener may take its turn among the first ones.
			Eventually(ctx, p.countConnections).WithArguments(6).Should(Equal(map[string]int{servers[0].address: 2, servers[1].address: 2, servers[2].address: 2}))
			conn, _ := p.connectToEcho()
			defer conn.Close()
			line := strings.Repeat("0123456789", 100<<10) + "\n"
			Must(io.WriteString(conn, line))
			Expect(string(Must(io.ReadAll(conn))) == line).To(BeTrue(), "the echo of a line of %d bytes differs from it", len(line)) //nolint:ginkgolinter // Equal would print both.
			for _, server := range servers {
				Eventually(ctx, server.openCount.Load).Should(BeZero(), "the open connections of %s, whose clients have closed them", server.address)
			}
		})

		It("skips an endpoint that is down, and uses it again after --retry-delay and not before", ID("proxy.gateway.failover"), func(ctx SpecContext) {
			for _, retryDelay := range []string{"1h", "100ms"} {
				By("using a retry delay of " + retryDelay)
				p, servers := startEchoGateway(ctx, 2, retryDelay)
				Expect(servers[0].Close()).To(Succeed())
				Expect(p.countConnections(4)).To(Equal(map[string]int{servers[1].address: 4}), "the connections while %s is down", servers[0].address)
				Expect(servers[1].Close()).To(Succeed())
				Expect(p.countConnections(2)).To(Equal(map[string]int{"": 2}), "the connections while every endpoint is down")
				servers[0].startListening()
				if retryDelay == "1h" {
					Expect(p.countConnections(2)).To(Equal(map[string]int{"": 2}), "the connections before the delay has passed")
					continue
				}
				Eventually(ctx, p.countConnections).WithArguments(2).Should(Equal(map[string]int{servers[0].address: 2}))
				servers[1].startListening()
				Eventually(ctx, p.countConnections).WithArguments(2).Should(Equal(map[string]int{servers[0].address: 1, servers[1].address: 1}))
			}
		})
	})
}
