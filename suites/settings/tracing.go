package settings

import (
	"context"
	"encoding/hex"
	"net"
	"slices"
	"strings"
	"sync"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	samplingSetting = "distributed-tracing-sampling-rate"
	// parentTraceID identifies the trace of the client that asks for sampling.
	parentTraceID = "0123456789abcdef0123456789abcdef"
)

// span is what the specs check of an exported span.
type span struct{ name, traceID, serviceName, instanceID string }

// traceCollector is an OpenTelemetry collector that keeps the spans which it receives.
type traceCollector struct {
	collectorpb.UnimplementedTraceServiceServer
	mu    sync.Mutex
	spans []span
}

func registerTracingSpecs() {
	Describe("A member", func() {
		It("exports the traces of sampled calls, under its configured names, only with --enable-distributed-tracing", ID("settings.tracing.export"), func(ctx SpecContext) {
			const callCount = 100
			env.RequireSettings(settings.Values{"enable-distributed-tracing": "true", samplingSetting: "1"})
			env.SkipInContainers("a container cannot reach a collector on this machine's loopback interface")
			for _, src := range listSourcesForRenamedSettings() {
				s := newServer(ctx, src)
				collector, address := startTraceCollector(s)
				// collectSpans returns the spans of one put with a sampled parent, and of callCount calls with no parent.
				collectSpans := func(values settings.Values) (puts, calls []span) {
					s.start(ctx, mergeValues(settings.Values{"enable-distributed-tracing": "true", "distributed-tracing-address": address}, values))
					client := pb.NewKVClient(s.Conn())
					Must(client.Put(metadata.AppendToOutgoingContext(ctx, "traceparent", "00-"+parentTraceID+"-0123456789abcdef-01"), newPutRequest(1)))
					for range callCount {
						Must(pb.NewClusterClient(s.Conn()).MemberList(ctx, &pb.MemberListRequest{}))
					}
					StopGracefully(ctx, s) // It exports the remaining spans.
					return collector.takeSpans("KV/Put"), collector.takeSpans("Cluster/MemberList")
				}

				puts, calls := collectSpans(settings.Values{samplingSetting: "1000000", "distributed-tracing-service-name": "store", "distributed-tracing-instance-id": "first"})
				Expect(puts).To(HaveExactElements(span{"etcdserverpb.KV/Put", parentTraceID, "store", "first"}), "the spans of a put with a sampled parent from %s", s)
				Expect(calls).To(HaveLen(callCount), "the sampled calls on %s", s)

				if !src.hasFlagDefaults() {
					continue
				}
				puts, calls = collectSpans(nil)
				Expect(puts).To(HaveExactElements(span{"etcdserverpb.KV/Put", parentTraceID, "etcd", ""}), "the spans of a put with a sampled parent from %s", s)
				Expect(calls).To(BeEmpty(), "the sampled calls on %s", s)
				if src != fromFlags {
					continue
				}

				// A correct sampler is outside these bounds less than once in a billion runs.
				_, calls = collectSpans(settings.Values{samplingSetting: "500000"})
				Expect(len(calls)).To(BeNumerically("~", callCount/2, 31), "the number of sampled calls among %d on %s", callCount, s)

				puts, calls = collectSpans(settings.Values{"enable-distributed-tracing": "false", samplingSetting: "1000000"})
				Expect(append(puts, calls...)).To(BeEmpty(), "the spans from %s", s)
			}
		})
	})
}

// startTraceCollector serves a collector on loopback until the spec ends, and returns it with its address.
func startTraceCollector(s *server) (*traceCollector, string) {
	GinkgoHelper()
	collector, address, grpcServer := &traceCollector{}, s.leaseAddress(), grpc.NewServer()
	collectorpb.RegisterTraceServiceServer(grpcServer, collector)
	socket := Must(net.Listen("tcp", address))
	go func() { _ = grpcServer.Serve(socket) }() // After an error, the spec finds no spans.
	DeferCleanup(grpcServer.Stop)
	return collector, address
}

// Export implements collectorpb.TraceServiceServer.
func (c *traceCollector) Export(_ context.Context, request *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range request.ResourceSpans {
		attributes := map[string]string{}
		for _, attribute := range resource.GetResource().GetAttributes() {
			attributes[attribute.Key] = attribute.GetValue().GetStringValue()
		}
		for _, scope := range resource.ScopeSpans {
			for _, exported := range scope.Spans {
				c.spans = append(c.spans, span{exported.Name, hex.EncodeToString(exported.TraceId), attributes["service.name"], attributes["service.instance.id"]})
			}
		}
	}
	return &collectorpb.ExportTraceServiceResponse{}, nil
}

// takeSpans removes and returns the spans whose name ends with method.
func (c *traceCollector) takeSpans(method string) (taken []span) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.spans = slices.DeleteFunc(c.spans, func(s span) bool {
		if strings.HasSuffix(s.name, method) {
			taken = append(taken, s)
		}
		return strings.HasSuffix(s.name, method)
	})
	return taken
}
