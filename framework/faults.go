package framework

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/etcdconform/etcdconform/internal/process"
)

// Fault is a kind of failure that can be injected into a cluster. Whether it is available is known before a cluster
// exists.
type Fault struct {
	name string
	// memberCount is the required length of FaultTarget.Members. 0 accepts any length above 0.
	memberCount int
	// checkPlatform returns the reason why this machine cannot inject the fault into local processes. It may be nil.
	checkPlatform func() error
	// isRequiredOfRuntimes is set if every Runtime supports the fault, so that SupportsFault is not asked.
	isRequiredOfRuntimes    bool
	injectFunc, recoverFunc faultFunc
}

type faultFunc func(context.Context, *Cluster, FaultTarget) error

// FaultTarget holds the parameters of one injection of a Fault.
type FaultTarget struct {
	// Members lists the affected members. It must not be empty.
	Members []*Member
	// Latency is the delay that FaultDelay, FaultOneWayDelay, FaultDelayClients and FaultSlowDisk add, for which it must be
	// positive. Other faults ignore it.
	Latency time.Duration
	// Jitter is the upper bound of a random delay that the three network delays add to Latency. The bytes of a
	// connection stay in order. The default, 0, makes the delay constant.
	Jitter time.Duration
}

// describeLatency validates Latency and Jitter, and formats their range.
func (t FaultTarget) describeLatency() (string, error) {
	switch {
	case t.Latency <= 0:
		return "", newUsageError("a delay must be positive, not %s", t.Latency)
	case t.Jitter < 0:
		return "", newUsageError("FaultTarget.Jitter must be 0 or positive, not %s", t.Jitter)
	case t.Jitter > 0:
		return fmt.Sprintf("%s to %s", t.Latency, t.Latency+t.Jitter), nil
	}
	return t.Latency.String(), nil
}

func (t FaultTarget) listNames() (names []string) {
	for _, m := range t.Members {
		names = append(names, m.Name)
	}
	return names
}

// The link and process faults. Recovering from a link fault removes all link faults.
var (
	// FaultPartition blocks the peer traffic between the target members and all others. See Cluster.Split.
	FaultPartition = &Fault{name: "partition", injectFunc: injectPartition, recoverFunc: healLinks}
	// FaultCut blocks both directions between two members. See Cluster.Cut.
	FaultCut = &Fault{name: "cut", memberCount: 2, injectFunc: injectCut, recoverFunc: healLinks}
	// FaultOneWayCut blocks the direction from the first member to the second. See Cluster.CutOneWay.
	FaultOneWayCut = &Fault{name: "one-way cut", memberCount: 2, injectFunc: injectOneWayCut, recoverFunc: healLinks}
	// FaultDelay adds FaultTarget.Latency to all links of one member. See Cluster.Delay.
	FaultDelay = &Fault{name: "delay", memberCount: 1, injectFunc: injectDelay, recoverFunc: healLinks}
	// FaultOneWayDelay adds FaultTarget.Latency to the direction from the first member to the second.
	FaultOneWayDelay = &Fault{name: "one-way delay", memberCount: 2, injectFunc: injectOneWayDelay, recoverFunc: healLinks}
	// FaultPause suspends the target members, and recovers by resuming them. See Member.Pause.
	FaultPause = &Fault{name: "pause", checkPlatform: process.CheckPauseSupport, injectFunc: pauseMembers, recoverFunc: resumeMembers}
	// FaultKill sends SIGKILL to the target members, and recovers by starting them. See Member.Kill.
	FaultKill = &Fault{name: "kill", injectFunc: killMembers, recoverFunc: restartMembers}
)

// Name returns the fault's name, such as "partition".
func (f *Fault) Name() string { return f.name }

// CheckAvailable returns nil if the fault can be injected into the members of runtime. A nil runtime means local
// processes. The error matches ErrUnsupported, and also ErrUnsupportedPlatform if the cause is this machine.
func (f *Fault) CheckAvailable(runtime Runtime) error {
	if runtime != nil && !f.isRequiredOfRuntimes && !runtime.SupportsFault(f) {
		return fmt.Errorf("%w: the %s fault", ErrUnsupported, f.name)
	}
	if runtime == nil && f.checkPlatform != nil {
		if err := f.checkPlatform(); err != nil {
			return fmt.Errorf("%w: the %s fault: %w", ErrUnsupportedPlatform, f.name, err)
		}
	}
	return nil
}

// Inject applies the fault to target and returns once it has taken effect. If it has no effect, the error matches
// ErrCannotJudge.
func (f *Fault) Inject(ctx context.Context, c *Cluster, target FaultTarget) error {
	if err := cmp.Or(c.checkUsable(target.Members...), f.CheckAvailable(c.config.Runtime)); err != nil {
		return err
	}
	if count := len(target.Members); count == 0 || f.memberCount != 0 && count != f.memberCount {
		return markInconclusive(fmt.Errorf("the %s fault cannot be injected into %d members", f.name, count))
	}
	return f.injectFunc(ctx, c, target)
}

// Recover undoes a call of Inject with the same target.
func (f *Fault) Recover(ctx context.Context, c *Cluster, target FaultTarget) error {
	if err := c.checkUsable(target.Members...); err != nil {
		return err
	}
	return f.recoverFunc(ctx, c, target)
}

func pauseMembers(ctx context.Context, _ *Cluster, target FaultTarget) error {
	return forEachMember(ctx, target.Members, (*Member).pauseProcess)
}

func resumeMembers(_ context.Context, _ *Cluster, target FaultTarget) (err error) {
	for _, m := range target.Members {
		err = errors.Join(err, m.Resume())
	}
	return err
}

func killMembers(_ context.Context, _ *Cluster, target FaultTarget) error {
	var runs []*processRun
	for _, m := range target.Members {
		if m.hasProcess() {
			runs = append(runs, m.currentRun())
		}
	}
	return killRuns(runs...)
}

// restartMembers launches all members before it waits for any, because they may need each other for a quorum.
func restartMembers(ctx context.Context, _ *Cluster, target FaultTarget) error {
	if err := forEachMember(ctx, target.Members, (*Member).Launch); err != nil {
		return err
	}
	return forEachMember(ctx, target.Members, (*Member).AwaitReady)
}

// forEachMember calls action for each member in order, and stops at the first error.
func forEachMember(ctx context.Context, members []*Member, action func(*Member, context.Context) error) error {
	for _, m := range members {
		if err := action(m, ctx); err != nil {
			return err
		}
	}
	return nil
}

// waitForFaultEffect is Await for a condition that proves that a fault is effective, so a timeout is inconclusive.
func (c *Cluster) waitForFaultEffect(ctx context.Context, goal string, check func(context.Context) error) error {
	err := c.Await(ctx, goal, check)
	if c.Err() != nil {
		return c.Err()
	}
	return markInconclusive(err)
}
