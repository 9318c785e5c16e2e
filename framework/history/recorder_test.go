package history_test

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/framework"
	_ "github.com/etcdconform/etcdconform/framework/embedded"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
	"github.com/etcdconform/etcdconform/framework/history"
	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

func startEtcd(t *testing.T) *framework.Member {
	t.Parallel()
	return etcdtest.Start(t, framework.Config{Binary: etcdtest.Binary(t, "embedded")}).Member(0)
}

func startRecorder(t *testing.T, w history.Workload, conns ...grpc.ClientConnInterface) *history.Recorder {
	var members []history.Member
	for i, conn := range conns {
		members = append(members, history.Member{Name: string(rune('a' + i)), Conn: conn})
	}
	w.Members, w.Rate = func() []history.Member { return members }, cmp.Or(w.Rate, 1000)
	recorder := history.Start(w)
	t.Cleanup(recorder.Stop)
	return recorder
}

func waitForWrites(t *testing.T, recorder *history.Recorder, times int) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for range times {
		require.NoError(t, recorder.Flows(ctx))
	}
}

func getError[T any](_ T, err error) error { return err }

func TestCheckAcceptsEtcdWithCrashAndConcurrentWorkload(t *testing.T) {
	m := startEtcd(t)
	recorder := startRecorder(t, history.Workload{Compaction: true, Progress: true}, m.Conn())
	otherRecorder := startRecorder(t, history.Workload{Seed: 1}, m.Conn())
	waitForWrites(t, recorder, 20)
	otherRecorder.Stop()
	require.NoError(t, m.Kill())
	require.NoError(t, m.Start(t.Context()))
	waitForWrites(t, recorder, 20)
	h := recorder.Finish(t.Context())
	require.NoError(t, history.Check(t.Context(), h))
	for _, kind := range []kvmodel.Kind{kvmodel.Put, kvmodel.Range, kvmodel.Delete, kvmodel.Txn, kvmodel.Grant, kvmodel.Revoke, kvmodel.Compact} {
		if !slices.ContainsFunc(h.Operations, func(op history.Operation) bool { return op.Request.Kind == kind && op.Outcome == history.Acknowledged }) {
			t.Errorf("no %s was acknowledged", kind)
		}
	}
}

func TestFlowsDoesNotDependOnALowRate(t *testing.T) {
	// Each of these clients calls once, and then waits at least 50 s, which is past the timeout of waitForWrites.
	recorder := startRecorder(t, history.Workload{Rate: 1, Clients: 100}, startEtcd(t).Conn())
	waitForWrites(t, recorder, 30)
	require.NoError(t, history.Check(t.Context(), recorder.Finish(t.Context())))
}

func TestCheckDetectsWrongCount(t *testing.T) {
	conn, err := startEtcd(t).Dial(grpc.WithUnaryInterceptor(
		func(ctx context.Context, method string, request, response any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			err := invoke(ctx, method, request, response, conn, options...)
			if page, is := response.(*pb.RangeResponse); is {
				page.Count = int64(len(page.Kvs))
			}
			return err
		}))
	require.NoError(t, err)
	recorder := startRecorder(t, history.Workload{}, conn)
	waitForWrites(t, recorder, 30)
	checkErr := history.Check(t.Context(), recorder.Finish(t.Context()))
	if _, caught := errors.AsType[*history.Violation](checkErr); !caught {
		t.Fatalf("unexpected result: %v", checkErr)
	}
}

// previousValueFilter removes the previous values from the first events of a watch stream.
type previousValueFilter struct {
	grpc.ClientStream
	shouldRemove func() bool
	done         bool
}

func (f *previousValueFilter) RecvMsg(message any) error {
	err := f.ClientStream.RecvMsg(message)
	response := message.(*pb.WatchResponse)
	if response.Created {
		response.Header.Revision = math.MaxInt64
	}
	if !f.done && slices.ContainsFunc(response.Events, func(e *mvccpb.Event) bool { return e.PrevKv != nil }) {
		if f.done = true; f.shouldRemove() {
			for _, event := range response.Events {
				event.PrevKv = nil
			}
		}
	}
	return err
}

