package kubeadm

import (
	"errors"
	"fmt"
)

// Branch identifies how a failed upgrade was rolled back. An A branch follows a Pod that did not start, and a B branch
// a Pod that started in an unhealthy cluster.
type Branch string

// The branches.
const (
	A1 Branch = "A1"
	A2 Branch = "A2"
	A3 Branch = "A3"
	B1 Branch = "B1"
	B2 Branch = "B2"
	B3 Branch = "B3"
)

var branchTexts = map[Branch]string{
	A1: "the old manifest is back, on untouched data",
	A2: "the old manifest and then the data were restored",
	A3: "neither the old manifest nor the backup brought etcd back",
	B1: "the data and then the old manifest were restored",
	B2: "the data could not be restored, so the new manifest stays",
	B3: "the data and the old manifest did not bring etcd back",
}

// IsRecovered reports whether the branch ends with a healthy cluster.
func (b Branch) IsRecovered() bool { return b == A1 || b == A2 || b == B1 }

// RollbackError is an upgrade that failed after the manifest was swapped.
type RollbackError struct {
	// Branch identifies the rollback steps that ran, and their result.
	Branch Branch
	// Backup holds the node's data from before the upgrade, as Backup/member.
	Backup string
	// Cause is why the upgrade failed. RollbackFailures joins the errors of the rollback, and may be nil.
	Cause, RollbackFailures error
}

// Error describes the branch, the cause and the failures of the rollback.
func (e *RollbackError) Error() string {
	text := fmt.Sprintf("the etcd upgrade failed; %s (branch %s)", branchTexts[e.Branch], e.Branch)
	if !e.Branch.IsRecovered() {
		text += "; recover by hand from the backup in " + e.Backup
	}
	text += fmt.Sprintf("\nthe upgrade: %v", e.Cause)
	if e.RollbackFailures != nil {
		text += fmt.Sprintf("\nthe rollback: %v", e.RollbackFailures)
	}
	return text
}

// Unwrap returns Cause and RollbackFailures.
func (e *RollbackError) Unwrap() error { return errors.Join(e.Cause, e.RollbackFailures) }

// rollbackActions are the steps of a rollback. Its methods decide their order.
type rollbackActions struct{ restoreManifest, restoreData, awaitHealth func() error }

func (r rollbackActions) rollBackAfterPodFailure() (Branch, error) {
	// A manifest that cannot be restored shows in the health check, as it does in kubeadm.
	manifestErr := r.restoreManifest()
	healthErr := r.awaitHealth()
	if healthErr == nil {
		return A1, manifestErr
	}
	failures := errors.Join(manifestErr, healthErr)
	if err := r.restoreData(); err != nil {
		return A3, errors.Join(failures, err)
	}
	if err := r.awaitHealth(); err != nil {
		return A3, errors.Join(failures, err)
	}
	return A2, failures
}

func (r rollbackActions) rollBackAfterHealthFailure() (Branch, error) {
	if err := r.restoreData(); err != nil {
		return B2, err
	}
	manifestErr := r.restoreManifest()
	if err := r.awaitHealth(); err != nil {
		return B3, errors.Join(manifestErr, err)
	}
	return B1, manifestErr
}
