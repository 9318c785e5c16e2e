package framework

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/etcdconform/etcdconform/framework/internal/links"
)

// Isolate blocks all peer traffic of m. Clients can still connect to it.
//
// Like the other link faults, it requires Config.Faults, adds to the active faults, and returns once it has affected
// peer traffic. If it affects none, the error matches ErrCannotJudge.
func (c *Cluster) Isolate(ctx context.Context, m *Member) error { return c.Split(ctx, m) }

// Split blocks the peer traffic between the members in side and all others, including members that are added later.
func (c *Cluster) Split(ctx context.Context, side ...*Member) error {
	return FaultPartition.Inject(ctx, c, FaultTarget{Members: side})
}

// Cut blocks the peer traffic between a and b in both directions.
func (c *Cluster) Cut(ctx context.Context, a, b *Member) error {
	return FaultCut.Inject(ctx, c, FaultTarget{Members: []*Member{a, b}})
}

// CutOneWay blocks the bytes that from sends to to, whichever of them opened the connection.
func (c *Cluster) CutOneWay(ctx context.Context, from, to *Member) error {
	return FaultOneWayCut.Inject(ctx, c, FaultTarget{Members: []*Member{from, to}})
}

// Delay adds latency to each direction of every peer link of m.
func (c *Cluster) Delay(ctx context.Context, m *Member, latency time.Duration) error {
	return FaultDelay.Inject(ctx, c, FaultTarget{Members: []*Member{m}, Latency: latency})
}

// Heal removes all link faults and client faults. Bytes that were sent on a blocked link are discarded. It does not start
// or resume members.
func (c *Cluster) Heal(ctx context.Context) error {
	err := healLinks(ctx, c, FaultTarget{})
	for _, m := range c.listPreparedMembers() {
		err = errors.Join(err, m.healClientProxy())
	}
	return err
}

// HealMember removes the client faults of m, and the link faults whose target includes m. A Runtime that partitions its
// own network can only remove all partitions together, so the error matches ErrUnsupported if others would remain.
func (c *Cluster) HealMember(ctx context.Context, m *Member) error {
	if err := c.checkUsable(m); err != nil {
		return err
	}
	targetsMember := func(fault *links.Fault) bool { return slices.Contains(fault.Targets, m.Name) }
	if !c.supportsProxies && c.network.HasFault(targetsMember) {
		if c.network.HasFault(func(fault *links.Fault) bool { return !targetsMember(fault) }) {
			return fmt.Errorf("%w: healing %s while other members stay partitioned; heal all of them", ErrUnsupported, m)
		}
		return c.Heal(ctx)
	}
	c.network.Heal(targetsMember)
	m.emitEvent("heal", "")
	return m.healClientProxy()
}

func healLinks(ctx context.Context, c *Cluster, _ FaultTarget) error {
	c.network.Heal(func(*links.Fault) bool { return true })
	c.emitEvent(Event{Kind: "heal"})
	return markInconclusive(c.launcher.Heal(ctx))
}

func injectPartition(ctx context.Context, c *Cluster, target FaultTarget) error {
	names := target.listNames()
	return c.injectLinkFault(ctx, "split off "+strings.Join(names, ", "), target, &links.Fault{Matches: func(link links.Link) bool {
		return slices.Contains(names, link.From) != slices.Contains(names, link.To)
	}})
}

func injectCut(ctx context.Context, c *Cluster, target FaultTarget) error {
	a, b := target.Members[0].Name, target.Members[1].Name
	return c.injectLinkFault(ctx, fmt.Sprintf("cut %s from %s", a, b), target, &links.Fault{Matches: func(link links.Link) bool {
		return link == links.Link{From: a, To: b} || link == links.Link{From: b, To: a}
	}})
}

