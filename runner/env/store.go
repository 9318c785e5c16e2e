package env

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/internal/fasttls"
	"github.com/etcdconform/etcdconform/runner/internal/guard"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/labels"
	"github.com/etcdconform/etcdconform/runner/internal/probe"
	"github.com/etcdconform/etcdconform/runner/internal/rerun"
	"github.com/etcdconform/etcdconform/runner/internal/session"
)

// Store is the target of a ClientSide or Disposable spec: a cluster of its own, or the store of --endpoints.
// Other clients may write to it, so revisions can skip numbers and only the keys under Prefix belong to the spec.
//
// Client, NewClient and Dial confine a ClientSide spec to its own keys and leases, on its own cluster too: any other
// request is not sent, and makes the spec an error. Under --endpoints, a request that exceeds the store's free quota,
// max-txn-ops or max-request-bytes skips the spec.
type Store struct {
	// Client is connected to all endpoints.
	Client *clientv3.Client
	// Prefix is unique to this run of the spec, and ends in a slash.
	Prefix string
	// Endpoints are the client URLs.
	Endpoints []string
	// Files are the client's TLS files.
	Files pki.Files
	// Cluster is the spec's own cluster. It is nil under --endpoints, and in a rerun through a proxy.
	Cluster *framework.Cluster

	guard *guard.Guard
	tls   *tls.Config
	// proxyOptions are the dial options that runner.Proxy.Start returned.
	proxyOptions []grpc.DialOption
}

// cleanupTimeout ends the cleanup on a store that responds but does not delete.
const cleanupTimeout = time.Minute

// Connect starts a cluster as StartCluster does or, under --endpoints, connects to that store and ignores config.
// There the spec's keys and leases are removed when it ends. In a rerun, the store is the proxy in front of the cluster.
func Connect(ctx context.Context, config framework.Config) *Store {
	ginkgo.GinkgoHelper()
	current := session.Current()
	external := current.Job.Store
	s := &Store{Prefix: "/etcdconform/" + rand.Text() + "/"}
	s.guard = &guard.Guard{
		Prefix: s.Prefix, External: external != nil, Abort: current.CancelWithCause,
		Confine: current.Labels.Has(labels.ClientSide) && !current.Labels.Has(labels.Disposable),
	}
	if external == nil {
		s.Cluster = StartCluster(ctx, config)
		s.Endpoints, s.Files = s.Cluster.Endpoints(), s.Cluster.ClientFiles()
		if proxy := rerun.CurrentProxy(); proxy != nil {
			endpoint, options := proxy.Start(ctx, s.Cluster)
			s.Cluster, s.Endpoints, s.proxyOptions = nil, []string{endpoint}, options
		}
	} else {
		s.Endpoints, s.Files = external.Endpoints, pki.Files{CA: external.CACert, Cert: external.Cert, Key: external.Key}
	}
	if strings.HasPrefix(s.Endpoints[0], "https:") {
		var err error
		if s.tls, err = s.Files.LoadClientTLSConfig(); err != nil {
			AbortAsInconclusive(err.Error())
		}
		if external == nil {
			fasttls.RestrictKeyExchange(s.tls)
		}
	}
	if external != nil {
		if external.Quota != nil {
			s.reserveQuota(ctx, *external.Quota)
		}
		// The cleanup has a separate client, since the spec may close or wrap its own.
		ginkgo.DeferCleanup(s.cleanUp, s.NewClient(clientv3.Config{}), ginkgo.NodeTimeout(cleanupTimeout+time.Second))
	}
	s.Client = s.NewClient(clientv3.Config{})
	return s
}

// NewClient creates another client, which closes with the spec. Its endpoints default to all.
func (s *Store) NewClient(config clientv3.Config) *clientv3.Client {
	ginkgo.GinkgoHelper()
	if config.Endpoints == nil {
		config.Endpoints = s.Endpoints
	}
	config.TLS, config.DialOptions = s.tls, slices.Concat(config.DialOptions, s.guard.DialOptions(), s.proxyOptions)
	client, err := framework.NewClient(config)
	gomega.Expect(err).To(gomega.Succeed())
	ginkgo.DeferCleanup(func() { client.Close() })
	return client
}

// Dial opens a gRPC connection to the first endpoint, which closes with the spec.
func (s *Store) Dial(options ...grpc.DialOption) *grpc.ClientConn {
	ginkgo.GinkgoHelper()
	return s.dialEndpoint(s.Endpoints[0], slices.Concat(options, s.guard.DialOptions(), s.proxyOptions)...)
}

func (s *Store) dialEndpoint(endpoint string, options ...grpc.DialOption) *grpc.ClientConn {
	ginkgo.GinkgoHelper()
	conn, err := framework.Dial(endpoint, s.tls, options...)
	gomega.Expect(err).To(gomega.Succeed())
	ginkgo.DeferCleanup(func() { conn.Close() })
	return conn
}

// reserveQuota gives the guard a budget, or skips the spec if the store has no space for it.
func (s *Store) reserveQuota(ctx context.Context, quota job.Quota) {
	ginkgo.GinkgoHelper()
	var conns []*grpc.ClientConn
	for _, endpoint := range s.Endpoints {
		conns = append(conns, s.dialEndpoint(endpoint))
	}
	var err error
	s.guard.Budget, err = guard.NewBudget(ctx, quota, s.Prefix, func(ctx context.Context) (int64, error) {
		return probe.ReadDatabaseSize(ctx, conns)
	})
	gomega.Expect(err).To(gomega.Succeed())
}

func (s *Store) cleanUp(ctx context.Context, client *clientv3.Client) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if err := s.guard.CleanUp(ctx, client); err != nil {
		RecordFinding(fmt.Errorf("%w: %w", framework.ErrCannotJudge, err))
	}
}