func TestFinishAddsTrialsForMissingPreviousValues(t *testing.T) {
	for name, isFrequent := range map[string]bool{"once": false, "in every watch": true} {
		t.Run(name, func(t *testing.T) {
			var count atomic.Int32
			conn, err := startEtcd(t).Dial(grpc.WithStreamInterceptor(
				func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
					stream, err := open(ctx, desc, conn, method, options...)
					return &previousValueFilter{ClientStream: stream, shouldRemove: func() bool { return count.Add(1) == 1 || isFrequent }}, err
				}))
			require.NoError(t, err)
			recorder := startRecorder(t, history.Workload{}, conn)
			waitForWrites(t, recorder, 5)
			violations, err := history.ListViolations(t.Context(), recorder.Finish(t.Context()))
			require.NoError(t, err)
			require.Len(t, violations, 1)
			race, known := violations[0], defects.ListShared()
			defect := known[slices.IndexFunc(known, func(defect defects.Known) bool { return defect.Code == race.Code() })]
			require.Equal(t, isFrequent, float64(race.Occurrences) > defect.MaxRate*float64(race.Trials), "%d of %d", race.Occurrences, race.Trials)
		})
	}
}

// unresponsiveConn is a connection on which no call returns before its context ends.
type unresponsiveConn struct{}

func (unresponsiveConn) Invoke(ctx context.Context, _ string, _, _ any, _ ...grpc.CallOption) error {
	<-ctx.Done()
	return ctx.Err()
}

func (s unresponsiveConn) NewStream(ctx context.Context, _ *grpc.StreamDesc, _ string, _ ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, s.Invoke(ctx, "", nil, nil)
}

func TestUnresponsiveMemberMakesHistoryUndecided(t *testing.T) {
	recorder := startRecorder(t, history.Workload{}, startEtcd(t).Conn(), unresponsiveConn{})
	waitForWrites(t, recorder, 5)
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	if checkErr := history.Check(t.Context(), recorder.Finish(ctx)); !errors.Is(checkErr, history.ErrUndecided) {
		t.Fatalf("unexpected result: %v", checkErr)
	}
}

func TestNoMembersMakesHistoryUndecided(t *testing.T) {
	recorder := startRecorder(t, history.Workload{})
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if err := recorder.Flows(ctx); err == nil || !strings.Contains(err.Error(), "acknowledged 0 of 5 writes") {
		t.Errorf("unexpected result: %v", err)
	}
	if checkErr := history.Check(t.Context(), recorder.Finish(ctx)); !errors.Is(checkErr, history.ErrUndecided) {
		t.Errorf("unexpected result: %v", checkErr)
	}
}

func TestLogInAuthenticatesAfterAuthEnableAndRestart(t *testing.T) {
	m := startEtcd(t)
	ctx, admin := t.Context(), m.Client()
	for _, name := range []string{"root", "user"} {
		require.NoError(t, getError(admin.RoleAdd(ctx, name)))
		require.NoError(t, getError(admin.UserAdd(ctx, name, "secret")))
		require.NoError(t, getError(admin.UserGrantRole(ctx, name, name)))
	}
	require.NoError(t, getError(admin.RoleGrantPermission(ctx, "user", "/history/", "/history0", clientv3.PermissionType(clientv3.PermReadWrite))))
	conn := history.LogIn(m.Conn(), "user", "secret")
	recorder := history.Start(history.Workload{Members: func() []history.Member { return []history.Member{{Name: "a", Conn: conn, Admin: m.Conn()}} }})
	defer recorder.Stop()
	waitForWrites(t, recorder, 1)
	require.NoError(t, getError(admin.AuthEnable(ctx)))
	waitForWrites(t, recorder, 1)
	require.NoError(t, m.Kill())
	require.NoError(t, m.Start(ctx))
	waitForWrites(t, recorder, 1)
	require.NoError(t, history.Check(ctx, recorder.Finish(ctx)))
	if err := getError(pb.NewKVClient(conn).Put(ctx, &pb.PutRequest{Key: []byte("elsewhere")})); err == nil {
		t.Error("the connection has more rights than its user")
	}
}
