package job

import (
	"context"
	"fmt"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/binaries"
)

// ResolveAuxiliaryBinaries fills j.AuxiliaryBinaries. sources holds the user's sources for From, To and Baseline; a
// role without one gets a pinned release. specRoles holds the roles of each selected spec. Only an unusable entry of
// sources is an error: any other binary that cannot be obtained gets a FetchError.
func (j *Job) ResolveAuxiliaryBinaries(ctx context.Context, resolver binaries.Resolver, sources map[Role]string, specRoles [][]Role) error {
	j.AuxiliaryBinaries = map[Role]AuxiliaryBinary{}
	r := auxiliaryBinaryResolver{resolver: resolver, subject: j.Subject, byRole: j.AuxiliaryBinaries, bySource: map[string]AuxiliaryBinary{}}
	if err := r.resolveFlag(ctx, From, sources[From], -1); err != nil {
		return err
	}
	if err := r.resolveFlag(ctx, To, sources[To], +1); err != nil {
		return err
	}
	if source := sources[Baseline]; source != "" {
		binary, err := resolver.Resolve(ctx, source)
		if err != nil {
			return fmt.Errorf("--%s: %w", Baseline, err)
		}
		r.byRole[Baseline] = AuxiliaryBinary{Binary: binary}
	}
	for _, roles := range specRoles {
		for _, role := range roles {
			// A spec that will be skipped needs none of its other binaries.
			if r.getBinary(ctx, role).AbsentReason != "" {
				break
			}
		}
	}
	return nil
}

type auxiliaryBinaryResolver struct {
	resolver binaries.Resolver
	subject  binaries.Binary
	byRole   map[Role]AuxiliaryBinary
	bySource map[string]AuxiliaryBinary
	// flagBinaries are the binaries that --from and --to name.
	flagBinaries []binaries.Binary
}

func (r *auxiliaryBinaryResolver) resolveFlag(ctx context.Context, role Role, source string, minorOffset int) error {
	if source == "" {
		return nil
	}
	binary, err := r.resolver.Resolve(ctx, source)
	if err != nil {
		return fmt.Errorf("--%s: %w", role, err)
	}
	if binary.SHA256 == r.subject.SHA256 {
		return fmt.Errorf("--%s %s is the same binary as --etcd, so no upgrade would be tested: name another release", role, source)
	}
	if minor := binary.Version.MajorMinor(); minor != r.formatMinor(0) && minor != r.formatMinor(minorOffset) {
		return fmt.Errorf("--%s is etcd %s, but etcd upgrades one minor at a time: with %s as the subject it must be %s or %s",
			role, binary.Version, r.subject.Version, r.formatMinor(minorOffset), r.formatMinor(0))
	}
	r.byRole[role] = AuxiliaryBinary{Binary: binary}
	r.flagBinaries = append(r.flagBinaries, binary)
	return nil
}

// formatMinor returns the minor at an offset from the subject's, such as "3.6".
func (r *auxiliaryBinaryResolver) formatMinor(offset int) string {
	return binaries.Version{Major: r.subject.Version.Major, Minor: r.subject.Version.Minor + offset}.MajorMinor()
}

func (r *auxiliaryBinaryResolver) getBinary(ctx context.Context, role Role) AuxiliaryBinary {
	if _, resolved := r.byRole[role]; !resolved {
		r.byRole[role] = r.resolveRole(ctx, role)
	}
	return r.byRole[role]
}

func (r *auxiliaryBinaryResolver) resolveRole(ctx context.Context, role Role) AuxiliaryBinary {
	switch role {
	case From:
		// A subject that is newer than the pins has a predecessor, so its upgrade must not be skipped.
		oldestPin, _ := binaries.ParseVersion(fixtures.ListPins()[0].Newest) // Pins are valid versions.
		if _, pinned := fixtures.FindPin(r.formatMinor(-1)); !pinned && r.subject.Version.AtLeast(oldestPin.Major, oldestPin.Minor+1) {
			return AuxiliaryBinary{FetchError: fmt.Sprintf("no release of %s is pinned; name one with --from", r.formatMinor(-1))}
		}
		return r.resolvePin(ctx, r.formatMinor(-1), "--from")
	case To:
		return r.resolvePin(ctx, r.formatMinor(+1), "--to")
	case OtherPatch:
		return r.resolveOtherPatch(ctx)
	case Baseline:
		return r.resolveBaseline(ctx)
	case Etcdutl, Etcdctl:
		return newAuxiliaryBinary(r.resolver.Tool(ctx, r.subject, string(role)))
	case FromEtcdutl:
		from := r.getBinary(ctx, From)
		if from.Binary.IsZero() {
			return from
		}
		return newAuxiliaryBinary(r.resolver.Tool(ctx, from.Binary, string(Etcdutl)))
	}
	for _, binary := range append([]binaries.Binary{r.subject}, r.flagBinaries...) {
		if binary.Version.MajorMinor() == string(role) {
			return AuxiliaryBinary{Binary: binary}
		}
	}
	return r.resolveSource(ctx, string(role))
}

func (r *auxiliaryBinaryResolver) resolvePin(ctx context.Context, minor, flag string) AuxiliaryBinary {
	if _, pinned := fixtures.FindPin(minor); !pinned {
		return AuxiliaryBinary{AbsentReason: fmt.Sprintf("etcd %s is not a supported minor, and %s names no other", minor, flag)}
	}
	return r.resolveSource(ctx, minor)
}

func (r *auxiliaryBinaryResolver) resolveOtherPatch(ctx context.Context) AuxiliaryBinary {
	for _, binary := range r.flagBinaries {
		if binary.Version.MajorMinor() == r.formatMinor(0) {
			return AuxiliaryBinary{Binary: binary}
		}
	}
	if pin, _ := fixtures.FindPin(r.formatMinor(0)); r.subject.Version.String() == pin.Newest {
		return r.resolveSource(ctx, pin.Previous)
	}
	return r.resolvePin(ctx, r.formatMinor(0), "--from")
}

// resolveBaseline takes the pin of the subject's minor, or else the newest pin below it.
func (r *auxiliaryBinaryResolver) resolveBaseline(ctx context.Context) AuxiliaryBinary {
	for offset := 0; offset >= -r.subject.Version.Minor; offset-- {
		if _, pinned := fixtures.FindPin(r.formatMinor(offset)); pinned {
			return r.resolveSource(ctx, r.formatMinor(offset))
		}
	}
	return r.resolvePin(ctx, r.formatMinor(0), "--baseline")
}

func (r *auxiliaryBinaryResolver) resolveSource(ctx context.Context, source string) AuxiliaryBinary {
	if _, resolved := r.bySource[source]; !resolved {
		r.bySource[source] = newAuxiliaryBinary(r.resolver.Resolve(ctx, source))
	}
	return r.bySource[source]
}

func newAuxiliaryBinary(binary binaries.Binary, err error) AuxiliaryBinary {
	if err != nil {
		return AuxiliaryBinary{FetchError: err.Error()}
	}
	return AuxiliaryBinary{Binary: binary}
}
