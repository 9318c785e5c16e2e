package container

import (
	"fmt"
	"slices"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/system"
)

// engineTraits holds what differs between engines.
type engineTraits struct {
	// user is the container's user that owns this process's files in a bind mount. The image's own user could neither
	// read the keys, which have mode 0600, nor leave files that this process can remove.
	user       string
	usernsMode container.UsernsMode
	// hasHostNetwork is set if the network mode "host" reaches the ports that are published on this machine's loopback.
	hasHostNetwork bool
}

// deriveTraits returns the traits of an engine for a process with these ids on the operating system goos.
func deriveTraits(info system.Info, goos string, uid, gid int) engineTraits {
	hasOption := func(name string) bool {
		return slices.ContainsFunc(info.SecurityOptions, func(option string) bool {
			return slices.Contains(strings.Split(option, ","), "name="+name)
		})
	}
	isRootless, isDesktop := hasOption("rootless"), strings.HasPrefix(info.OperatingSystem, "Docker Desktop")
	// The "host" of an engine in a virtual machine is that machine, and that of a rootless engine is a network namespace.
	traits := engineTraits{user: fmt.Sprintf("%d:%d", uid, gid), hasHostNetwork: goos == "linux" && !isDesktop && !isRootless}
	switch {
	case isRootless || isDesktop:
		traits.user = "0:0" // Both map the container's root to the user who runs the engine.
	case hasOption("userns"):
		traits.usernsMode = "host" // With userns-remap, no user of the container is a user of the host.
	}
	return traits
}
