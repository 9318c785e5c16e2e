// Package container runs members as containers, so that an image is tested through the same Cluster and Member.
//
// testcontainers-go finds the engine and the registry credentials, and creates and starts containers and networks.
// The Moby client does what it lacks: attaching before the start, signals, pausing, moving a container between
// networks, a pull with a stall timeout, and listing by label.
//
// The package disables testcontainers-go's reaper unless TESTCONTAINERS_RYUK_DISABLED is set, since the reaper needs
// an image of its own and a port on every address. Instead every resource has a label, by which RemoveStaleResources
// finds what a killed program left. The setting is global: a program that wants the reaper for its own containers
// must set TESTCONTAINERS_RYUK_DISABLED=false.
package container

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/log"

	"github.com/etcdconform/etcdconform/internal/scratch"
)

// Label marks every container and network. Its value is the directory of the cluster that owns it.
const Label = "etcdconform.owner"

// hostLabel keeps machines that share an engine from removing each other's clusters.
const hostLabel = "etcdconform.host"

// ErrNoEngine means that no container engine answers, or that this is Windows, where none can be used.
var ErrNoEngine = errors.New("no container engine can be reached")

// engineTimeout bounds the calls that must finish even after their caller's context has ended.
const engineTimeout = time.Minute

type engine struct {
	*testcontainers.DockerClient
	provider *testcontainers.DockerProvider
	hostname string
	engineTraits
}

// checkHost refuses Windows, whose paths and users cannot be given to a Linux container as they are.
func checkHost(goos string) error {
	if goos == "windows" {
		return fmt.Errorf("%w: images are not supported on Windows; use an etcd executable or version, or run on Linux", ErrNoEngine)
	}
	return nil
}

func connectEngine(ctx context.Context) (e *engine, err error) {
	if err := checkHost(runtime.GOOS); err != nil {
		return nil, err
	}
	// testcontainers-go panics when it finds no engine at all.
	defer func() {
		if reason := recover(); reason != nil {
			e, err = nil, fmt.Errorf("%w: %v", ErrNoEngine, reason)
		}
	}()
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	disableReaper()
	// By default testcontainers-go ignores a DOCKER_HOST that is down, and uses another engine.
	api, err := testcontainers.NewDockerClientWithOpts(ctx, client.WithHostFromEnv())
	var description client.SystemInfoResult
	if err == nil {
		// The wrapper's Info returns the cached answer of whichever engine it saw first.
		description, err = api.Client.Info(ctx, client.InfoOptions{})
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoEngine, err)
	}
	provider, err := testcontainers.NewDockerProvider()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNoEngine, err)
	}
	provider.SetClient(imageIDClient{api})
	hostname, err := os.Hostname()
	traits := deriveTraits(description.Info, runtime.GOOS, os.Getuid(), os.Getgid())
	return &engine{DockerClient: api, provider: provider, hostname: hostname, engineTraits: traits}, err
}

var disableReaper = sync.OnceFunc(func() {
	const variable = "TESTCONTAINERS_RYUK_DISABLED"
	if os.Getenv(variable) == "" {
		_ = os.Setenv(variable, "true") // The name is valid.
	}
})

// imageIDClient removes the mirror prefix that testcontainers-go, if it is configured with one, adds to an image id.
// With the prefix it would try to pull an image that the engine has.
type imageIDClient struct{ client.APIClient }

func (c imageIDClient) ImageInspect(ctx context.Context, id string, options ...client.ImageInspectOption) (client.ImageInspectResult, error) {
	return c.APIClient.ImageInspect(ctx, path.Base(id), options...)
}

// createContainer creates a container that belongs to the owner directory, and does not start it.
func (e *engine) createContainer(owner string, request testcontainers.ContainerRequest, env []string) (testcontainers.Container, error) {
	ctx, cancel := newDetachedContext()
	defer cancel()
	request.Labels = e.buildLabels(owner)
	request.ConfigModifier = func(config *container.Config) {
		// request.Env cannot unset a variable of the image.
		config.Image, config.WorkingDir, config.Env, config.User = request.Image, owner, env, e.user
		config.Healthcheck = &container.HealthConfig{Test: []string{"NONE"}}
	}
	return e.provider.CreateContainer(ctx, request)
}

// createNetwork creates a bridge network that belongs to the owner directory, and returns its name.
func (e *engine) createNetwork(owner string, internal bool) (string, error) {
	ctx, cancel := newDetachedContext()
	defer cancel()
	name := "etcdconform-" + rand.Text()
	//nolint:staticcheck // Its replacement, network.New, cannot be given the provider and so the engine.
	_, err := e.provider.CreateNetwork(ctx, testcontainers.NetworkRequest{Name: name, Driver: "bridge", Internal: internal, Labels: e.buildLabels(owner)})
	if err != nil {
		return "", fmt.Errorf("creating a network: %w", err)
	}
	return name, nil
}

func (e *engine) buildLabels(owner string) map[string]string {
	return map[string]string{Label: owner, hostLabel: e.hostname}
}

// newDetachedContext is for calls that create or remove a resource. Cancelling one could leak that resource.
func newDetachedContext() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.Background(), engineTimeout)
}

// DisableLogging stops testcontainers-go from logging to standard error, for the whole program.
func DisableLogging() { log.SetDefault(log.NewNoopLogger()) }

// markerFile is a file in the directory of each cluster that has containers.
const markerFile = ".containers"

// HasStaleResources reports whether a killed program seems to have left containers, without asking an engine.
func HasStaleResources() bool {
	return slices.ContainsFunc(scratch.ListDirectories(), func(dir string) bool {
		_, err := os.Stat(filepath.Join(dir, markerFile))
		return err == nil && scratch.IsAbandoned(dir)
	})
}

// RemoveStaleResources removes the containers and networks of programs that were killed. Opening a cluster does it too.
func RemoveStaleResources(ctx context.Context) error {
	e, err := connectEngine(ctx)
	if err != nil {
		return err
	}
	defer e.Close()
	return e.removeStaleResources()
}

func (e *engine) removeStaleResources() error {
	defer scratch.RemoveStaleDirectories() // A directory cannot be removed while a container writes to it.
	return e.removeOwnedBy(scratch.IsAbandoned)
}

func (e *engine) removeOwnedBy(isSelected func(owner string) bool) error {
	ctx, cancel := newDetachedContext()
	defer cancel()
	filters := client.Filters{}.Add("label", Label, hostLabel+"="+e.hostname)
	containers, err := e.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: filters})
	errs := []error{err}
	for _, item := range containers.Items {
		if isSelected(item.Labels[Label]) {
			errs = append(errs, e.removeContainer(ctx, item.ID))
		}
	}
	networks, err := e.NetworkList(ctx, client.NetworkListOptions{Filters: filters})
	errs = append(errs, err)
	for _, network := range networks.Items {
		if isSelected(network.Labels[Label]) {
			if _, err := e.NetworkRemove(ctx, network.ID, client.NetworkRemoveOptions{}); !errdefs.IsNotFound(err) {
				errs = append(errs, err)
			}
		}
	}
	return errors.Join(errs...)
}

func (e *engine) removeContainer(ctx context.Context, id string) error {
	_, err := e.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	// A conflict means that another program is removing it.
	if errdefs.IsNotFound(err) || errdefs.IsConflict(err) {
		return nil
	}
	return err
}
