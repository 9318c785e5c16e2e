package history

import "fmt"

// Guarantee is a property that etcd's API promises.
type Guarantee string

// The guarantees. The last two are special cases of WatchPrevious and Monotonic that known races in etcd violate.
const (
	Linearizable           Guarantee = "operations are linearizable"
	Durable                Guarantee = "acknowledged writes are durable"
	Monotonic              Guarantee = "revisions never fall"
	ChangesRequested       Guarantee = "every change was asked for, and is applied once"
	LeaseLifetime          Guarantee = "a lease and its keys last until it is revoked or expires, and no longer"
	HistoricalReads        Guarantee = "serializable and at-revision reads agree with the history"
	WatchOrdered           Guarantee = "watch events are ordered by revision"
	WatchUnique            Guarantee = "a watch delivers no event twice"
	WatchReliable          Guarantee = "a watch leaves no gap"
	WatchAtomic            Guarantee = "a watch delivers a revision whole, in one response"
	WatchPrevious          Guarantee = "a watch event carries the previous value"
	WatchProgress          Guarantee = "watch progress never precedes events"
	WatchResumable         Guarantee = "a watch resumes from any revision that is not compacted"
	WatchSelection         Guarantee = "a watch delivers only the changes that it selects, as they were written"
	WatchProgressMonotonic Guarantee = "watch progress never lies before the watch's start, or before what it has delivered"
	MembersConsistent      Guarantee = "members hold the same data"

	WatchFirstPrevious Guarantee = "a new watch carries previous values from its very first event"
	LoneVoterReads     Guarantee = "the last voter reads what its removed leader acknowledged"
)

var violationCodes = map[Guarantee]string{
	Linearizable: "not-linearizable", Durable: "lost-write", Monotonic: "revision-decreased", ChangesRequested: "unrequested-change",
	LeaseLifetime: "wrong-lease-lifetime", HistoricalReads: "wrong-historical-read", MembersConsistent: "members-differ",
	WatchOrdered: "watch-out-of-order", WatchUnique: "watch-duplicate-event", WatchReliable: "watch-gap", WatchAtomic: "watch-split-revision",
	WatchPrevious: "watch-wrong-previous", WatchProgress: "watch-early-progress", WatchResumable: "watch-wrong-start",
	WatchSelection: "watch-unexpected-event", WatchProgressMonotonic: "watch-progress-decreased",
	WatchFirstPrevious: "first-event-without-previous", LoneVoterReads: "last-voter-stale-read",
}

// Violation is a broken guarantee.
type Violation struct {
	// Guarantee is the one that is broken.
	Guarantee Guarantee
	// Revision locates the violation in the history.
	Revision int64
	// Expected and Seen describe the correct and the actual behaviour.
	Expected, Actual string
	// Occurrences and Trials give the rate of a race, and are otherwise 0. One violation stands for all occurrences.
	// For WatchFirstPrevious they count watches, and for LoneVoterReads linearizable operations.
	Occurrences, Trials int
}

// Code is a stable identifier of the guarantee, such as "watch-gap". Known defects are listed by it.
func (v *Violation) Code() string { return violationCodes[v.Guarantee] }

func (v *Violation) Error() string {
	return fmt.Sprintf("broken guarantee: %s\n  at revision %d\n  expected: %s\n  seen:     %s", v.Guarantee, v.Revision, v.Expected, v.Actual)
}
