package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
)

// DelayClients is the name of the only verb that uses Request.Latency.
const DelayClients = "delay-clients"

// Verb is an action of the command `fault`.
type Verb struct {
	// Name is the word on the command line, and Summary its line in the help text.
	Name, Summary string

	// fault, if not nil, must be available. It is what the verb injects, unless action is set.
	fault  *framework.Fault
	action func(context.Context, *framework.Cluster, framework.FaultTarget) error
	// isEnabled, if not nil, reports whether the cluster has the proxies or the disk that fault needs.
	isEnabled func(framework.Config) bool
	// allowedStates lists the states of a member to which the verb applies. The default is all states.
	allowedStates []memberState
	// defaultsToAll makes a request without members apply to all that are in allowedStates.
	defaultsToAll bool
}

// Verbs lists all verbs, in the order of the help text.
var Verbs = []Verb{
	{Name: "kill", Summary: "send SIGKILL", fault: framework.FaultKill, allowedStates: []memberState{running, paused}},
	{Name: "stop", Summary: "send SIGTERM, and wait for the exit", action: stopMembers, allowedStates: []memberState{running, paused}},
	{Name: "start", Summary: "start again on the same data (default: all stopped members)", action: startMembers, allowedStates: []memberState{stopped}, defaultsToAll: true},
	{Name: "pause", Summary: "suspend the process; its connections stay open", fault: framework.FaultPause, allowedStates: []memberState{running}},
	{Name: "resume", Summary: "continue the process (default: all paused members)", action: framework.FaultPause.Recover, allowedStates: []memberState{paused}, defaultsToAll: true},
	{Name: "power-off", Summary: "kill, and discard the writes that were not synced", fault: framework.FaultPowerLoss, isEnabled: hasDiskFaults},
	{Name: "isolate", Summary: "block the traffic with all other members", fault: framework.FaultPartition, action: isolateMembers, isEnabled: hasLinkFaults, allowedStates: []memberState{running, paused}},
	{Name: "block-clients", Summary: "close the clients' connections, and refuse new ones", fault: framework.FaultBlockClients, isEnabled: hasClientFaults},
	{Name: DelayClients, Summary: "add --latency to each direction of the clients' connections", fault: framework.FaultDelayClients, isEnabled: hasClientFaults},
	{Name: "drop-responses", Summary: "apply the clients' requests, and discard the responses", fault: framework.FaultDropResponses, isEnabled: hasClientFaults},
	{Name: "heal", Summary: "end isolate and the three client faults (default: all members)", action: healMembers, defaultsToAll: true},
}

func hasDiskFaults(config framework.Config) bool   { return config.DiskFaults }
func hasLinkFaults(config framework.Config) bool   { return config.Faults }
func hasClientFaults(config framework.Config) bool { return config.ClientFaults }

// EnableFaults sets the fields of config for every fault that its runtime, its shape and this machine support.
func EnableFaults(config *framework.Config) {
	config.Faults = config.Shape.Peer != settings.Plain
	config.ClientFaults = framework.FaultBlockClients.CheckAvailable(config.Runtime) == nil
	config.DiskFaults = framework.FaultPowerLoss.CheckAvailable(config.Runtime) == nil
}

// ListVerbNames lists the names of Verbs.
func ListVerbNames() (names []string) {
	for _, verb := range Verbs {
		names = append(names, verb.Name)
	}
	return names
}

// FindVerb returns the verb with the given name.
func FindVerb(name string) (Verb, error) {
	if index := slices.Index(ListVerbNames(), name); index >= 0 {
		return Verbs[index], nil
	}
	return Verb{}, fmt.Errorf("unknown verb %.100q: choose %s", name, strings.Join(ListVerbNames(), ", "))
}

func (v Verb) checkAvailable(config framework.Config) error {
	if v.fault == nil {
		return nil
	}
	switch err := v.fault.CheckAvailable(config.Runtime); {
	case err != nil:
		return fmt.Errorf("cannot %s: %w", v.Name, err)
	case v.fault == framework.FaultPartition && config.Members == 1:
		return errors.New("cannot isolate the only member: start `up` with --members 3, or use block-clients")
	case v.fault == framework.FaultPartition && config.Shape.Peer == settings.Plain:
		return errors.New("cannot isolate: it needs TLS between the members, which the --config of `up` does not have")
	case v.isEnabled != nil && !v.isEnabled(config):
		return fmt.Errorf("cannot %s: `up` was started with --direct", v.Name)
	}
	return nil
}

// memberState is the state of a member's process, as a phrase for an error message.
type memberState string

const (
	running memberState = "running"
	paused  memberState = "paused; `fault resume` continues it"
	stopped memberState = "not running; `fault start` starts it"
)

func (v Verb) checkMember(m *framework.Member) error {
	state := stopped
	if m.Running() {
		state = running
	} else if m.Paused() {
		state = paused
	}
	if v.allowedStates != nil && !slices.Contains(v.allowedStates, state) {
		return fmt.Errorf("it is %s", state)
	}
	return nil
}

func (v Verb) execute(ctx context.Context, c *framework.Cluster, target framework.FaultTarget) error {
	if v.action != nil {
		return v.action(ctx, c, target)
	}
	return v.fault.Inject(ctx, c, target)
}

// forEachMember calls action for each of members, and joins the errors.
func forEachMember(members []*framework.Member, action func(*framework.Member) error) (err error) {
	for _, m := range members {
		err = errors.Join(err, action(m))
	}
	return err
}

func stopMembers(ctx context.Context, _ *framework.Cluster, target framework.FaultTarget) error {
	return forEachMember(target.Members, func(m *framework.Member) error { return m.Stop(ctx) })
}

// startMembers returns an error that matches ErrNoQuorum only if all members run, and each that does not serve lacks a
// quorum. It also waits for the members that an earlier request has started without a quorum.
func startMembers(ctx context.Context, c *framework.Cluster, target framework.FaultTarget) (quorumErr error) {
	if err := forEachMember(target.Members, func(m *framework.Member) error { return m.Launch(ctx) }); err != nil {
		return err
	}
	for _, m := range c.Running() {
		switch err := m.AwaitReady(ctx); {
		case err != nil && !errors.Is(err, framework.ErrNoQuorum):
			return err
		case err != nil && slices.Contains(target.Members, m):
			quorumErr = err
		}
	}
	return quorumErr
}

func isolateMembers(ctx context.Context, c *framework.Cluster, target framework.FaultTarget) error {
	return forEachMember(target.Members, func(m *framework.Member) error { return c.Isolate(ctx, m) })
}

func healMembers(ctx context.Context, c *framework.Cluster, target framework.FaultTarget) error {
	if len(target.Members) == len(c.Members()) {
		return c.Heal(ctx)
	}
	return forEachMember(target.Members, func(m *framework.Member) error { return c.HealMember(ctx, m) })
}
