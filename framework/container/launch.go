package container

import (
	"cmp"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"

	"github.com/etcdconform/etcdconform/framework"
)

var loopback = netip.MustParseAddr("127.0.0.1")

// Launch creates and starts a container for one run of a program. Its data is in the cluster's directory, and
// outlasts the container.
func (s *containerLauncher) Launch(ctx context.Context, program framework.Program) (framework.Process, error) {
	created, err := s.createProgramContainer(ctx, program)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if program.Member != "" {
		if err := s.connectToPeerNetwork(ctx, created.GetContainerID(), program.Member); err != nil {
			return nil, err
		}
	}
	r, err := startContainer(s.engine, created, program.Output)
	if err != nil {
		return nil, err
	}
	s.members[program.Member] = r
	return r, nil
}

func (s *containerLauncher) connectToPeerNetwork(ctx context.Context, id, member string) error {
	peers := s.getPeerNetwork(member)
	if peers == "" {
		return nil
	}
	_, err := s.engine.NetworkConnect(ctx, peers, client.NetworkConnectOptions{
		Container: id, EndpointConfig: &network.EndpointSettings{Aliases: []string{s.getPeerHost(member)}},
	})
	return err
}

func (s *containerLauncher) createProgramContainer(ctx context.Context, program framework.Program) (testcontainers.Container, error) {
	binary := program.Binary
	ref := cmp.Or(binary.Image, s.base)
	if ref == "" {
		return nil, errors.New("a local binary needs Runtime.Base to run in a container")
	}
	image, err := s.engine.ImageInspect(ctx, ref)
	if err != nil {
		return nil, err
	}
	request := testcontainers.ContainerRequest{Image: image.ID, Entrypoint: []string{binary.Path}, Cmd: program.Args}
	host := container.HostConfig{
		Mounts:       []mount.Mount{{Type: mount.TypeBind, Source: s.dir, Target: s.dir}},
		LogConfig:    container.LogConfig{Type: "none"},
		PortBindings: network.PortMap{},
		UsernsMode:   s.engine.usernsMode,
	}
	if binary.Image == "" {
		if err := errors.Join(binary.Verify(), checkLinuxExecutable(binary.Path)); err != nil {
			return nil, err
		}
		target := path.Join("/etcdconform", cmp.Or(binary.Argv0, filepath.Base(binary.Path)))
		request.Entrypoint = []string{target}
		host.Mounts = append(host.Mounts, mount.Mount{Type: mount.TypeBind, Source: binary.Path, Target: target, ReadOnly: true})
	}
	switch {
	case program.Member != "":
		host.NetworkMode = container.NetworkMode(s.clientNetwork)
		// The lookup of a peer that is down or partitioned must fail quickly, and must not leave this machine.
		host.DNS, host.DNSSearch, host.DNSOptions = []netip.Addr{loopback}, []string{"."}, []string{"timeout:1", "attempts:1"}
	case s.clientNetwork == "" || !usesNetwork(program):
		host.NetworkMode = "none"
	case s.engine.hasHostNetwork:
		host.NetworkMode = "host" // A tool reaches members at the same addresses as the harness.
	default:
		return nil, fmt.Errorf("%w: %s of an image needs the host's network, which this engine does not provide", framework.ErrUnsupported, path.Base(binary.Path))
	}
	for _, number := range program.Ports {
		port := strconv.Itoa(number)
		request.ExposedPorts = append(request.ExposedPorts, port+"/tcp")
		host.PortBindings[network.MustParsePort(port+"/tcp")] = []network.PortBinding{{HostIP: loopback, HostPort: port}}
	}
	request.HostConfigModifier = func(config *container.HostConfig) { *config = host }
	return s.engine.createContainer(s.dir, request, buildEnvironment(image.Config.Env, slices.Concat(binary.Env.Variables(), program.Env)))
}

// usesNetwork reports whether a program that is not a member needs to reach the members. etcdutl only reads and writes files.
func usesNetwork(program framework.Program) bool {
	return path.Base(program.Binary.Path) != "etcdutl" && !slices.Equal(program.Args, []string{"version"})
}

// checkLinuxExecutable refuses an executable of another system, for which the engine would report only "exec format error".
func checkLinuxExecutable(executable string) error {
	file, err := elf.Open(executable)
	if err != nil {
		return fmt.Errorf("%s cannot run in a container, because it is not a Linux executable: give an image instead (%w)", executable, err)
	}
	return file.Close()
}

// buildEnvironment unsets the image's etcd settings, which would clash with the same settings as flags.
// To the engine, a name without "=" means unset.
func buildEnvironment(image, added []string) []string {
	var env []string
	for _, variable := range image {
		name, _, _ := strings.Cut(variable, "=")
		isSetting := strings.HasPrefix(name, "ETCD_") && name != "ETCD_UNSUPPORTED_ARCH" || strings.HasPrefix(name, "ETCDCTL_")
		if isSetting && !slices.ContainsFunc(added, func(given string) bool { return strings.HasPrefix(given, name+"=") }) {
			env = append(env, name)
		}
	}
	return append(env, added...)
}
