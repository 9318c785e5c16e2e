package bootstrap

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

func registerStalledClientSpecs() {
	DescribeTable("On SIGTERM, a member does not wait for stalled clients", Injects(framework.FaultGracefulStop),
		func(ctx SpecContext, shape settings.Shape) {
			if shape.HTTPListener {
				requireHTTPListener()
			}
			c := env.StartCluster(ctx, calls.WithRequiredSettings(framework.Config{Shape: shape}))
			calls.WriteDataset(ctx, c)
			m := c.Member(0)
			unaffected, affected := []calls.Stream{calls.UnreadWatch, calls.UnreadSnapshot}, []calls.Stream{calls.SilentClientConnection}
			// gRPC is served by Go's HTTP/2 server only if it shares a TLS port with HTTP.
			if shape := c.Config().Shape; shape.Client != settings.Plain && !shape.HTTPListener {
				unaffected, affected = affected, unaffected
			}
			Expect(stopWithStalledClients(ctx, c, m, append(unaffected, calls.SilentPeerConnection))).To(Succeed())
			expectRestartWithDataset(ctx, c, m)
			env.RecordFinding(NewViolation(codeStalledShutdown, stopWithStalledClients(ctx, c, m, affected)))
		},
		Entry("on a TLS port", ID("bootstrap.shutdown.stalled-clients.tls"), ReleaseOnly, settings.Shape{}),
		Entry("on a port without TLS", ID("bootstrap.shutdown.stalled-clients.plain"), ReleaseOnly, settings.Shape{Client: settings.Plain, Peer: settings.Plain}),
		Entry("on a port that serves only gRPC", ID("bootstrap.shutdown.stalled-clients.grpc-listener"), ReleaseOnly, settings.Shape{HTTPListener: true}),
	)
}

// stopWithStalledClients returns an error if m exits only after the clients have disconnected. If m crashes, or does not
// exit then either, the spec fails.
func stopWithStalledClients(ctx context.Context, c *framework.Cluster, m *framework.Member, streams []calls.Stream) error {
	GinkgoHelper()
	client := calls.NewClient(c, m)
	var names []string
	for _, stream := range streams {
		Expect(GetError(stream.Open(ctx, client))).To(Succeed(), "opening %s", stream.Name)
		names = append(names, stream.Name)
	}
	// Once this call has a response, the member has accepted the earlier connections to its client port.
	Expect(calls.Status.Invoke(ctx, calls.NewClient(c, m))).To(Succeed())
	if m.Stop(ctx) == nil {
		return nil
	}
	client.Disconnect()
	Expect(GetError(m.AwaitExit(ctx))).To(Succeed())
	return fmt.Errorf("%s still ran %s after SIGTERM, and exited once these ended: %q", m, c.Config().Patience(), names)
}
