package container

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/pkg/authconfig"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/container/internal/pull"
	"github.com/etcdconform/etcdconform/internal/process"
	"github.com/etcdconform/etcdconform/internal/scratch"
)

// Find locates a program (etcd, etcdctl or etcdutl) in an image, which it pulls if the engine lacks it.
// It is the value for binaries.Resolver.Images. The result names the image by id, since a tag can move. env holds
// variables for the version probe, each as NAME=value.
func Find(ctx context.Context, ref, program string, env ...string) (binaries.Binary, error) {
	var binary binaries.Binary
	err := withLauncher(ctx, "", func(s *containerLauncher) error {
		if program == "etcdctl" && !s.engine.hasHostNetwork {
			// The resolver then takes a release's etcdctl, which runs on this machine.
			return fmt.Errorf("%w: its etcdctl cannot reach the members on this engine", fs.ErrNotExist)
		}
		image, err := s.engine.ensureImage(ctx, ref)
		if err != nil {
			return err
		}
		binary = binaries.Binary{Image: image.ID, SHA256: strings.TrimPrefix(image.ID, "sha256:"), Origin: binaries.OriginImage}
		if binary.Path, err = s.findProgramPath(ctx, image, program); err != nil {
			return err
		}
		output, _, err := s.runAndCaptureOutput(ctx, binary, framework.Invocation{Args: []string{binaries.GetVersionArgument(program)}, Env: env})
		if err == nil {
			binary.Version, err = binaries.ParseVersionOutput(program, output)
		}
		if err != nil {
			return fmt.Errorf("%s is not %s: %w", binary.Path, program, err)
		}
		return nil
	})
	if err != nil {
		return binaries.Binary{}, fmt.Errorf("image %s: %w", ref, err)
	}
	return binary, nil
}

// RunAndCaptureOutput runs a program of an image to its end, with no network, and returns its output and its exit code.
// dir is mounted in the container. It is the directory of a cluster or a probe, or empty for a new one.
func RunAndCaptureOutput(ctx context.Context, binary binaries.Binary, dir string, invocation framework.Invocation) (output string, code int, err error) {
	err = withLauncher(ctx, dir, func(s *containerLauncher) error {
		output, code, err = s.runAndCaptureOutput(ctx, binary, invocation)
		return err
	})
	return output, code, err
}

// withLauncher calls use with a launcher that has no networks.
func withLauncher(ctx context.Context, dir string, use func(*containerLauncher) error) error {
	if dir == "" {
		scratchDir, err := scratch.New()
		if err != nil {
			return err
		}
		return errors.Join(withLauncher(ctx, scratchDir.Path, use), scratchDir.Remove())
	}
	s, err := newLauncher(ctx, "", dir)
	if err != nil {
		return err
	}
	return errors.Join(use(s), s.Close())
}

func (s *containerLauncher) runAndCaptureOutput(ctx context.Context, binary binaries.Binary, invocation framework.Invocation) (string, int, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, engineTimeout, fmt.Errorf("it did not end within %s", engineTimeout))
	defer cancel()
	output := &process.Output{Limit: 256 << 10}
	running, err := s.Launch(ctx, framework.Program{Binary: binary, Invocation: invocation, Output: output})
	if err != nil {
		return "", 0, err
	}
	select {
	case <-running.Done():
		code, _ := running.Status()
		return output.String(), code, nil
	case <-ctx.Done():
		return "", 0, context.Cause(ctx)
	}
}

var pullLimits = pull.Limits{Stall: 2 * time.Minute, Total: 30 * time.Minute}

func (e *engine) ensureImage(ctx context.Context, ref string) (client.ImageInspectResult, error) {
	image, err := e.ImageInspect(ctx, ref)
	if !errdefs.IsNotFound(err) {
		return image, err
	}
	var options client.ImagePullOptions
	if _, login, err := testcontainers.DockerImageAuth(ctx, ref); err == nil {
		if options.RegistryAuth, err = authconfig.Encode(login); err != nil {
			return image, err
		}
	}
	if err := pull.PullImage(ctx, e, ref, options, pullLimits); err != nil {
		return image, fmt.Errorf("the engine has no such image, and cannot pull it: %w", err)
	}
	return e.ImageInspect(ctx, ref)
}

// findProgramPath looks at the files of a container that never starts, since an image need have no shell.
func (s *containerLauncher) findProgramPath(ctx context.Context, image client.ImageInspectResult, program string) (string, error) {
	if image.Os != "linux" || image.Config == nil {
		return "", fmt.Errorf("it is for %s, and only Linux images can run here", image.Os)
	}
	created, err := s.createProgramContainer(ctx, framework.Program{Binary: binaries.Binary{Image: image.ID, Path: program}})
	if err != nil {
		return "", err
	}
	candidates := listCandidatePaths(program, slices.Concat(image.Config.Entrypoint, image.Config.Cmd), image.Config.Env)
	for _, candidate := range candidates {
		found, err := s.engine.ContainerStatPath(ctx, created.GetContainerID(), client.ContainerStatPathOptions{Path: candidate})
		if err == nil && !found.Stat.Mode.IsDir() {
			return candidate, nil
		}
		if err != nil && !errdefs.IsNotFound(err) {
			return "", err
		}
	}
	return "", fmt.Errorf("%s: %w in any of %s", program, fs.ErrNotExist, strings.Join(candidates, ", "))
}

// listCandidatePaths lists where an image may keep a program: beside the etcd of its command, along its PATH, and where
// the official image has it.
func listCandidatePaths(program string, command, env []string) []string {
	var directories, candidates []string
	for _, word := range command {
		if path.IsAbs(word) && path.Base(word) == "etcd" {
			directories = append(directories, path.Dir(word))
		}
	}
	for _, variable := range env {
		if list, ok := strings.CutPrefix(variable, "PATH="); ok {
			directories = append(directories, strings.Split(list, ":")...)
		}
	}
	for _, directory := range append(directories, "/usr/local/bin", "/usr/bin", "/") {
		if candidate := path.Join(directory, program); path.IsAbs(candidate) && !slices.Contains(candidates, candidate) {
			candidates = append(candidates, candidate)
		}
	}
	return candidates
}
