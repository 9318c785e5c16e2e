package history

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
	"github.com/etcdconform/etcdconform/internal/poll"
	"github.com/etcdconform/etcdconform/internal/sleep"
)

// Unthrottled is the rate at which each client sends its next request as soon as it has a response.
const Unthrottled = -1

const defaultRate = 100

// retryDelay follows a failed call, so that a dead member does not cause a busy loop.
const retryDelay = 20 * time.Millisecond

// Member is a server that the workload may call.
type Member struct {
	// Name identifies the member in the history.
	Name string
	// Conn must connect to this member only, as the ActiveConnection of a clientv3 client with one endpoint does.
	Conn grpc.ClientConnInterface
	// Admin is used for compactions and hashes, which need the root role if auth is on. The default is Conn.
	Admin grpc.ClientConnInterface
	// Learner marks a member that gets no requests. Only its final state is read.
	Learner bool
	// Alone says that the member is the only voter of the cluster, running or not. Without it, a stale read that
	// would violate [LoneVoterReads] violates [Monotonic].
	Alone bool
}

func (m Member) getAdminConn() grpc.ClientConnInterface { return cmp.Or(m.Admin, m.Conn) }

// Workload describes the traffic. Only Members is required.
type Workload struct {
	// Members returns the members that run now. It is called often, from several goroutines.
	Members func() []Member
	// Seed determines the requests. The default is 0.
	Seed int64
	// Prefix is the parent of the random key prefix that the workload uses. The default is "/history/".
	Prefix string
	// Clients is the number of concurrent callers. The default is 6.
	Clients int
	// Rate is the number of calls a second of all clients together, or [Unthrottled]. The default is 100. Below that,
	// one more client calls without delay while [Recorder.Flows] waits for writes.
	Rate int
	// Timeout is how long a client waits before it records an unknown outcome. The default is 500 ms. It grows while
	// writes are slow or none is acknowledged, so that a slow cluster makes progress.
	Timeout time.Duration
	// Compaction makes clients compact, which affects the whole key space. The default is false.
	Compaction bool
	// Expiry gives some leases a TTL of 2 s, so that they may expire. The default is false.
	Expiry bool
	// Progress makes watches request progress notifications and resume from them. The default is false.
	Progress bool
}

// newListRequest reads all of the workload's keys, whose names are ASCII.
func (w Workload) newListRequest() Request {
	return Request{Kind: kvmodel.Range, Key: w.Prefix, End: w.Prefix + "~"}
}

// Recorder is a running workload.
type Recorder struct {
	workload  Workload
	startTime time.Time
	// The watchers stop after the clients, so that they deliver the last write.
	clients, watchers *workerGroup

	mu              sync.Mutex
	changed         chan struct{} // closed at the next change of the fields below; nil if no goroutine waits
	history         History
	inFlightCalls   map[string]int   // calls in flight, by member
	watchRevisions  map[string]int64 // the last revision that watches delivered, by member
	coveredRevision int64            // the revision up to which watches cover the history without a gap
	lastWriteTime   time.Duration    // when a write was last acknowledged
	writeLatency    time.Duration    // a moving average over acknowledged writes
	writeWaiters    int              // calls of Flows that need more writes
	lastError       error            // of the last call that failed
}

// Start begins a workload in the background. End it with [Recorder.Finish] or [Recorder.Stop].
func Start(w Workload) *Recorder {
	w.Prefix = cmp.Or(w.Prefix, "/history/") + rand.Text()[:6] + "/"
	w.Clients, w.Rate, w.Timeout = cmp.Or(w.Clients, 6), cmp.Or(w.Rate, defaultRate), cmp.Or(w.Timeout, time.Second/2)
	r := &Recorder{
		workload: w, startTime: time.Now(), clients: newWorkerGroup(), watchers: newWorkerGroup(),
		history: History{Seed: w.Seed, Prefix: w.Prefix}, inFlightCalls: map[string]int{}, watchRevisions: map[string]int64{},
	}
	r.clients.startWorker(r.startWorkers)
	return r
}

// startWorkers reads the base revision, and then starts the watchers and the clients.
func (r *Recorder) startWorkers(ctx context.Context) {
	g := newRequestGenerator(r.workload, r.workload.Clients+1)
	var op Operation
	if poll.Until(ctx, poll.Options{}, func(ctx context.Context) error {
		if op = r.recordCall(ctx, g, r.workload.newListRequest()); op.Outcome != Acknowledged {
			return errors.New(string(op.Outcome))
		}
		return nil
	}) != nil {
		return
	}
	r.updateState(func() { r.history.BaseRevision, r.coveredRevision = op.Result.Revision, op.Result.Revision })
	r.watchers.startWorker(func(ctx context.Context) { r.watchEveryMember(ctx, op.Result.Revision+1) })
	r.clients.startWorker(r.listAndWatch)
	for client := range r.workload.Clients {
		r.clients.startWorker(func(ctx context.Context) { r.runClient(ctx, newRequestGenerator(r.workload, client)) })
	}
	if r.workload.Rate != Unthrottled && r.workload.Rate < defaultRate {
		r.clients.startWorker(func(ctx context.Context) {
			r.runClientOnDemand(ctx, newRequestGenerator(r.workload, r.workload.Clients+2))
		})
	}
}

// runClientOnDemand calls only while Flows needs writes, so that a low rate does not lengthen that wait.
func (r *Recorder) runClientOnDemand(ctx context.Context, g *requestGenerator) {
	for ctx.Err() == nil && r.waitUntil(ctx, func() bool { return r.writeWaiters > 0 }) {
		r.recordGeneratedCall(ctx, g)
	}
}

