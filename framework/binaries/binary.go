// Package binaries turns a source (a version, a path, an archive, a checkout) into a verified executable.
package binaries

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// Origin says where a Binary came from.
type Origin string

// The origins that a report can name.
const (
	OriginEmbedded   Origin = "embedded"
	OriginDownload   Origin = "download"
	OriginModule     Origin = "module"
	OriginExecutable Origin = "executable"
	OriginArchive    Origin = "archive"
	OriginCheckout   Origin = "checkout"
	OriginImage      Origin = "image"
)

// Binary is an etcd server or one of its tools, ready to run. It can be encoded as JSON.
type Binary struct {
	// Path is absolute. When Image is set, it is a path inside that image.
	Path string `json:"path"`
	// Argv0, if not empty, is the name under which Path must be started.
	Argv0 string `json:"argv0,omitempty"`
	// Image is the ID of the container image that holds the program, or empty for a local file.
	Image string `json:"image,omitempty"`
	// Version is the version that the program reports.
	Version Version `json:"version"`
	// SHA256 is the hexadecimal hash of the executable, or of the image's configuration.
	SHA256 string `json:"sha256"`
	// Fingerprint encodes the metadata that the file had when it was hashed. If it is empty, Verify always hashes.
	Fingerprint string `json:"fingerprint,omitempty"`
	// Origin is the kind of source that provided the program.
	Origin Origin `json:"origin"`
	// Source is the text that was resolved.
	Source string `json:"source"`
	// Env holds variables that every process of this program gets. The default is none.
	Env Environment `json:"env,omitempty"`
}

// Environment is an immutable list of variables. It is a string, so that a Binary can be compared with ==.
type Environment string

// NewEnvironment returns the list of these variables, each as NAME=value.
func NewEnvironment(variables ...string) Environment {
	return Environment(strings.Join(variables, "\x00"))
}

// Variables returns each variable as NAME=value.
func (e Environment) Variables() []string {
	return strings.FieldsFunc(string(e), func(r rune) bool { return r == 0 })
}

// ValidateVariables returns an error unless each of variables has the form NAME=value.
func ValidateVariables(variables []string) error {
	for _, variable := range variables {
		if name, _, found := strings.Cut(variable, "="); !found || name == "" || strings.ContainsRune(variable, 0) {
			return fmt.Errorf("the variable %q must have the form NAME=value", name)
		}
	}
	return nil
}

// IsZero reports whether b has no Path.
func (b Binary) IsZero() bool { return b.Path == "" }

// Command returns a command that runs b with b.Env, and without the inherited variables that configure etcd or its tools.
// If Verify fails, starting the command returns that error.
func (b Binary) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, b.Path, args...)
	if cmd.Err == nil {
		cmd.Err = b.Verify()
	}
	if b.Argv0 != "" {
		cmd.Args[0] = b.Argv0
	}
	cmd.Env = append(slices.DeleteFunc(os.Environ(), isEtcdVariable), b.Env.Variables()...)
	return cmd
}

func isEtcdVariable(variable string) bool {
	// Windows matches variable names in any case.
	prefix, _, _ := strings.Cut(strings.ToUpper(variable), "_")
	return prefix == "ETCD" || prefix == "ETCDCTL" || prefix == "ETCDUTL" ||
		strings.HasPrefix(variable, "NOTIFY_SOCKET=") // etcd would report its readiness to the service manager of this process.
}
