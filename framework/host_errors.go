package framework

import "fmt"

// HostError returns the first failure of the machine that a member, a sidecar or a proxy has reported, or nil.
// Examples are too many open files, a full disk and a port that is in use. After such a failure a correct etcd can fail
// a test, even if no member has exited. The error matches ErrCannotJudge. HostError also works after Close.
func (c *Cluster) HostError() error { return markInconclusive(c.findHostError()) }

// IgnoreHostError declares that the caller injects err, such as syscall.ENOSPC, into the member. Log lines that report
// err then do not count as a failure of the machine.
func (m *Member) IgnoreHostError(err error) {
	m.cluster.mu.Lock()
	defer m.cluster.mu.Unlock()
	m.injectedErrors = append(m.injectedErrors, err)
}

func (c *Cluster) findHostError() error {
	for _, r := range c.listRuns() {
		if err := r.findHostError(); err != nil && !r.isTool && !r.isDiscarded.Load() {
			return err
		}
	}
	for _, m := range c.listPreparedMembers() {
		if err := m.clientProxy.Err(); err != nil {
			return fmt.Errorf("the client proxy of %s: %w", m.Name, err)
		}
	}
	return c.network.Err()
}

func (r *processRun) findHostError() error {
	var injected []error
	if r.member != nil {
		r.cluster.mu.Lock()
		injected = r.member.injectedErrors
		r.cluster.mu.Unlock()
	}
	if line := r.log.FindHostError(injected); line != "" {
		return fmt.Errorf("%s logged a failure of the machine: %s", r, line)
	}
	return nil
}

// attributeToHost marks err as inconclusive and adds hostErr to its message. It returns err if hostErr is nil.
func attributeToHost(err, hostErr error) error {
	if hostErr == nil {
		return err
	}
	return markInconclusive(fmt.Errorf("%w; %w", err, hostErr))
}