func (r *Recorder) runClient(ctx context.Context, g *requestGenerator) {
	for ctx.Err() == nil {
		nextCallTime := time.Now().Add(g.generateDelay())
		r.recordGeneratedCall(ctx, g)
		_ = sleep.For(ctx, time.Until(nextCallTime))
	}
}

func (r *Recorder) recordGeneratedCall(ctx context.Context, g *requestGenerator) {
	r.mu.Lock()
	coveredRevision := r.coveredRevision
	r.mu.Unlock()
	g.observeOperation(r.recordCall(ctx, g, g.generateRequest(coveredRevision)))
}

// recordCall sends request to a random voter and records the operation. It avoids a member that already has its
// share of the calls in flight, so that an unresponsive member cannot block all clients.
func (r *Recorder) recordCall(ctx context.Context, g *requestGenerator, request Request) Operation {
	voters := r.listVoters()
	first := int(g.random.Uint32() >> 1)
	if len(voters) == 0 {
		r.updateState(func() { r.lastError = errors.New("no voter is running") })
		_ = sleep.For(ctx, retryDelay)
		return Operation{Outcome: Unknown}
	}
	first %= len(voters)
	getLoad := func(m Member) int { return max(r.inFlightCalls[m.Name], r.workload.Clients/len(voters)-1) }
	r.mu.Lock()
	member := slices.MinFunc(slices.Concat(voters[first:], voters[:first]), func(a, b Member) int { return getLoad(a) - getLoad(b) })
	timeout := r.workload.Timeout + 3*r.writeLatency + (time.Since(r.startTime)-r.lastWriteTime)/4
	r.inFlightCalls[member.Name]++
	r.mu.Unlock()
	defer r.updateState(func() { r.inFlightCalls[member.Name]-- })

	callCtx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	op := Operation{Client: g.client, Member: member.Name, Alone: member.Alone, Request: request, Call: time.Since(r.startTime)}
	result, err := sendRequest(callCtx, member, request)
	op.Return, op.Result, op.Outcome = time.Since(r.startTime), result, classifyOutcome(err)
	if op.Outcome == Unknown {
		op.Error = err.Error()
		defer func() { _ = sleep.For(ctx, retryDelay) }()
	}
	r.updateState(func() {
		r.history.Operations = append(r.history.Operations, op)
		if op.isAcknowledgedWrite() {
			r.lastWriteTime, r.writeLatency = op.Return, (3*r.writeLatency+op.Return-op.Call)/4
		}
		if op.Outcome == Unknown && ctx.Err() == nil {
			r.lastError = fmt.Errorf("%s on %s: %w", request.Kind, member.Name, err)
		}
	})
	return op
}

func (r *Recorder) listVoters() []Member {
	return slices.DeleteFunc(slices.Clone(r.workload.Members()), func(m Member) bool { return m.Learner })
}

// Flows waits until [MinWrites] writes that began after this call are acknowledged, and a watch has delivered them.
func (r *Recorder) Flows(ctx context.Context) error {
	since := time.Since(r.startTime)
	var next, writes int
	var revision int64
	r.updateState(func() { next, r.writeWaiters = len(r.history.Operations), r.writeWaiters+1 })
	hasWrites := r.waitUntil(ctx, func() bool {
		for ; next < len(r.history.Operations) && writes < MinWrites; next++ {
			if op := &r.history.Operations[next]; op.Call >= since && op.isAcknowledgedWrite() {
				writes, revision = writes+1, max(revision, op.Result.Revision)
			}
		}
		return writes == MinWrites
	})
	r.updateState(func() { r.writeWaiters-- })
	if hasWrites && r.waitUntil(ctx, func() bool { return r.coveredRevision >= revision }) {
		return nil
	}
	waited := (time.Since(r.startTime) - since).Round(time.Millisecond)
	r.mu.Lock()
	defer r.mu.Unlock()
	if writes == MinWrites {
		return fmt.Errorf("revision %d was acknowledged, but after %v watches have reached only %d: %w", revision, waited, r.coveredRevision, context.Cause(ctx))
	}
	return fmt.Errorf("the cluster acknowledged %d of %d writes in %v%s: %w", writes, MinWrites, waited, kvmodel.FormatIfSet(" (last error: %v)", r.lastError), context.Cause(ctx))
}

// Stop ends the workload without reading the final state. It may be called more than once.
func (r *Recorder) Stop() {
	r.clients.stopWorkers()
	r.watchers.stopWorkers()
}

func (r *Recorder) updateState(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// waitUntil evaluates condition under the lock after each update. It returns false if ctx ends first.
func (r *Recorder) waitUntil(ctx context.Context, condition func() bool) bool {
	for {
		r.mu.Lock()
		if r.changed == nil {
			r.changed = make(chan struct{})
		}
		met, changed := condition(), r.changed
		r.mu.Unlock()
		if met {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// workerGroup is a set of goroutines that stop together.
type workerGroup struct {
	ctx    context.Context
	cancel context.CancelFunc
	group  sync.WaitGroup
}

func newWorkerGroup() *workerGroup {
	ctx, cancel := context.WithCancel(context.Background())
	return &workerGroup{ctx: ctx, cancel: cancel}
}

func (c *workerGroup) startWorker(job func(context.Context)) { c.group.Go(func() { job(c.ctx) }) }

func (c *workerGroup) stopWorkers() {
	c.cancel()
	c.group.Wait()
}
