package proxy

import (
	"context"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"golang.org/x/net/http2"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/rawhttp2"
)

// pingTimeout exceeds the default of 20 s, so a lower bound on time shows that the flag was applied.
const pingTimeout = 22 * time.Second

// expectPingTimeout waits until the proxy closes c, which must follow a ping and at least minIdleTime.
func (c *rawConn) expectPingTimeout(ctx context.Context, minIdleTime time.Duration) {
	GinkgoHelper()
	var idleTime time.Duration
	Eventually(ctx, c.closed).WithTimeout(minIdleTime+framework.Config{}.Patience()).Should(Receive(&idleTime), "the proxy must close a connection that answers no ping")
	Expect(c.wasPinged.Load()).To(BeTrue(), "the proxy closed a connection without a ping")
	// gRPC measures the idle time with the wall clock.
	const tolerance = 500 * time.Millisecond
	Expect(idleTime).To(BeNumerically(">=", minIdleTime-tolerance), "the idle time after which the proxy closed a connection")
}

func (c *rawConn) expectNoPing(description string) {
	GinkgoHelper()
	Expect(c.wasPinged.Load()).To(BeFalse(), "the proxy sent a ping %s", description)
	Expect(c.closed).NotTo(Receive(), "the proxy closed an idle connection %s", description)
}

func registerConnectionSpecs() {
	Describe("The gRPC proxy", func() {
		It("disconnects a client that pings more often than --grpc-keepalive-min-time allows, and no other", ID("proxy.connections.ping-rate"), func(ctx SpecContext) {
			exchangePings := func(minTime string) (err error) {
				conn := new(mockMember).startProxy(ctx, settings.Values{"grpc-keepalive-min-time": minTime}).dialRawConn()
				for i := 0; i < 10 && err == nil; i++ {
					err = conn.ExchangePing()
				}
				return err
			}
			Expect(exchangePings("1ns")).To(Succeed(), "pings with a minimum interval of 1ns")
			Expect(exchangePings("1h")).To(MatchError(rawhttp2.ErrTooManyPings), "pings with a minimum interval of 1h")
		})

		It("pings an idle client after --grpc-keepalive-interval, and disconnects it after --grpc-keepalive-timeout", ID("proxy.connections.client-pings"), ReleaseOnly, func(ctx SpecContext) {
			connectIdleClient := func(flags settings.Values) *rawConn {
				conn := new(mockMember).startProxy(ctx, flags).dialRawConn()
				Expect(conn.socket.SetDeadline(time.Time{})).To(Succeed())
				go conn.readFrames(func(*http2.MetaHeadersFrame) {})
				return conn
			}
			disabled := connectIdleClient(settings.Values{"grpc-keepalive-interval": "0"})
			enabled := connectIdleClient(settings.Values{"grpc-keepalive-interval": "1s", "grpc-keepalive-timeout": pingTimeout.String()})
			enabled.expectPingTimeout(ctx, time.Second+pingTimeout)
			disabled.expectNoPing("with an interval of 0")
		})

		It("pings an idle member as --dial-keepalive-time, --dial-keepalive-timeout and --permit-without-stream say", ID("proxy.connections.member-pings"), ReleaseOnly, func(ctx SpecContext) {
			const interval = 10 * time.Second // This is gRPC's minimum.
			disabled := acceptRawConn(ctx, nil, true)
			withoutStream := acceptRawConn(ctx, settings.Values{"dial-keepalive-time": interval.String()}, false)
			withStream := acceptRawConn(ctx, settings.Values{"dial-keepalive-time": interval.String(), "dial-keepalive-timeout": "1s"}, true)
			permitted := acceptRawConn(ctx, settings.Values{
				"dial-keepalive-time": interval.String(), "dial-keepalive-timeout": pingTimeout.String(), "permit-without-stream": "true",
			}, false)
			withStream.expectPingTimeout(ctx, interval+time.Second)
			permitted.expectPingTimeout(ctx, interval+pingTimeout)
			disabled.expectNoPing("by default")
			withoutStream.expectNoPing("without a stream or --permit-without-stream")
		})

		It("announces --max-concurrent-streams to its clients, and no practical limit by default", ID("proxy.connections.stream-limit"), func(ctx SpecContext) {
			const minDefaultLimit = 1 << 20
			defaultLimit := new(mockMember).startProxy(ctx, nil).dialRawConn().StreamLimit
			Expect(defaultLimit).To(Or(BeZero(), BeNumerically(">=", minDefaultLimit)), "the default limit on concurrent streams")
			limit := new(mockMember).startProxy(ctx, settings.Values{"max-concurrent-streams": "7"}).dialRawConn().StreamLimit
			if limit == defaultLimit {
				FailWithCode(streamLimitIgnoredCode, "the proxy announced no limit on concurrent streams with --max-concurrent-streams=7")
			}
			Expect(limit).To(BeEquivalentTo(7), "the limit on concurrent streams")
		})
	})
}
