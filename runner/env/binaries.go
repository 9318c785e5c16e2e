package env

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/container"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/internal/process"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/session"
)

// Role names a binary by its relation to the subject. Each pinned minor, such as "3.5", is a role too.
// A spec declares its roles with spec.Uses.
type Role = job.Role

// The roles.
const (
	// RoleFrom is the etcd that upgrades to the subject: --from, or the pinned patch of the minor below.
	RoleFrom = job.From
	// RoleTo is the etcd that the subject upgrades to: --to, or the pinned patch of the minor above.
	RoleTo = job.To
	// RoleOtherPatch is another patch release of the subject's minor.
	RoleOtherPatch = job.OtherPatch
	// RoleBaseline is the etcd that costs are compared with: --baseline, or the pinned patch of the subject's minor, or
	// else the newest pin below it.
	RoleBaseline = job.Baseline
	// RoleEtcdutl is the subject's etcdutl.
	RoleEtcdutl = job.Etcdutl
	// RoleFromEtcdutl is the etcdutl of RoleFrom.
	RoleFromEtcdutl = job.FromEtcdutl
	// RoleEtcdctl is the subject's etcdctl.
	RoleEtcdctl = job.Etcdctl
)

// BinaryUnderTest is the subject: the etcd that --etcd names. With --endpoints it has only a Version.
func BinaryUnderTest() binaries.Binary { return session.Current().Job.Subject }

// FromBinary is the binary in RoleFrom.
func FromBinary() binaries.Binary { return GetBinary(RoleFrom) }

// ToBinary is the binary in RoleTo.
func ToBinary() binaries.Binary { return GetBinary(RoleTo) }

// GetBinary returns the binary in a role, which the spec must have declared with spec.Uses.
func GetBinary(role Role) binaries.Binary {
	s := session.Current()
	if !slices.Contains(s.Labels.Roles(), role) {
		AbortAsInconclusive(fmt.Sprintf("the spec does not declare that it uses %q", role))
	}
	return s.Job.AuxiliaryBinaries[role].Binary
}

var settingsCache = struct {
	sync.Mutex
	accepted map[string]bool
}{accepted: map[string]bool{}}

// AcceptsSettings reports whether a binary knows these settings, spelled for its version.
func AcceptsSettings(binary binaries.Binary, values settings.Values) bool {
	args := append(values.TranslateForVersion(binary.Version).Flags(), "--version")
	key := binary.SHA256 + " " + strings.Join(args, " ")
	settingsCache.Lock()
	defer settingsCache.Unlock()
	if _, cached := settingsCache.accepted[key]; !cached {
		exitCode, err := runForExitCode(session.Current().Context, binary, args)
		if err != nil {
			AbortAsInconclusive(fmt.Sprintf("asking etcd %s for its settings: %v", binary.Version, err))
		}
		settingsCache.accepted[key] = exitCode == 0
	}
	return settingsCache.accepted[key]
}

func runForExitCode(ctx context.Context, binary binaries.Binary, args []string) (int, error) {
	if binary.Image != "" {
		_, exitCode, err := container.RunAndCaptureOutput(ctx, binary, "", framework.Invocation{Args: args})
		return exitCode, err
	}
	err := process.Run(ctx, binary.Command(ctx, args...))
	if exitErr, ok := errors.AsType[*exec.ExitError](err); ok && exitErr.Exited() {
		return exitErr.ExitCode(), nil
	}
	return 0, err
}
