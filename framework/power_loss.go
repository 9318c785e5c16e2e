package framework

import (
	"context"
	"errors"
	"fmt"

	"github.com/etcdconform/etcdconform/framework/internal/disk"
)

// The disk faults. They need Config.DiskFaults, and local processes on Linux 5.19 or later.
var (
	// FaultPowerLoss powers the target members off, and recovers by starting them. See Cluster.PowerOffMembers.
	FaultPowerLoss = &Fault{name: "power loss", checkPlatform: disk.CheckSupport, injectFunc: injectPowerLoss, recoverFunc: restartMembers}
	// FaultSlowDisk adds FaultTarget.Latency to each sync of one member, which must be receiving writes. Recovering
	// removes all disk faults of that member. See Member.InjectDiskLatency.
	FaultSlowDisk = &Fault{name: "slow disk", memberCount: 1, checkPlatform: disk.CheckSupport, injectFunc: injectSlowDisk, recoverFunc: removeDiskFaults}
)

// PowerLossOption changes what a power loss does to unsynced writes. By default all of them are lost.
type PowerLossOption func(*disk.Model)

// TearWrites makes each 512-byte sector keep a random prefix of its unsynced writes, so that a write can persist in
// part, and a later write without an earlier one. seed determines the choices.
func TearWrites(seed uint64) PowerLossOption {
	return func(model *disk.Model) { model.Loss, model.Seed = disk.TearWrites, seed }
}

// PowerOff is Cluster.PowerOffMembers for this member.
func (m *Member) PowerOff(options ...PowerLossOption) error {
	return m.cluster.PowerOffMembers([]*Member{m}, options...)
}

// PowerOffAll is PowerOffMembers for every member that has been started.
func (c *Cluster) PowerOffAll(options ...PowerLossOption) error {
	return c.PowerOffMembers(c.filterMembers(func(m *Member) bool { return m.run != nil }), options...)
}

// PowerOffMembers kills the members at the same point of their file operations, and discards their unsynced writes.
// A member that has already exited loses those that it left. It needs Config.DiskFaults. The error matches
// ErrCannotJudge unless the journal has recorded the member's writes and equals its real files.
func (c *Cluster) PowerOffMembers(members []*Member, options ...PowerLossOption) error {
	if len(members) == 0 {
		return markInconclusive(errors.New("cannot power off: no member has been started or given"))
	}
	if err := c.checkUsable(members...); err != nil {
		return err
	}
	for _, m := range members {
		if err := m.checkDiskFaultsEnabled(); err != nil {
			return err
		}
	}
	var model disk.Model
	for _, option := range options {
		option(&model)
	}
	for _, m := range members {
		m.disk.Suspend()
	}
	errs := []error{killMembers(context.Background(), c, FaultTarget{Members: members})}
	for _, m := range members {
		lostCount, err := m.disk.PowerOff(model)
		if model.Seed++; err != nil {
			errs = append(errs, markInconclusive(fmt.Errorf("powering off %s: %w", m, err)))
		} else {
			m.emitEvent("fault", fmt.Sprintf("power loss with %s (%d operations)", model, lostCount))
		}
	}
	return errors.Join(errs...)
}

func injectPowerLoss(_ context.Context, c *Cluster, target FaultTarget) error {
	return c.PowerOffMembers(target.Members)
}

func (m *Member) checkDiskFaultsEnabled() error {
	if m.disk == nil {
		return markInconclusive(fmt.Errorf("the disk of %s is not simulated: Config.DiskFaults is not set", m))
	}
	return nil
}

// listDataDirectories returns the absolute data and WAL directories of the member's next start.
func (m *Member) listDataDirectories() []string {
	var directories []string
	values := m.EffectiveSettings()
	for _, directory := range []string{values["data-dir"], values["wal-dir"]} {
		if directory != "" {
			directories = append(directories, m.cluster.resolvePath(directory))
		}
	}
	return directories
}

// startOnDisk starts program as a local process whose file operations go to the member's simulated disk.
func (m *Member) startOnDisk(ctx context.Context, program Program) (Process, error) {
	cmd, err := localLauncher{m.cluster.Dir()}.newCommand(ctx, program)
	if err != nil {
		return nil, err
	}
	process, err := m.disk.Start(cmd, m.listDataDirectories())
	return auditedProcess{process, m}, err
}

// auditedProcess fails the cluster if the audit after the exit fails.
type auditedProcess struct {
	*disk.Process
	member *Member
}

func (p auditedProcess) Status() (code int, text string) {
	<-p.Done()
	if err := p.member.disk.Err(); err != nil {
		p.member.cluster.recordFailure(markInconclusive(fmt.Errorf("the simulated disk of %s: %w", p.member.Name, err)))
	}
	return p.Process.Status()
}
