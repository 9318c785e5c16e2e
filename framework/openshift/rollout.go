package openshift

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// RollOut begins a static Pod revision if that is safe, and restarts the nodes' members one at a time.
func (p *ControlPlane) RollOut(ctx context.Context) error {
	state, err := p.State(ctx)
	if err != nil {
		return err
	}
	if err := state.SafeToScale(); err != nil {
		return fmt.Errorf("no new revision may begin: %w", err)
	}
	p.RollingOut = true
	for _, n := range p.Nodes {
		if !slices.Contains(p.Cluster.Members(), n.Member) {
			continue
		}
		if err := n.Stop(ctx); err != nil {
			return err
		}
		if err := p.StartEtcd(ctx, n); err != nil {
			return err
		}
	}
	p.RollingOut, p.bundlesPending = false, false
	return nil
}

// RefreshSigners adds new signers to the bundles if the current ones are due for refresh at now, and reports whether it
// did. Members trust them after a RollOut.
func (p *ControlPlane) RefreshSigners(now time.Time) (bool, error) {
	if !isRefreshDue(p.Certificates.data.current().Certificate, now) {
		return false, nil
	}
	p.bundlesPending = true
	return true, errors.Join(p.Certificates.addSigners(), p.Cluster.Reconnect())
}

// RefreshLeaves reissues each leaf certificate that is due for refresh at now or comes from an old signer.
func (p *ControlPlane) RefreshLeaves(now time.Time) error {
	if p.bundlesPending {
		return errors.New("leaves are reissued only after the bundles have been rolled out")
	}
	return p.Certificates.renewLeaves(now)
}

// DropOldSigners removes the old signers from the bundles, as their expiry would. Members stop trusting them after a
// RollOut.
func (p *ControlPlane) DropOldSigners() error {
	return errors.Join(p.Certificates.dropOldSigners(), p.Cluster.Reconnect())
}
