package framework

import (
	"context"
	"errors"
	"runtime"
)

// FaultGracefulStop stops the target members with SIGTERM, and recovers by starting them. It is unavailable for local
// processes on Windows, where Member.Stop kills the member instead. A spec that depends on what etcd does during a
// graceful shutdown declares this fault.
var FaultGracefulStop = &Fault{
	name: "graceful stop", isRequiredOfRuntimes: true,
	checkPlatform: func() error { return checkGracefulStopSupport(runtime.GOOS, nil) },
	injectFunc: func(ctx context.Context, _ *Cluster, target FaultTarget) error {
		return forEachMember(ctx, target.Members, (*Member).Stop)
	},
	recoverFunc: restartMembers,
}

// checkGracefulStopSupport returns an error if the members of memberRuntime cannot shut down gracefully on a machine with
// the operating system goos. On Windows, HandleInterrupts in etcd's pkg/osutil does nothing, so a console event ends a
// local process as abruptly as a kill.
func checkGracefulStopSupport(goos string, memberRuntime Runtime) error {
	if goos == "windows" && memberRuntime == nil {
		return errors.New("etcd installs no interrupt handler on Windows")
	}
	return nil
}
