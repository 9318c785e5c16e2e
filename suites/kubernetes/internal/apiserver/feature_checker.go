package apiserver

import (
	"context"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/feature"
)

// EndpointSupport is the decision of the API server's feature checker on one endpoint.
type EndpointSupport struct {
	// Endpoint is the client URL, and Version is the version in its status.
	Endpoint, Version string
	// Trusted says that the API server would rely on progress requests.
	Trusted bool
}

func (t EndpointSupport) String() string {
	return fmt.Sprintf("%s (version %q)", t.Endpoint, t.Version)
}

// ResetFeatureChecker simulates the start of an API server: it replaces the process's feature checker, and waits until
// that has checked every endpoint.
func ResetFeatureChecker(ctx context.Context, client *clientv3.Client) (endpoints []EndpointSupport, err error) {
	trusted := true
	for _, endpoint := range client.Endpoints() {
		status, err := RetryCall(ctx, func(bool) (*clientv3.StatusResponse, error) { return client.Status(ctx, endpoint) })
		if err != nil {
			return nil, fmt.Errorf("status of %s: %w", endpoint, err)
		}
		support := EndpointSupport{Endpoint: endpoint, Version: status.Version}
		if support.Trusted, err = isVersionTrusted(ctx, support); err != nil {
			return nil, err
		}
		endpoints, trusted = append(endpoints, support), trusted && support.Trusted
	}
	checker := feature.NewDefaultFeatureSupportChecker()
	if !trusted {
		if checker, err = newSupportingChecker(ctx); err != nil {
			return nil, err
		}
	}
	feature.DefaultFeatureSupportChecker = checker
	checker.CheckClient(ctx, client, storage.RequestWatchProgress)
	return endpoints, waitForChecker(ctx, func() bool { return checker.Supports(storage.RequestWatchProgress) == trusted })
}

// isVersionTrusted uses two checkers, since a checker decides asynchronously and reports false until then. Either the
// new checker changes to true, or the one that reports true changes to false.
func isVersionTrusted(ctx context.Context, endpoint EndpointSupport) (bool, error) {
	undecided := feature.NewDefaultFeatureSupportChecker()
	supporting, err := newSupportingChecker(ctx)
	if err != nil {
		return false, err
	}
	undecided.CheckClient(ctx, fakeStatusClient(endpoint), storage.RequestWatchProgress)
	supporting.CheckClient(ctx, fakeStatusClient(endpoint), storage.RequestWatchProgress)
	err = waitForChecker(ctx, func() bool {
		return undecided.Supports(storage.RequestWatchProgress) || !supporting.Supports(storage.RequestWatchProgress)
	})
	return undecided.Supports(storage.RequestWatchProgress), err
}

// newSupportingChecker returns a checker that reports support until it checks an unsupported endpoint.
func newSupportingChecker(ctx context.Context) (feature.FeatureSupportChecker, error) {
	checker := feature.NewDefaultFeatureSupportChecker()
	checker.CheckClient(ctx, fakeStatusClient{Endpoint: "none", Version: "99.0.0"}, storage.RequestWatchProgress)
	return checker, waitForChecker(ctx, func() bool { return checker.Supports(storage.RequestWatchProgress) })
}

func waitForChecker(ctx context.Context, isDecided func() bool) error {
	if err := WaitUntil(ctx, isDecided); err != nil {
		return fmt.Errorf("waiting for the API server's feature checker: %w", err)
	}
	return nil
}

// fakeStatusClient replays an endpoint's status to a checker.
type fakeStatusClient EndpointSupport

func (r fakeStatusClient) Endpoints() []string { return []string{r.Endpoint} }

func (r fakeStatusClient) Status(context.Context, string) (*clientv3.StatusResponse, error) {
	return &clientv3.StatusResponse{Version: r.Version}, nil
}

// SupportsRangeStream is false once a store has declined RangeStream, so that lists are paged.
func SupportsRangeStream() bool {
	return feature.DefaultFeatureSupportChecker.Supports(storage.RangeStream)
}
