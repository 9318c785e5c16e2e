package kubernetes

import (
	"context"
	"fmt"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/kubernetes/internal/apiserver"
)

func registerProgressSpecs() {
	Describe("A server that Kubernetes trusts by its version", func() {
		It("answers progress requests, also on a watch that was catching up", ID("kubernetes.progress.trust-is-earned"), ClientSide, Smoke, func(ctx SpecContext) {
			s := startAPIServer(ctx, newClusterConfig(3))
			s.expectProgressWhereTrusted(ctx)
			s.skipUnlessTrusted()
		})
	})
}

// expectProgressWhereTrusted checks that each endpoint that the feature checker trusts answers progress requests.
func (s *apiServer) expectProgressWhereTrusted(ctx context.Context) {
	GinkgoHelper()
	const rounds = 3 // A watch catches up within 100 ms, so a request may arrive after it is synced.
	first := apiserver.GetRevision(s.createPod(ctx, "first"))
	last := apiserver.GetRevision(s.createPod(ctx, "last"))
	for _, endpoint := range s.endpoints {
		if !endpoint.Trusted {
			continue
		}
		client := s.newEndpointClient(endpoint.Endpoint)
		expect := func(watchDescription string, from, lastEvent int64) {
			GinkgoHelper()
			Expect(s.requestProgress(ctx, client, from, lastEvent)).To(Succeed(),
				"Kubernetes trusts %s with progress requests, but on a watch %s:", endpoint, watchDescription)
		}
		expect("that is up to date", s.advanceRevision(ctx)+1, 0)
		expect("with events to catch up on", first, last)
		for range rounds {
			expect("that starts in the past and has no events", last+1, 0)
		}
	}
}

const (
	// progressRequestInterval is the watch cache's interval between progress requests.
	progressRequestInterval = 100 * time.Millisecond
	// maxProgressRequests is twice the number that the cache sends before it times out.
	maxProgressRequests = 60
)

// requestProgress watches Pods and requests progress until it reaches the revision of a write to another resource.
// It uses the gRPC stream, on which a response to a request differs from a periodic notification.
func (s *apiServer) requestProgress(ctx context.Context, client *clientv3.Client, from, lastEvent int64) error {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	stream, err := pb.NewWatchClient(client.ActiveConnection()).Watch(ctx)
	if err != nil {
		return err
	}
	pods := s.Prefix + apiserver.ResourcePrefix[1:]
	// Recv reports an error of Send.
	_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: &pb.WatchCreateRequest{
		Key: []byte(pods), RangeEnd: []byte(clientv3.GetPrefixRangeEnd(pods)), StartRevision: from, PrevKv: true, ProgressNotify: true,
	}}})
	sendProgressRequest := func() {
		_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
	}
	sendProgressRequest()
	target, err := apiserver.AdvanceRevision(ctx, client, s.Prefix)
	if err != nil {
		return err
	}
	reached := make(chan error, 1)
	go func() { reached <- receiveProgress(stream, target, lastEvent) }()
	for range maxProgressRequests {
		// The read shows that the server is not merely slow.
		if _, err := client.Get(ctx, pods); err != nil {
			return err
		}
		sendProgressRequest()
		select {
		case err := <-reached:
			return err
		case <-time.After(progressRequestInterval):
		}
	}
	return fmt.Errorf("%d requests brought no progress from revision %d up to %d, though the server answered reads", maxProgressRequests, from, target)
}

func receiveProgress(stream pb.Watch_WatchClient, target, lastEvent int64) error {
	var delivered int64
	for {
		response, err := stream.Recv()
		switch revision := response.GetHeader().GetRevision(); {
		case err != nil:
			return err
		case response.Canceled:
			return fmt.Errorf("the watch was cancelled: %s", response.CancelReason)
		case len(response.Events) > 0:
			delivered = response.Events[len(response.Events)-1].GetKv().GetModRevision()
		case response.Created:
		case delivered < lastEvent && revision >= lastEvent:
			return fmt.Errorf("progress at revision %d came before the event at %d", revision, lastEvent)
		case response.WatchId == clientv3.InvalidWatchID && revision >= target:
			return nil
		}
	}
}
