package env

import (
	"cmp"
	"context"
	"fmt"
	"maps"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/internal/labels"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/session"
)

// StartCluster calls NewCluster, starts the members and waits until all of them serve.
func StartCluster(ctx context.Context, config framework.Config) *framework.Cluster {
	ginkgo.GinkgoHelper()
	c := NewCluster(ctx, config)
	gomega.Expect(c.StartAll(ctx)).To(gomega.Succeed())
	return c
}

// NewCluster prepares a cluster without starting it. config.Binary defaults to the subject, and config.Settings
// override the user's configuration. The cluster closes with the spec. A member that exits unexpectedly cancels the
// spec and fails it.
func NewCluster(ctx context.Context, config framework.Config) *framework.Cluster {
	ginkgo.GinkgoHelper()
	s := session.Current()
	if s.Job.Store != nil {
		AbortAsInconclusive("the spec starts a cluster, though its labels say that it needs none")
	}
	if config.Binary.IsZero() {
		config.Binary = s.Job.Subject
	}
	var overridden []string
	config.Settings, overridden = s.Job.Settings.MergeOverrides(config.Settings)
	s.AddOverrides(overridden...)
	config.Shape = mergeShape(s, config)
	specTailor := config.Tailor
	config.Tailor = func(binary binaries.Binary, values settings.Values) settings.Values {
		if specTailor != nil {
			values = specTailor(binary, values)
			_, overridden := s.Job.Settings.MergeOverrides(values)
			s.AddOverrides(overridden...)
		}
		return removeUnknownSettings(s, binary, values)
	}
	config.Observe, config.Runtime = s.AddEvent, s.Job.Runtime()

	c, err := framework.New(ctx, config)
	gomega.Expect(err).To(gomega.Succeed())
	s.AddCluster(c)
	return c
}

// mergeShape adds what the spec requires to the shape of the user's configuration.
func mergeShape(s *session.Session, config framework.Config) settings.Shape {
	user, required := s.Job.Shape, config.Shape
	shape := settings.Shape{
		Client:              cmp.Or(required.Client, user.Client),
		Peer:                cmp.Or(required.Peer, user.Peer),
		SeparateAuthorities: required.SeparateAuthorities || user.SeparateAuthorities,
		RSA:                 required.RSA || user.RSA,
		HTTPListener:        required.HTTPListener || user.HTTPListener,
		MetricsListener:     required.MetricsListener || user.MetricsListener,
	}
	if s.Labels.Has(labels.MutualTLS) {
		shape.Client, shape.Peer = required.Client, required.Peer
	}
	if config.Faults && shape.Peer == settings.Plain {
		shape.Peer = settings.MutualTLS
	}
	if user.Client != settings.MutualTLS && shape.Client != user.Client {
		s.AddOverrides("client TLS")
	}
	if user.Peer != settings.MutualTLS && shape.Peer != user.Peer {
		s.AddOverrides("peer TLS")
	}
	return shape
}

// removeUnknownSettings removes from values those of the user's settings that an auxiliary binary does not know. It adds
// a note if the binary does not get each setting as the user wrote it.
func removeUnknownSettings(s *session.Session, binary binaries.Binary, values settings.Values) settings.Values {
	userSettings := s.Job.Settings
	if binary.SHA256 == s.Job.Subject.SHA256 || len(userSettings) == 0 {
		return values
	}
	acceptsAll := AcceptsSettings(binary, userSettings)
	var changes []string
	for name, setting := range userSettings.SplitSettings() {
		if !acceptsAll && !AcceptsSettings(binary, setting) {
			values = values.ExcludeSettings(setting)
			s.AddOverrides(fmt.Sprintf("%s (unknown to etcd %s)", name, binary.Version))
			changes = append(changes, fmt.Sprintf("without %s, which it does not know", name))
		} else if translated := setting.TranslateForVersion(binary.Version); !maps.Equal(translated, setting) {
			changes = append(changes, fmt.Sprintf("with %s in place of %s", translated.Flags()[0], setting.Flags()[0]))
		}
	}
	if len(changes) > 0 {
		s.AddNote(outcome.FormatRespelling(binary.Version.String(), changes))
	}
	return values
}
