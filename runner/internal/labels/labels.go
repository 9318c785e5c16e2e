// Package labels interprets the Ginkgo labels of a spec.
package labels

import (
	"slices"
	"strings"
	"time"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

// The labels. Those that end in a colon take a value.
const (
	ID         = "id:"
	Uses       = "uses:"
	Fault      = "fault:"
	Timeout    = "limit:"
	Proxy      = "proxy:"
	Smoke      = "smoke"
	Release    = "release"
	ClientSide = "client-side"
	Disposable = "disposable"
	MutualTLS  = "mutual-tls"
)

const defaultTimeout = 2 * time.Minute

// faultsByName maps the value of a Fault label back to the fault. Specs fill it while they are declared.
var faultsByName = map[string]*framework.Fault{}

// NewFaultLabel returns the label of a spec that injects the fault.
func NewFaultLabel(fault *framework.Fault) string {
	name := strings.ReplaceAll(fault.Name(), " ", "-")
	faultsByName[name] = fault
	return Fault + name
}

// Set holds the labels of one spec, including those of its containers.
type Set []string

// Has reports whether the set contains the label.
func (s Set) Has(label string) bool { return slices.Contains(s, label) }

// IsClientOnly reports whether the spec reaches its store only through env.Connect.
func (s Set) IsClientOnly() bool { return s.Has(ClientSide) || s.Has(Disposable) }

// Values lists the values of the labels that begin with key.
func (s Set) Values(key string) []string {
	var values []string
	for _, label := range s {
		if value, ok := strings.CutPrefix(label, key); ok {
			values = append(values, value)
		}
	}
	return values
}

// Roles lists the auxiliary binaries that the spec uses.
func (s Set) Roles() []job.Role {
	var roles []job.Role
	for _, role := range s.Values(Uses) {
		roles = append(roles, job.Role(role))
	}
	return roles
}

// ComputeTimeout returns how long the spec may take. The timeout grows with an election timeout above etcd's
// default, and in containers.
func (s Set) ComputeTimeout(j job.Job) time.Duration {
	timeout := defaultTimeout
	for _, value := range s.Values(Timeout) {
		timeout, _ = time.ParseDuration(value) // spec.WithTimeout wrote it.
	}
	if j.InContainers() {
		timeout *= 3 // A container takes seconds to start, and a process milliseconds.
	}
	return timeout * time.Duration(max(1000, j.Settings.GetInt("election-timeout", 0))) / 1000
}

// CheckRunnable reports whether the spec can run in the job. If it cannot, result says why.
func (s Set) CheckRunnable(j job.Job) (result outcome.Result, runnable bool) {
	if j.Store != nil {
		switch {
		case s.Has(Disposable) && !j.Store.Disposable:
			return outcome.NewSkip(outcome.SkipTarget, "affects more than its own keys, so it needs --disposable"), false
		case !s.IsClientOnly():
			return outcome.NewSkip(outcome.SkipTarget, "needs control of the members, which --endpoints does not give"), false
		}
		return result, true
	}
	if len(s.Values(Proxy)) > 0 && j.InContainers() {
		return outcome.NewSkip(outcome.SkipTarget, "a proxy runs only as a local process"), false
	}
	for _, name := range s.Values(Fault) {
		if err := faultsByName[name].CheckAvailable(j.Runtime()); err != nil {
			result = outcome.Result{Message: err.Error(), Findings: outcome.ListFindings(err)}
			result.UpdateState()
			return result, false
		}
	}
	for _, role := range s.Roles() {
		if reason := j.AuxiliaryBinaries[role].AbsentReason; reason != "" {
			return outcome.NewSkip(outcome.SkipVersion, reason), false
		}
	}
	for _, role := range s.Roles() {
		if auxiliary := j.AuxiliaryBinaries[role]; auxiliary.Binary.IsZero() {
			return outcome.NewError("no " + string(role) + " binary: " + auxiliary.FetchError), false
		}
	}
	return result, true
}
