// Package guard intercepts a spec's calls to a store that may be in production use. It confines the spec to its own
// keys and leases, keeps its writes within the store's quota, deletes its keys afterwards, and distinguishes an
// unimplemented call from a wrong response.
package guard

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework"
)

// Guard intercepts the connections of one spec.
type Guard struct {
	// Prefix is the prefix of the spec's keys.
	Prefix string
	// Confine rejects requests that access more than the spec's keys and leases.
	Confine bool
	// External is set if the store outlives the spec and need not implement all of etcd's API.
	External bool
	// Budget, if not nil, must grant the space for each write before the write is sent.
	Budget *Budget
	// Abort records cause as a finding and cancels the spec, however the spec handles the call's error.
	Abort func(cause error)

	mu            sync.Mutex
	leases        map[int64]leaseState
	closed        bool
	skipCause     error
	pendingWrites sync.WaitGroup
}

// DialOptions returns the options that install the guard on a connection.
func (g *Guard) DialOptions() []grpc.DialOption {
	return []grpc.DialOption{grpc.WithChainUnaryInterceptor(g.interceptUnary), grpc.WithChainStreamInterceptor(g.interceptStream)}
}

func (g *Guard) interceptUnary(ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if err := g.checkScope(method, request); err != nil {
		return err
	}
	if g.External && createsState(method) && ctx.Value(cleanupKey{}) == nil {
		if err := g.beginWrite(); err != nil {
			return err
		}
		defer g.pendingWrites.Done()
		if err := g.Budget.chargeRequest(ctx, request); err != nil {
			return g.abortSpec(err)
		}
		var cancel context.CancelFunc
		ctx, cancel = delayCancellation(ctx)
		defer cancel()
	}
	err := invoke(ctx, method, request, response, conn, options...)
	if err == nil {
		g.trackLeases(request, response)
	}
	return g.classifyError(method, request, err)
}

func (g *Guard) checkScope(method string, request any) error {
	if !g.Confine {
		return nil
	}
	err := scope{prefix: g.Prefix, ownsLease: g.ownsLease}.checkRequest(request)
	if err == nil {
		return nil
	}
	err = fmt.Errorf("%w: the spec is labelled client-side, but its %s call %w; the call was not sent", framework.ErrCannotJudge, path.Base(method), err)
	g.Abort(err)
	return status.Error(codes.PermissionDenied, err.Error())
}

// abortSpec calls Abort, and returns cause. After a skip, later writes and cancelled calls fail with the first cause,
// so that concurrent assertions are classified as skipped too.
func (g *Guard) abortSpec(cause error) error {
	g.mu.Lock()
	if errors.Is(cause, framework.ErrUnsupported) {
		if g.skipCause == nil {
			g.skipCause = cause
		}
		cause = g.skipCause
	}
	g.mu.Unlock()
	g.Abort(cause)
	return cause
}

// classifyError gives a type to the errors of an external store that do not indicate a wrong response.
func (g *Guard) classifyError(method string, request any, err error) error {
	if !g.External || err == nil {
		return err
	}
	g.mu.Lock()
	skipCause := g.skipCause
	g.mu.Unlock()
	switch response, limit := status.Convert(err), findExceededLimit(method, request, err); {
	case skipCause != nil && response.Code() == codes.Canceled:
		return skipCause
	case limit != "":
		return g.abortSpec(newUnsupportedError(response.Code(), "a %s request exceeds the store's %s: %s", path.Base(method), limit, response.Message()))
	case errors.Is(rpctypes.Error(err), rpctypes.ErrNoSpace):
		return g.abortSpec(fmt.Errorf("%w: the store ran out of space during the run: %w", framework.ErrCannotJudge, err))
	case !isUnimplemented(err):
		return err
	case isRequiredByKubernetes(method, request):
		g.Abort(fmt.Errorf("the store does not implement a %s call that Kubernetes makes: %s", path.Base(method), response.Message()))
		return err
	default:
		return newUnimplementedError(method, response)
	}
}

// minRequestLimit is the lowest plausible max-request-bytes. A store that rejects a smaller request as too large is faulty.
const minRequestLimit = 1 << 10

// findExceededLimit returns the name of the setting that made the store reject a request, or "".
func findExceededLimit(method string, request any, err error) string {
	message, _ := request.(proto.Message)
	// gRPC rejects a request that exceeds the limit by more than 512 KiB before etcd receives it.
	tooLarge := errors.Is(rpctypes.Error(err), rpctypes.ErrRequestTooLarge) ||
		status.Code(err) == codes.ResourceExhausted && strings.Contains(err.Error(), "larger than max")
	switch {
	case tooLarge && proto.Size(message) > minRequestLimit:
		return "max-request-bytes"
	case errors.Is(rpctypes.Error(err), rpctypes.ErrTooManyOps) && method == pb.KV_Txn_FullMethodName && !isRequiredByKubernetes(method, request):
		return "max-txn-ops"
	}
	return ""
}

// unsupportedError matches framework.ErrUnsupported. It has a gRPC status, so clientv3 returns it unchanged.
type unsupportedError struct{ status *status.Status }

func newUnsupportedError(code codes.Code, format string, args ...any) error {
	return unsupportedError{status.Newf(code, format, args...)}
}

func newUnimplementedError(method string, response *status.Status) error {
	return newUnsupportedError(response.Code(), "unsupported by this store: %s: %s", path.Base(method), response.Message())
}

func (e unsupportedError) Error() string              { return e.status.Message() }
func (e unsupportedError) GRPCStatus() *status.Status { return e.status }
func (unsupportedError) Is(target error) bool         { return target == framework.ErrUnsupported }

// createsState reports whether a unary method can create keys or leases.
func createsState(method string) bool {
	switch path.Base(method) {
	case "Put", "Txn", "LeaseGrant", "Lock", "Campaign", "Proclaim":
		return true
	}
	return false
}

// beginWrite counts a pending write, unless the spec has ended.
func (g *Guard) beginWrite() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case g.skipCause != nil:
		return g.skipCause
	case g.closed:
		return status.Error(codes.Canceled, "the spec has ended")
	}
	g.pendingWrites.Add(1)
	return nil
}

// writeGracePeriod is how long a write may continue after its caller's context is cancelled.
const writeGracePeriod = 2 * time.Second

// delayCancellation returns a context that is cancelled writeGracePeriod after ctx, and keeps its deadline. A cancelled
// write could be applied after the cleanup, and a cancelled grant would leave a lease with an unknown id.
func delayCancellation(ctx context.Context) (context.Context, context.CancelFunc) {
	if ctx.Err() != nil {
		return ctx, func() {}
	}
	detached, cancel := context.WithCancel(context.WithoutCancel(ctx))
	cancelDeadline := func() {}
	if deadline, set := ctx.Deadline(); set {
		detached, cancelDeadline = context.WithDeadline(detached, deadline)
	}
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(writeGracePeriod, cancel) })
	return detached, func() { stop(); cancelDeadline(); cancel() }
}
