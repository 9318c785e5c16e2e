package framework

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"

	"github.com/etcdconform/etcdconform/framework/internal/ports"
)

const maxStartAttempts = 5

// portConflictPattern matches the messages of Unix, Windows and Docker for a port that is in use.
var portConflictPattern = regexp.MustCompile(`(?i)address already in use|only one usage of each socket address|port is already allocated`)

func isPortConflict(err error) bool {
	return err != nil && portConflictPattern.MatchString(err.Error())
}

// retryOnPortConflict calls start, which starts members. If that is their first start, and another program has taken
// one of their ports since it was leased, it replaces the port and calls start again.
func (c *Cluster) retryOnPortConflict(ctx context.Context, members []*Member, start func(context.Context) error) error {
	if slices.ContainsFunc(members, func(m *Member) bool { return m.currentRun() != nil }) {
		return start(ctx)
	}
	isBootstrap := len(c.filterMembers(func(m *Member) bool { return m.run != nil })) == 0 && !slices.ContainsFunc(c.Members(), (*Member).hasData)
	for attempt := 1; ; attempt++ {
		conflictingExits, err := c.attemptFirstStart(ctx, members, start)
		if !isPortConflict(err) {
			return err
		}
		takenPorts := c.findReplaceablePorts(members, err, isBootstrap)
		if attempt == maxStartAttempts || len(takenPorts) == 0 || c.Err() != nil {
			for _, exitErr := range conflictingExits {
				c.recordFailure(exitErr)
			}
			return err
		}
		if err := c.prepareNextAttempt(members, takenPorts, isBootstrap); err != nil {
			return markInconclusive(err)
		}
	}
}

// attemptFirstStart calls start. An exit because of a port conflict cancels it and is returned, instead of failing the
// cluster. After a conflict all members are killed.
func (c *Cluster) attemptFirstStart(ctx context.Context, members []*Member, start func(context.Context) error) (conflictingExits []error, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	setHandler := func(handler func(error)) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, m := range members {
			m.onPortConflict = handler
		}
	}
	setHandler(func(exitErr error) {
		conflictingExits = append(conflictingExits, exitErr)
		cancel(exitErr)
	})
	if err = start(ctx); isPortConflict(err) || isPortConflict(context.Cause(ctx)) {
		err = errors.Join(err, killMembers(ctx, c, FaultTarget{Members: members}))
	}
	setHandler(nil)
	for _, exitErr := range conflictingExits {
		if !errors.Is(err, exitErr) {
			err = errors.Join(err, exitErr)
		}
	}
	return conflictingExits, err
}

// recordExit fails the cluster with the error of an unexpected exit, unless attemptFirstStart handles it.
func (r *processRun) recordExit() {
	c := r.cluster
	c.mu.Lock()
	isHandled := r.member != nil && r.member.onPortConflict != nil && isPortConflict(r.exitErr)
	if isHandled {
		r.member.onPortConflict(r.exitErr)
	}
	c.mu.Unlock()
	if !isHandled {
		c.recordFailure(r.exitErr)
	}
}

// findReplaceablePorts returns the ports of members that conflict names or that are in use. It returns none if one of
// them cannot be changed: the user has chosen it or copied it into a setting, or it is in the stored membership.
func (c *Cluster) findReplaceablePorts(members []*Member, conflict error, isBootstrap bool) (takenPorts []*int) {
	for _, m := range members {
		for _, port := range []*int{&m.ports.client, &m.ports.publicClient, &m.ports.http, &m.ports.publicHTTP, &m.ports.metrics, &m.ports.peer} {
			mentionsPort := regexp.MustCompile(fmt.Sprintf(`:%d\b`, *port)).MatchString
			if *port == 0 || !mentionsPort(conflict.Error()) && ports.CheckAvailable(c.config.loopbackIP(), *port) == nil {
				continue
			}
			isInMembership := port == &m.ports.peer && m.ports.publicPeer == 0 && !isBootstrap
			isInSettings := slices.ContainsFunc(append(c.Members(), m), func(other *Member) bool {
				return other.Invocation != nil || slices.ContainsFunc(slices.Collect(maps.Values(other.Settings)), mentionsPort)
			})
			if *port == c.config.ClientPort || isInMembership || isInSettings {
				return nil
			}
			takenPorts = append(takenPorts, port)
		}
	}
	return takenPorts
}

// prepareNextAttempt replaces takenPorts, and returns members to their state before the first start.
func (c *Cluster) prepareNextAttempt(members []*Member, takenPorts []*int, isBootstrap bool) error {
	for _, port := range takenPorts {
		replacement, err := c.LeasePort()
		if err != nil {
			return err
		}
		c.emitEvent(Event{Kind: "retry", Detail: fmt.Sprintf("port %d is in use, and is replaced with %d", *port, replacement)})
		c.mu.Lock()
		*port = replacement
		c.mu.Unlock()
	}
	var errs []error
	for _, m := range members {
		c.mu.Lock()
		if m.run != nil {
			m.run.isDiscarded.Store(true)
		}
		m.run = nil
		c.mu.Unlock()
		if isBootstrap {
			m.setID(0)
			for _, directory := range m.listDataDirectories() {
				errs = append(errs, os.RemoveAll(directory))
			}
		}
		// A caller may already hold the previous client.
		m.proxiedClient.SetEndpoints(m.ClientURL())
		errs = append(errs, m.createClients())
	}
	c.client.SetEndpoints(c.Endpoints()...)
	return errors.Join(errs...)
}

// hasData reports whether the member's data or WAL directory has any entry, or cannot be read.
func (m *Member) hasData() bool {
	return slices.ContainsFunc(m.listDataDirectories(), func(directory string) bool {
		entries, err := os.ReadDir(directory)
		return len(entries) > 0 || err != nil && !errors.Is(err, os.ErrNotExist)
	})
}
