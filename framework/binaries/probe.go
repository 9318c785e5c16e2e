package binaries

import (
	"bytes"
	"context"
	"debug/elf"
	"debug/macho"
	"debug/pe"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/etcdconform/etcdconform/internal/poll"
	"github.com/etcdconform/etcdconform/internal/process"
)

const maxProbeOutput = 64 << 10

// unsupportedArchVariable is required by an etcd for an architecture that the etcd project does not support.
const unsupportedArchVariable = "ETCD_UNSUPPORTED_ARCH"

// probeTimeout is far above etcd's 20 ms, because a loaded machine or a virus scanner must not fail a good binary.
var probeTimeout = 10 * time.Second

var versionLine = regexp.MustCompile(`(?m)^(etcd|etcdctl|etcdutl) [Vv]ersion:[ \t]*(\S+)`)

// GetVersionArgument returns the argument that makes a program (etcd, etcdctl or etcdutl) print its version.
func GetVersionArgument(name string) string {
	if name == etcd {
		return "--version"
	}
	return "version"
}

// ParseVersionOutput parses what the program name prints for its GetVersionArgument.
func ParseVersionOutput(name, output string) (Version, error) {
	for _, line := range versionLine.FindAllStringSubmatch(output, -1) {
		if line[1] == name {
			return ParseVersion(line[2])
		}
	}
	for _, tool := range []string{etcdctl, etcdutl} {
		// Both refuse --version and print their usage.
		if name == etcd && (strings.Contains(output, tool+" [") || strings.Contains(output, tool+" version")) {
			return Version{}, fmt.Errorf("it is the tool %s; give the server", tool)
		}
	}
	first, _, _ := strings.Cut(strings.TrimSpace(output), "\n")
	if first == "" {
		return Version{}, errors.New("it printed nothing when asked for its version")
	}
	return Version{}, fmt.Errorf("it printed %.120q when asked for its version", strings.TrimSpace(first))
}

// identifyExecutable runs and hashes a program that is not in the cache.
func (r Resolver) identifyExecutable(ctx context.Context, path, name string, origin Origin) (Binary, error) {
	if err := checkExecutable(path); err != nil {
		return Binary{}, err
	}
	b, err := newBinary(path, origin)
	if err != nil {
		return Binary{}, err
	}
	if b.Version, err = r.probeVersion(ctx, path, name); err != nil {
		return Binary{}, fmt.Errorf("%s %w", path, err)
	}
	return b, nil
}

func checkExecutable(path string) error {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return err
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is not a regular file", path)
	case runtime.GOOS != "windows" && info.Mode()&0o111 == 0:
		return fmt.Errorf("%s is not executable: its mode is %s, and chmod +x would change that", path, info.Mode())
	}
	return nil
}

// probeVersion runs a program to get its version. The caller prefixes an error with the program's path.
func (r Resolver) probeVersion(parent context.Context, path, name string) (Version, error) {
	ctx, cancel := context.WithTimeout(parent, probeTimeout)
	defer cancel()
	versionArgument := GetVersionArgument(name)
	output := &limitedBuffer{onOverflow: cancel}
	running, err := r.startProbe(ctx, path, versionArgument, output)
	if err != nil {
		return Version{}, describeStartError(path, err)
	}
	err = running.Wait(ctx)
	switch {
	case parent.Err() != nil:
		return Version{}, fmt.Errorf("was not checked: %w", parent.Err())
	case output.overflowed:
		return Version{}, fmt.Errorf("is not %s: it printed more than %d KiB in answer to %s", name, maxProbeOutput>>10, versionArgument)
	case err != nil && ctx.Err() != nil:
		return Version{}, fmt.Errorf("is not %s, or hangs: it did not answer %s within %s", name, versionArgument, probeTimeout)
	}
	version, parseErr := ParseVersionOutput(name, output.text.String())
	switch {
	case parseErr != nil && strings.Contains(output.text.String(), unsupportedArchVariable):
		return Version{}, fmt.Errorf("refuses to run without the right value of %[1]s, which is not inherited: "+
			"pass it with --member-env %[1]s=%[2]s, or in Resolver.Env", unsupportedArchVariable, runtime.GOARCH)
	case parseErr != nil && err != nil:
		return Version{}, fmt.Errorf("is not %s: %w (%w)", name, parseErr, err)
	case parseErr != nil:
		return Version{}, fmt.Errorf("is not %s: %w", name, parseErr)
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return Version{}, fmt.Errorf("failed when run with %s: %w", versionArgument, err)
	}
	return version, nil
}

func (r Resolver) startProbe(ctx context.Context, path, versionArgument string, output *limitedBuffer) (running *process.Process, err error) {
	err = poll.Until(ctx, poll.Options{}, func(context.Context) (err error) {
		cmd := Binary{Path: path, Env: NewEnvironment(r.Env...)}.Command(ctx, versionArgument)
		cmd.Stdout, cmd.Stderr = output, output
		// A child that another goroutine forked while the file was being written holds it open until that child's exec.
		if running, err = process.Start(cmd); errors.Is(err, syscall.ETXTBSY) {
			return err
		}
		return poll.NewPermanentError(err)
	})
	return running, err
}

func describeStartError(path string, err error) error {
	platform := runtime.GOOS + "/" + runtime.GOARCH
	format := describeExecutableFormat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return errors.New("cannot run: the interpreter or dynamic loader that it names is missing (a script with CRLF line ends does this too)")
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("cannot run: %w; if its file system is mounted noexec, move it, or set ETCDCONFORM_CACHE if it is in the cache", err)
	case errors.Is(err, syscall.ETXTBSY), errors.Is(err, context.Canceled):
		return fmt.Errorf("cannot run: %w", err)
	case format != "":
		return fmt.Errorf("cannot run on this machine's architecture, %s: it is %s (%w)", platform, format, err)
	}
	return fmt.Errorf("is not a program for %s, or is truncated: %w", platform, err)
}

func describeExecutableFormat(path string) string {
	if file, err := elf.Open(path); err == nil {
		defer file.Close()
		return "an ELF executable for " + strings.ToLower(strings.TrimPrefix(file.Machine.String(), "EM_"))
	}
	if file, err := macho.Open(path); err == nil {
		defer file.Close()
		return "a macOS executable for " + strings.ToLower(strings.TrimPrefix(file.Cpu.String(), "Cpu"))
	}
	if file, err := pe.Open(path); err == nil {
		defer file.Close()
		return "a Windows executable"
	}
	return ""
}

// limitedBuffer discards writes beyond maxProbeOutput and calls onOverflow.
type limitedBuffer struct {
	text       bytes.Buffer
	overflowed bool
	onOverflow func()
}

func (o *limitedBuffer) Write(p []byte) (int, error) {
	if o.text.Len()+len(p) > maxProbeOutput {
		o.overflowed = true
		o.onOverflow()
		return len(p), nil
	}
	return o.text.Write(p)
}
