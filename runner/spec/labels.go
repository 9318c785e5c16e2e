// Package spec holds the labels, matchers and common steps for writing specs. The built-in suites dot-import it.
package spec

import (
	"time"

	"github.com/onsi/ginkgo/v2"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	"github.com/etcdconform/etcdconform/runner/internal/labels"
)

// ID gives a spec its stable id: lower-case words and dots, beginning with the suite.
func ID(id string) ginkgo.Labels { return ginkgo.Label(labels.ID + id) }

// Uses declares the binaries that a spec needs besides the subject. Only those of selected specs are fetched.
func Uses(roles ...env.Role) ginkgo.Labels {
	var declared ginkgo.Labels
	for _, role := range roles {
		declared = append(declared, labels.Uses+string(role))
	}
	return declared
}

// Injects declares the faults that a spec injects. If the target or the machine lacks one, the spec is skipped
// before it starts.
func Injects(faults ...*framework.Fault) ginkgo.Labels {
	var declared ginkgo.Labels
	for _, fault := range faults {
		declared = append(declared, labels.NewFaultLabel(fault))
	}
	return declared
}

// WithTimeout replaces the timeout of two minutes.
func WithTimeout(limit time.Duration) ginkgo.Labels {
	return ginkgo.Label(labels.Timeout + limit.String())
}

var (
	// Smoke puts a spec in the smoke profile too.
	Smoke = ginkgo.Label(labels.Smoke)
	// ReleaseOnly keeps a spec out of every profile but release.
	ReleaseOnly = ginkgo.Label(labels.Release)
	// ClientSide marks a spec that uses only env.Connect and its own keys, and so may run on a live store.
	ClientSide = ginkgo.Label(labels.ClientSide)
	// Disposable marks a spec that uses only env.Connect but affects the whole store, as a compaction does.
	Disposable = ginkgo.Label(labels.Disposable)
	// NeedsMutualTLS overrides a user's configuration that lacks mutual TLS on either port.
	NeedsMutualTLS = ginkgo.Label(labels.MutualTLS)
)
