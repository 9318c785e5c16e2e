package cli

import (
	"fmt"
	"runtime"

	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/gate"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// resolveSubject resolves the binaries or connects to the store, and records the subject in g and r.
func (f *runFlags) resolveSubject(cmd *cobra.Command, g *gate.Gate, r *report.Report) (err error) {
	ctx := cmd.Context()
	if cmd.Flags().Changed("endpoints") {
		return f.connectToStore(ctx, g, r)
	}
	resolver := f.newResolver(cmd)
	if err := adaptResolverToImages(&resolver, runtime.GOOS, f.etcd, f.from, f.to, f.baseline); err != nil {
		return err
	}
	r.Subject.Source = f.etcd
	c, err := loadConfiguredBinary(cmd, f.config, resolver, f.etcd)
	if err != nil {
		return err
	}
	g.Job.Subject = c.binary
	c.applyToRun(g, r)
	c.printSummary(cmd.OutOrStdout())
	r.Subject.Binary = describeBinary(g.Job.Subject)
	sources := map[job.Role]string{job.From: f.from, job.To: f.to, job.Baseline: f.baseline}
	if err := g.Job.ResolveAuxiliaryBinaries(ctx, resolver, sources, catalog.ListRoles(g.Specs)); err != nil {
		return err
	}
	r.Others = map[job.Role]report.Binary{}
	for role, other := range g.Job.AuxiliaryBinaries {
		if !other.Binary.IsZero() {
			r.Others[role] = describeBinary(other.Binary)
		}
	}
	for _, role := range []job.Role{job.From, job.To, job.Baseline} {
		if !cmd.Flags().Changed(string(role)) {
			continue
		}
		if _, err := gate.StartSingleMember(ctx, g.Job, g.Job.AuxiliaryBinaries[role].Binary); err != nil {
			return fmt.Errorf("--%s: %w", role, err)
		}
	}
	return g.CheckStartup(ctx)
}

func describeBinary(b binaries.Binary) report.Binary {
	return report.Binary{Version: b.Version.String(), SHA256: b.SHA256, Origin: string(b.Origin), Source: b.Source}
}
