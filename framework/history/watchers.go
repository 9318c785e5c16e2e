package history

import (
	"context"
	"math"
	"slices"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/internal/sleep"
)

const (
	// memberSwitchInterval is how long listAndWatch watches one member.
	memberSwitchInterval = 400 * time.Millisecond
	pageSize             = 4
	// progressRequestInterval is the number of responses with events between two progress requests.
	progressRequestInterval = 8
)

// watchEveryMember keeps one watch on each voter. A voter that joins later is also watched from startRevision, which
// checks the history that it received.
func (r *Recorder) watchEveryMember(ctx context.Context, startRevision int64) {
	watching := map[string]bool{}
	for {
		for _, member := range r.listVoters() {
			if !watching[member.Name] {
				watching[member.Name] = true
				r.watchers.startWorker(func(ctx context.Context) { r.watchMember(ctx, member.Name, startRevision) })
			}
		}
		if sleep.For(ctx, retryDelay) != nil {
			return
		}
	}
}

func (r *Recorder) watchMember(ctx context.Context, name string, startRevision int64) {
	for {
		voters := r.listVoters()
		if i := slices.IndexFunc(voters, func(m Member) bool { return m.Name == name }); i >= 0 {
			startRevision = r.recordWatch(ctx, voters[i], startRevision, math.MaxInt64)
		}
		if sleep.For(ctx, 2*retryDelay) != nil {
			return
		}
	}
}

// listAndWatch behaves like a Kubernetes reflector: it lists in pages at one revision, watches from there, and
// resumes on other members.
func (r *Recorder) listAndWatch(ctx context.Context) {
	g := newRequestGenerator(r.workload, r.workload.Clients)
	for ctx.Err() == nil {
		revision, listed := r.listInPages(ctx, g)
		startRevision := revision + 1
		for resumed := 0; listed && resumed < 3 && ctx.Err() == nil; resumed++ {
			watchCtx, cancel := context.WithTimeout(ctx, memberSwitchInterval)
			if voters := r.listVoters(); len(voters) > 0 {
				startRevision = r.recordWatch(watchCtx, voters[g.random.IntN(len(voters))], startRevision, math.MaxInt64)
			}
			<-watchCtx.Done()
			cancel()
		}
	}
}

func (r *Recorder) listInPages(ctx context.Context, g *requestGenerator) (revision int64, listed bool) {
	page := r.workload.newListRequest()
	page.Limit = pageSize
	for {
		op := r.recordCall(ctx, g, page)
		if op.Outcome != Acknowledged {
			_ = sleep.For(ctx, memberSwitchInterval)
			return 0, false
		}
		if page.Revision == 0 {
			page.Revision = op.Result.Revision
		}
		kvs := op.Result.KVs
		if !op.Result.More || len(kvs) == 0 {
			return page.Revision, true
		}
		page.Key = kvs[len(kvs)-1].Key + "\x00"
	}
}

// recordWatch records one watch until it ends or has delivered lastRevision. It returns the revision to resume from.
func (r *Recorder) recordWatch(ctx context.Context, member Member, startRevision, lastRevision int64) int64 {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// Under an unthrottled workload, a response can exceed gRPC's default size limit.
	stream, err := pb.NewWatchClient(member.Conn).Watch(ctx, grpc.MaxCallRecvMsgSize(1<<30))
	if err != nil {
		return startRevision
	}
	keys := r.workload.newListRequest()
	// The next Recv returns the cause of a failed Send.
	_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{
		CreateRequest: &pb.WatchCreateRequest{Key: []byte(keys.Key), RangeEnd: []byte(keys.End), StartRevision: startRevision, PrevKv: true}}})
	record := &Watch{Member: member.Name, StartRevision: startRevision}
	defer r.updateState(func() {
		if len(record.Responses) > 0 || record.CompactRevision != 0 {
			r.history.Watches = append(r.history.Watches, *record)
		}
	})
	for received := 0; startRevision <= lastRevision; {
		response, err := stream.Recv()
		if err != nil || response.GetCanceled() {
			record.CompactRevision = response.GetCompactRevision()
			return max(startRevision, record.CompactRevision)
		}
		if response.GetCreated() {
			record.CreationRevision = response.GetHeader().GetRevision()
		} else {
			startRevision = max(startRevision, r.recordResponse(record, response)+1)
		}
		if r.workload.Progress && (response.GetCreated() || len(response.GetEvents()) > 0) {
			if received%progressRequestInterval == 0 {
				_ = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_ProgressRequest{ProgressRequest: &pb.WatchProgressRequest{}}})
			}
			received++
		}
	}
	return startRevision
}

// recordResponse appends message to record, and returns its last revision.
func (r *Recorder) recordResponse(record *Watch, message *pb.WatchResponse) int64 {
	response := DecodeWatchResponse(message)
	response.ReceiveTime = time.Since(r.startTime)
	record.Responses = append(record.Responses, response)
	reached := response.getLastRevision()
	r.updateState(func() {
		r.watchRevisions[record.Member] = max(r.watchRevisions[record.Member], reached)
		if record.StartRevision <= r.coveredRevision+1 {
			r.coveredRevision = max(r.coveredRevision, reached)
		}
	})
	return reached
}
