package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
	"github.com/etcdconform/etcdconform/internal/poll"
)

// MinWatchTrials is the number of watches needed to tell a rare WatchFirstPrevious from a frequent one.
const MinWatchTrials = 100

// Finish stops the workload, makes a last write, waits until every running member has it, and returns the history.
// If ctx ends first, the history says what is missing and [Check] does not pass it.
func (r *Recorder) Finish(ctx context.Context) *History {
	r.clients.stopWorkers()
	g := newRequestGenerator(r.workload, r.workload.Clients+1)
	if r.history.BaseRevision == 0 {
		r.Stop()
		r.history.Unfinished = "the workload never began" + kvmodel.FormatIfSet(": %v", r.lastError)
		return &r.history
	}
	r.revokeLeases(ctx, g)
	// Each attempt makes a new last write, because the members and the compaction revision may have changed.
	var readErr error
	err := poll.Until(ctx, poll.Options{Interval: 5 * retryDelay}, func(ctx context.Context) error {
		err := r.readFinalStates(ctx, g)
		if readErr == nil || ctx.Err() == nil {
			readErr = err
		}
		return err
	})
	if r.Stop(); err != nil {
		r.history.Unfinished = fmt.Sprintf("the end state could not be read: %v", cmp.Or(readErr, err))
	} else {
		r.addWatchTrials(ctx)
	}
	return &r.history
}

// revokeLeases prevents expirations from changing the store later. Errors are recorded in the history.
func (r *Recorder) revokeLeases(ctx context.Context, g *requestGenerator) {
	for id, lease := range indexLeases(&r.history) {
		if lease.revocation == nil && ctx.Err() == nil {
			r.recordCall(ctx, g, Request{Kind: kvmodel.Revoke, Lease: id})
		}
	}
}

// addWatchTrials records more watches if the history shows WatchFirstPrevious, so that its rate can be estimated.
// Each replays the last write.
func (r *Recorder) addWatchTrials(ctx context.Context) {
	v, voters := newValidator(&r.history), r.listVoters()
	if v.checkPreviousValues(); v.missingPreviousRace.Occurrences == 0 || len(voters) == 0 {
		return
	}
	revision := r.history.FinalStates[0].Revision
	var watches sync.WaitGroup
	for i := range MinWatchTrials {
		watches.Go(func() { r.recordWatch(ctx, voters[i%len(voters)], revision, revision) })
	}
	watches.Wait()
}

func (r *Recorder) readFinalStates(ctx context.Context, g *requestGenerator) error {
	r.history.FinalStates = nil
	var lastWrite Operation
	// The second put has a previous value, which addWatchTrials needs.
	for range 2 {
		if lastWrite = r.recordCall(ctx, g, g.generatePut(r.workload.Prefix+"end")); lastWrite.Outcome != Acknowledged {
			return fmt.Errorf("the last write was not acknowledged%s", kvmodel.FormatIfSet(": %v", r.lastError))
		}
	}
	revision, members := lastWrite.Result.Revision, r.workload.Members()
	var readErr error
	for _, member := range members {
		if state, err := r.readFinalState(ctx, member, revision); err != nil {
			readErr = errors.Join(readErr, fmt.Errorf("%s: %w", member.Name, err))
		} else {
			r.history.FinalStates = append(r.history.FinalStates, state)
		}
	}
	switch {
	case slices.ContainsFunc(r.history.FinalStates, func(state FinalMemberState) bool { return state.Revision < revision }):
		// A voter has lost writes, which Check reports. Its watch will never reach the revision.
		return nil
	case readErr != nil:
		return readErr
	case !areHashesComparable(r.history.FinalStates):
		return errors.New("members report different compaction revisions")
	}
	for _, member := range members {
		if !member.Learner && !r.waitUntil(ctx, func() bool { return r.watchRevisions[member.Name] >= revision }) {
			return fmt.Errorf("the watch on %s did not deliver revision %d", member.Name, revision)
		}
	}
	return nil
}

// readFinalState reads member at revision, or at its current revision if a linearizable read returns a lower one.
func (r *Recorder) readFinalState(ctx context.Context, member Member, revision int64) (FinalMemberState, error) {
	list := r.workload.newListRequest()
	list.Serializable = member.Learner
	var result Result
	err := poll.Until(ctx, poll.Options{Interval: retryDelay}, func(ctx context.Context) (err error) {
		if result, err = sendRequest(ctx, member, list); err == nil && member.Learner && result.Revision < revision {
			return fmt.Errorf("the learner stays at revision %d of %d", result.Revision, revision)
		}
		return poll.NewPermanentError(err)
	})
	state := FinalMemberState{Member: member.Name, Revision: min(result.Revision, revision)}
	if err == nil && result.Revision > revision {
		list.Revision = revision
		result, err = sendRequest(ctx, member, list)
	}
	state.KVs = result.KVs
	if err != nil || member.Learner {
		return state, err
	}
	hash, err := pb.NewMaintenanceClient(member.getAdminConn()).HashKV(ctx, &pb.HashKVRequest{Revision: state.Revision})
	state.Hash = &KeySpaceHash{Sum: hash.GetHash(), Compacted: hash.GetCompactRevision()}
	return state, err
}
