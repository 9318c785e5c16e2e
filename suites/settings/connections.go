package settings

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/internal/sleep"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/rawhttp2"
)

// keepaliveInterval is the shortest interval that gRPC allows a server.
const keepaliveInterval = time.Second

var keepaliveSettings = []string{"grpc-keepalive-interval", "grpc-keepalive-timeout", "grpc-keepalive-min-time"}

func registerConnectionSpecs() {
	Describe("A member", NeedsMutualTLS, func() {
		It("announces --max-concurrent-streams on each gRPC listener", ID("settings.connections.stream-limit"), func(ctx SpecContext) {
			values := settings.Values{"max-concurrent-streams": "7"}
			env.RequireSettings(values)
			for _, s := range listListeningServers(ctx, allSources, "max-concurrent-streams") {
				s.start(ctx, values)
				for _, l := range s.selectListeners(grpcAPI) {
					Expect(Must(l.openHTTP2(ctx)).StreamLimit).To(BeEquivalentTo(7), "SETTINGS_MAX_CONCURRENT_STREAMS from %s", l)
				}
			}
		})

		DescribeTable("pings an idle client after --grpc-keepalive-interval, and drops a silent one after --grpc-keepalive-timeout,",
			func(ctx SpecContext, timeout time.Duration) {
				var listeners []listener
				for _, s := range listListeningServers(ctx, flagsAndFile, keepaliveSettings...) {
					s.start(ctx, settings.Values{"grpc-keepalive-interval": keepaliveInterval.String(), "grpc-keepalive-timeout": timeout.String()})
					listeners = append(listeners, s.selectKeepaliveListeners()...)
				}
				control := listListeningServers(ctx, []source{fromFlags}, keepaliveSettings...)[0]
				control.start(ctx, settings.Values{"grpc-keepalive-interval": keepaliveInterval.String(), "grpc-keepalive-timeout": "0s"})
				controlConn := Must(control.selectKeepaliveListeners()[0].openHTTP2(ctx))

				Expect(checkConcurrently(listeners, func(l listener) error { return l.checkServerPings(ctx, timeout) })).To(Succeed())
				Expect(controlConn.ExchangePing()).To(Succeed(), "%s must neither ping nor drop a client", control)
			},
			Entry("with a short timeout", ID("settings.connections.keepalive"), 2*time.Second),
			// Only a lower bound is certain on a busy machine. This one is above gRPC's default of 20 s.
			Entry("with a timeout above the default", ID("settings.connections.keepalive-timeout"), ReleaseOnly, 35*time.Second),
		)

		It("drops a client that pings more often than --grpc-keepalive-min-time, or without a stream", ID("settings.connections.ping-policy"), func(ctx SpecContext) {
			const minTime = time.Millisecond
			tooManyPings := MatchError(rawhttp2.ErrTooManyPings)
			for _, s := range listListeningServers(ctx, flagsAndFile, keepaliveSettings...) {
				s.start(ctx, nil)
				for _, l := range s.selectKeepaliveListeners() {
					Expect(l.sendPings(ctx, 2*minTime, true)).To(tooManyPings, "frequent pings to %s", l)
				}
				s.start(ctx, settings.Values{"grpc-keepalive-min-time": minTime.String()})
				for _, l := range s.selectKeepaliveListeners() {
					Expect(l.sendPings(ctx, 2*minTime, true)).To(Succeed(), "pings at twice the minimum interval to %s", l)
					Expect(l.sendPings(ctx, 2*minTime, false)).To(tooManyPings, "pings without a stream to %s", l)
				}
			}
		})
	})

	Describe("A member", func() {
		It("drops a silent peer connection after --raft-read-timeout, and never before 5 s", ID("settings.connections.raft-read-timeout"), ReleaseOnly, func(ctx SpecContext) {
			const setting = "raft-read-timeout"
			env.RequireSettings(settings.Values{setting: "1s"})
			var listeners []listener
			for _, timeout := range []string{"1s", "7s"} {
				s := newServers(ctx, fromFlags, framework.Config{Shape: settings.Shape{Peer: settings.Plain}})[0]
				s.start(ctx, settings.Values{setting: timeout})
				listeners = append(listeners, listener{server: s, flag: "listen-peer-urls", scheme: "http", address: strings.TrimPrefix(s.DirectPeerURL(), "http://")})
			}
			Expect(checkConcurrently(listeners, func(l listener) error {
				timeout, _ := time.ParseDuration(l.server.values[setting])
				return l.checkIdleTimeout(ctx, max(timeout, 5*time.Second))
			})).To(Succeed())
		})
	})
}