func injectOneWayCut(ctx context.Context, c *Cluster, target FaultTarget) error {
	blocked := links.Link{From: target.Members[0].Name, To: target.Members[1].Name}
	return c.injectLinkFault(ctx, fmt.Sprintf("cut the way from %s to %s", blocked.From, blocked.To), target, &links.Fault{
		Matches: func(link links.Link) bool { return link == blocked },
	})
}

func injectDelay(ctx context.Context, c *Cluster, target FaultTarget) error {
	name := target.Members[0].Name
	return c.delayLinks(ctx, "the links of "+name, target, func(link links.Link) bool { return link.From == name || link.To == name })
}

func injectOneWayDelay(ctx context.Context, c *Cluster, target FaultTarget) error {
	delayed := links.Link{From: target.Members[0].Name, To: target.Members[1].Name}
	return c.delayLinks(ctx, fmt.Sprintf("the link from %s to %s", delayed.From, delayed.To), target, func(link links.Link) bool { return link == delayed })
}

func (c *Cluster) delayLinks(ctx context.Context, linkDescription string, target FaultTarget, matches func(links.Link) bool) error {
	latency, err := target.describeLatency()
	if err != nil {
		return err
	}
	return c.injectLinkFault(ctx, fmt.Sprintf("delay %s by %s", linkDescription, latency), target, &links.Fault{Matches: matches, Delay: target.Latency, Jitter: target.Jitter})
}

// injectLinkFault activates fault and waits for its effect. Without proxies, the only fault is a partition: the launcher
// blocks the traffic, and c.network only records which members are connected.
func (c *Cluster) injectLinkFault(ctx context.Context, description string, target FaultTarget, fault *links.Fault) error {
	if err := c.checkLinkFaultPossible(fault); err != nil {
		return cmp.Or(c.Err(), newUsageError("cannot %s: %w", description, err))
	}
	if fault.Targets = target.listNames(); !c.supportsProxies {
		if err := c.launcher.Partition(ctx, fault.Targets); err != nil {
			return markInconclusive(err)
		}
	}
	c.network.InjectFault(fault)
	c.emitEvent(Event{Kind: "fault", Detail: description})
	return c.waitForFaultEffect(ctx, "the fault to take effect ("+description+")", func(ctx context.Context) error {
		if !c.supportsProxies {
			return c.checkMinorityHasNoLeader(ctx)
		}
		if !c.network.HasAffectedTraffic(fault) {
			return fmt.Errorf("link fault %q has not blocked or delayed any peer traffic", description)
		}
		return nil
	})
}

// checkLinkFaultPossible returns the reason why fault cannot affect any peer traffic, or nil.
func (c *Cluster) checkLinkFaultPossible(fault *links.Fault) error {
	if c.supportsProxies && !c.config.Faults {
		return errors.New("Config.Faults is not set")
	}
	err := errors.New("it selects no link, because a link needs a member on each side; start more members, or choose others")
	members := c.listPreparedMembers()
	for _, from := range members {
		for _, to := range members {
			if from == to || !fault.Matches(links.Link{From: from.Name, To: to.Name}) {
				continue
			}
			if !c.supportsProxies || from.Running() && to.hasProcess() {
				return nil
			}
			err = errors.New("its links carry no traffic, because their members are stopped or paused; start or resume them first")
		}
	}
	return err
}

func (c *Cluster) checkMinorityHasNoLeader(ctx context.Context) error {
	majority := c.listConnectedVoters()
	for _, m := range c.Voters() {
		if !m.Running() || slices.Contains(majority, m) {
			continue
		}
		status, err := m.Status(ctx)
		if err != nil {
			return err
		}
		if status.Leader != 0 {
			return fmt.Errorf("%s still has a leader", m)
		}
	}
	return nil
}

// areConnected reports whether no fault blocks either direction between a and b.
func (c *Cluster) areConnected(a, b *Member) bool {
	return a == b || !c.network.IsBlocked(links.Link{From: a.Name, To: b.Name}) && !c.network.IsBlocked(links.Link{From: b.Name, To: a.Name})
}
