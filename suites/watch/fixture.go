package watch

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// watchFixture is one spec's store, with the model of what the spec has written to it.
type watchFixture struct {
	eventModel
	*env.Store

	ctx     context.Context
	timeout time.Duration
	// dial connects to the first member.
	dial func(...grpc.DialOption) *grpc.ClientConn
	// kv writes through conn, so the member behind a stream on conn has applied every acknowledged write.
	kv              clientv3.KV
	conn            *grpc.ClientConn
	member          string
	compactRevision int64
	sequenceNumber  atomic.Int64
	// isWriting is set while background writes may reach the streams before the model.
	isWriting bool
	// ignoreUnrequestedPrevious is for stores other than etcd. watch.events.previous-values reports that deviation,
	// which would otherwise fail every spec.
	ignoreUnrequestedPrevious bool
	// previousWatchCount and missingPreviousWatchers are the trials and the occurrences of history.WatchFirstPrevious.
	previousWatchCount      int
	missingPreviousWatchers []*watcher
}

// connectFixture returns the fixture for a ClientSide or Disposable spec.
func connectFixture(ctx context.Context, config framework.Config) *watchFixture {
	GinkgoHelper()
	store := env.Connect(ctx, WithMinimumLimits(config))
	f := &watchFixture{Store: store, dial: store.Dial}
	f.ignoreVersions, f.ignoreUnrequestedPrevious = store.Cluster == nil, store.Cluster == nil
	return f.initializeConn(ctx, config, store.Endpoints[0])
}

// startFixture returns the fixture for a spec that controls members or their settings.
func startFixture(ctx context.Context, config framework.Config) *watchFixture {
	GinkgoHelper()
	c := env.StartCluster(ctx, WithMinimumLimits(config))
	f := &watchFixture{Store: &env.Store{Cluster: c, Prefix: "/watch/"}}
	f.dial = func(options ...grpc.DialOption) *grpc.ClientConn { return Must(c.Member(0).Dial(options...)) }
	return f.initializeConn(ctx, config, "")
}

func (f *watchFixture) initializeConn(ctx context.Context, config framework.Config, member string) *watchFixture {
	GinkgoHelper()
	if f.Cluster != nil {
		config, member = f.Cluster.Config(), f.Cluster.Member(0).String()
	}
	f.ctx, f.timeout = ctx, config.Patience()
	f.setConn(f.dial(WithSkipOnRequestLimit(f.Store)), member)
	f.lastRevision = f.readRevision()
	return f
}

func (f *watchFixture) selectMember(m *framework.Member) { f.setConn(m.Conn(), m.String()) }

func (f *watchFixture) setConn(conn *grpc.ClientConn, member string) {
	f.conn, f.member, f.kv = conn, member, clientv3.NewKVFromKVClient(pb.NewKVClient(conn), nil)
}

// readRevision returns the store's revision, which includes other clients' writes.
func (f *watchFixture) readRevision() (revision int64) {
	GinkgoHelper()
	Expect(f.retryOnTransientError(func(ctx context.Context) error {
		response, err := f.kv.Get(ctx, f.Prefix+"absent")
		if err == nil {
			revision = response.Header.GetRevision()
		}
		return err
	})).To(Succeed(), "reading the revision of %s", f.member)
	return revision
}

func (f *watchFixture) compactAt(revision int64, options ...clientv3.CompactOption) {
	GinkgoHelper()
	By(fmt.Sprintf("compacting at revision %d", revision))
	attempts := 0
	Expect(f.retryOnTransientError(func(ctx context.Context) error {
		_, err := f.kv.Compact(ctx, revision, options...)
		if attempts++; attempts > 1 && errors.Is(err, rpctypes.ErrCompacted) {
			return nil // An earlier attempt took effect.
		}
		return err
	})).To(Succeed())
	f.compactRevision = revision
}

// openStream opens a stream to the member that receives the writes.
func (f *watchFixture) openStream() *watchStream {
	GinkgoHelper()
	return f.openStreamOnConn(f.ctx, f.conn, f.member)
}

func (f *watchFixture) openStreamTo(m *framework.Member) *watchStream {
	GinkgoHelper()
	return f.openStreamOnConn(f.ctx, m.Conn(), m.String())
}

// streamWindowBytes is the smallest flow-control window that gRPC allows.
const streamWindowBytes = 64 << 10

// openSmallWindowStream opens a stream that blocks its sender soon after the spec stops reading it.
func (f *watchFixture) openSmallWindowStream() *watchStream {
	GinkgoHelper()
	return f.openStreamOnConn(f.ctx, f.dial(grpc.WithStaticStreamWindowSize(streamWindowBytes)), f.member)
}

// fillStreamBuffers fills the window and the buffers of each unread small-window stream that watches "bulk/".
func (f *watchFixture) fillStreamBuffers() {
	GinkgoHelper()
	f.putNumberedKeys("bulk/", 8, streamWindowBytes)
}

// overflowWatchQueues calls fillStreamBuffers, and then writes more events than etcd queues for a stream, so that
// the streams' watchers become unsynced.
func (f *watchFixture) overflowWatchQueues() {
	GinkgoHelper()
	By("writing while the stream is not read")
	f.fillStreamBuffers()
	f.putNumberedKeys("bulk/small/", 200, 0)
	if f.Cluster == nil {
		return
	}
	if err := f.awaitGauge("etcd_debugging_mvcc_slow_watcher_total", "above 0", func(slow float64) bool { return slow > 0 }); err != nil {
		env.AbortAsInconclusive("no watcher fell behind: " + err.Error())
	}
}

func (f *watchFixture) awaitGauge(name, goal string, isReached func(float64) bool) error {
	m := f.Cluster.Member(0)
	return f.Cluster.Await(f.ctx, fmt.Sprintf("%s of %s to be %s", name, m, goal), func(ctx context.Context) error {
		metrics, err := m.Metrics(ctx)
		if err != nil || isReached(metrics.Sum(name)) {
			return err
		}
		return fmt.Errorf("%v", metrics.Sum(name))
	})
}
