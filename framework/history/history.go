// Package history runs a concurrent workload against etcd, records every call and every watch response, and
// checks the record against etcd's guarantees.
//
// [Start] starts a workload, [Recorder.Finish] returns its [History], and [Check] checks it. Check is a pure
// function of the history, so a saved history gives the same result anywhere.
package history

import (
	"fmt"
	"time"

	"github.com/etcdconform/etcdconform/internal/kvmodel"
)

// History is what clients observed of the keys under one prefix. Times are relative to the start of the workload.
type History struct {
	// Seed and Prefix are those of the workload.
	Seed   int64  `json:"seed"`
	Prefix string `json:"prefix"`
	// BaseRevision is a revision at which the prefix was empty, before the first operation.
	BaseRevision int64 `json:"base"`
	// Operations, Watches and FinalStates are the observations, in no particular order.
	Operations  []Operation        `json:"operations"`
	Watches     []Watch            `json:"watches"`
	FinalStates []FinalMemberState `json:"ends"`
	// Unfinished, if not empty, says why the final state could not be read. Such a history can fail but cannot pass.
	Unfinished string `json:"unfinished,omitempty"`
}

// The types of the store model, which a history is written in.
type (
	// Request is one call of etcd's API. Each put in a history must have a unique value, which identifies the call
	// that caused a change.
	Request = kvmodel.Request
	// Result is the response to a Request.
	Result = kvmodel.Result
	// KV is one version of a key.
	KV = kvmodel.KV
	// Event is a change to one key, with the version that it replaced.
	Event = kvmodel.Event
)

// Operation is one call and its response.
type Operation struct {
	// Client is the index of the caller, and Member the name of the server.
	Client int    `json:"client"`
	Member string `json:"member"`
	// Call and Return are the times at which the call started and ended.
	Call   time.Duration `json:"call"`
	Return time.Duration `json:"return"`
	// Request is what was sent.
	Request Request `json:"request"`
	// Outcome classifies the response. Result is set if it is Acknowledged, and Error if it is Unknown.
	Outcome Outcome `json:"outcome"`
	Result  Result  `json:"result,omitzero"`
	Error   string  `json:"error,omitempty"`
	// Alone is [Member.Alone] at the time of the call.
	Alone bool `json:"alone,omitempty"`
}

// Outcome is what a client knows about a call after it has returned.
type Outcome string

// The outcomes. Unknown stands for every error except the three that are listed: such a call may take effect at any
// later time, or never.
const (
	Acknowledged   Outcome = "acknowledged"
	Unknown        Outcome = "unknown"
	Compacted      Outcome = "compacted"
	FutureRevision Outcome = "future revision"
	LeaseNotFound  Outcome = "lease not found"
)

// Watch is the record of one watch.
type Watch struct {
	// Member is the name of the server.
	Member string `json:"member"`
	// StartRevision is the first revision that was requested.
	StartRevision int64 `json:"from"`
	// Responses are in the order of their arrival.
	Responses []WatchResponse `json:"responses,omitempty"`
	// CreationRevision is the revision in the response that confirmed the watch.
	CreationRevision int64 `json:"created,omitempty"`
	// CompactRevision is set if the member cancelled the watch because of a compaction at that revision.
	CompactRevision int64 `json:"compacted,omitempty"`
}

// WatchResponse is a batch of events or a progress notification.
type WatchResponse struct {
	// ReceiveTime is when the client received it.
	ReceiveTime time.Duration `json:"at"`
	// Events is empty in a progress notification.
	Events []Event `json:"events,omitempty"`
	// Progress is the revision of a progress notification.
	Progress int64 `json:"progress,omitempty"`
}

// FinalMemberState is what one member stored after the last operation.
type FinalMemberState struct {
	// Member is the name of the server.
	Member string `json:"member"`
	// KVs are the keys under the prefix at Revision.
	Revision int64 `json:"revision"`
	KVs      []KV  `json:"kvs"`
	// Hash is nil for a learner, which does not serve one.
	Hash *KeySpaceHash `json:"hash,omitempty"`
}

// KeySpaceHash is the response to HashKV at the revision of a [FinalMemberState].
type KeySpaceHash struct {
	// Sum covers all keys from the compaction at revision Compacted on.
	Sum       uint32 `json:"sum"`
	Compacted int64  `json:"compacted"`
}

// visitSteps visits request or, for a transaction, every other request in both of its branches.
func visitSteps(request *Request, visit func(*Request)) {
	if request.Kind != kvmodel.Txn {
		visit(request)
	}
	for _, branch := range [][]Request{request.Then, request.Else} {
		for i := range branch {
			visitSteps(&branch[i], visit)
		}
	}
}

// isAcknowledgedWrite reports whether the response claims a change, and therefore a revision of its own.
func (o *Operation) isAcknowledgedWrite() bool {
	for step, result := range o.Request.ExecutedSteps(&o.Result) {
		if step.Kind == kvmodel.Put || step.Kind == kvmodel.Delete && result.Count > 0 {
			return o.Outcome == Acknowledged
		}
	}
	return false
}

func (o *Operation) String() string {
	return fmt.Sprintf("%v (client %d on %s, %v to %v)",
		o.Request, o.Client, o.Member, o.Call.Round(time.Microsecond), o.Return.Round(time.Microsecond))
}