// selectKeepaliveListeners returns the listeners on which gRPC manages the connections. A TLS listener that also serves
// HTTP uses Go's HTTP/2 server, to which etcd passes no keep-alive setting.
func (s listeningServer) selectKeepaliveListeners() []listener {
	return slices.DeleteFunc(s.selectListeners(grpcAPI), func(l listener) bool { return l.tlsConfig != nil && l.serves(httpAPI) })
}

func checkConcurrently(listeners []listener, check func(listener) error) error {
	var group sync.WaitGroup
	errs := make([]error, len(listeners))
	for index, l := range listeners {
		group.Go(func() {
			if err := check(l); err != nil {
				errs[index] = fmt.Errorf("%s: %w", l, err)
			}
		})
	}
	group.Wait()
	return errors.Join(errs...)
}

// checkServerPings answers no ping, and checks that one comes after keepaliveInterval and the close after timeout more.
func (l listener) checkServerPings(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	waitTimeout, startTime := l.server.cluster.Config().Patience(), time.Now()
	deadline := time.AfterFunc(waitTimeout, cancel)
	defer deadline.Stop()
	conn, err := l.openHTTP2(ctx)
	if err != nil {
		return err
	}
	if _, err := conn.ReadPing(); err != nil {
		return fmt.Errorf("no ping came on an idle connection in %s: %w", time.Since(startTime), err)
	}
	if elapsed := time.Since(startTime); elapsed < keepaliveInterval {
		return fmt.Errorf("a ping came after %s, expected at least %s", elapsed, keepaliveInterval)
	}
	deadline.Reset(timeout + waitTimeout)
	for err == nil {
		_, err = conn.ReadFrame()
	}
	return checkCloseTime(ctx, startTime, keepaliveInterval+timeout)
}

// checkIdleTimeout checks that the listener closes a connection that sends nothing, but not before timeout.
func (l listener) checkIdleTimeout(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout+l.server.cluster.Config().Patience())
	defer cancel()
	startTime := time.Now()
	conn, err := l.dial(ctx)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { conn.Close() })
	_, _ = io.Copy(io.Discard, conn) // A reset is a close too.
	return checkCloseTime(ctx, startTime, timeout)
}

// checkCloseTime is called when a connection has closed. If ctx has ended, the client closed it.
func checkCloseTime(ctx context.Context, startTime time.Time, timeout time.Duration) error {
	switch elapsed := time.Since(startTime); {
	case ctx.Err() != nil:
		return fmt.Errorf("a silent connection is still open after %s, expected a close after %s", elapsed, timeout)
	case elapsed < timeout:
		return fmt.Errorf("a silent connection was closed after %s, expected at least %s", elapsed, timeout)
	}
	return nil
}

// sendPings sends ten pings on a new connection, each at least interval after the answer to the one before. gRPC
// tolerates two pings that come too early.
func (l listener) sendPings(ctx context.Context, interval time.Duration, hasStream bool) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	conn, err := l.openHTTP2(ctx)
	if err == nil && hasStream {
		err = conn.OpenWatchStream(loopbackIP)
	}
	for count := 0; count < 10 && err == nil; count++ {
		err = errors.Join(conn.ExchangePing(), sleep.For(ctx, interval))
	}
	return err
}
