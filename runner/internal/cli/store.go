package cli

import (
	"context"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/internal/scratch"
	"github.com/etcdconform/etcdconform/runner/internal/gate"
	"github.com/etcdconform/etcdconform/runner/internal/probe"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

func (f *runFlags) connectToStore(ctx context.Context, g *gate.Gate, r *report.Report) error {
	store, err := probe.NormalizeStore(f.store)
	if err != nil {
		return err
	}
	g.Job.Store = &store
	r.Subject = report.Subject{Origin: report.OriginEndpoints, Endpoints: store.Endpoints, Disposable: store.Disposable}
	endpoints, err := probe.InspectEndpoints(ctx, store)
	if err != nil {
		return err
	}
	var versions []string
	store.IsEtcd = true
	for _, endpoint := range endpoints {
		versions = append(versions, endpoint.Status.GetVersion())
		store.IsEtcd = store.IsEtcd && endpoint.IsEtcd()
	}
	slices.Sort(versions)
	r.Subject.Version = strings.Join(slices.Compact(versions), ", ")
	g.Job.Subject.Version = findOldestVersion(versions)

	if store.Quota, err = probe.DetermineQuota(endpoints, store.Disposable); err != nil || store.Quota == nil {
		return err
	}
	directory, err := scratch.New()
	if err != nil {
		return err
	}
	cobra.OnFinalize(func() { _ = directory.Remove() }) // The next run removes what remains.
	store.Quota.ReservationFile = filepath.Join(directory.Path, "reservations.json")
	return nil
}

// findOldestVersion returns the version whose features every endpoint has. It is zero if no version can be parsed.
func findOldestVersion(versions []string) (oldest binaries.Version) {
	for _, reported := range versions {
		v, err := binaries.ParseVersion(reported)
		if err == nil && (oldest == binaries.Version{} || !v.AtLeast(oldest.Major, oldest.Minor)) {
			oldest = v
		}
	}
	return oldest
}
