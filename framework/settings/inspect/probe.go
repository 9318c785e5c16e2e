package inspect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
	"github.com/etcdconform/etcdconform/internal/process"
	"github.com/etcdconform/etcdconform/internal/scratch"
)

// Probe is one run of etcd that ends by itself before it serves a client. It dials nothing, and writes only inside Dir.
// It contains no address, path or secret from the user's file.
type Probe struct {
	// Args are the command-line arguments.
	Args []string
	// Env is added to the environment.
	Env []string
	// ConfigFile, when set, is the content of the file that Args names.
	ConfigFile []byte
	// Dir is a temporary directory for this probe, which etcd must be able to read and write.
	Dir string
}

// Prober runs a Probe and returns all that etcd printed. A failing exit status is no error. It is called concurrently.
type Prober func(ctx context.Context, probe Probe) (output string, err error)

// NewLocalProber returns the Prober for a binary on this machine.
func NewLocalProber(binary binaries.Binary) Prober {
	return func(ctx context.Context, probe Probe) (string, error) {
		cmd := binary.Command(ctx, probe.Args...)
		cmd.Env = append(cmd.Env, probe.Env...)
		output := &process.Output{Limit: 1 << 20}
		cmd.Stdout, cmd.Stderr = output, output
		err := process.Run(ctx, cmd)
		if _, exited := errors.AsType[*exec.ExitError](err); exited {
			err = ctx.Err()
		}
		return output.String(), err
	}
}

const (
	probeTimeout = 30 * time.Second
	// No such port exists, so etcd can neither listen on invalidURL nor dial it.
	invalidPort        = "99999"
	invalidURL         = "http://127.0.0.1:" + invalidPort
	invalidPortMessage = invalidPort + ": invalid port"
	// invalidValue is a value that only a flag of type string accepts.
	invalidValue = "?"
	// sentinelVariable is a variable that no etcd has, so its absence from the output shows that unknown names are not reported.
	sentinelVariable = "ETCD_ETCDCONFORM_CANARY"
	// etcd's logger leaves out lines after the hundredth of a kind in a second.
	namesPerProbe = 95
)

var (
	flagName     = regexp.MustCompile(`^[a-z0-9][a-z0-9-]{0,99}$`)
	unrecognized = regexp.MustCompile(`unrecognized environment variable.*?(ETCD_\w+)=`)
	recognized   = regexp.MustCompile(`recognized and used environment variable.*?(ETCD_\w+)`)
	loggedError  = regexp.MustCompile(`"error": ?("(?:[^"\\]|\\.)*")`)
	printedError = regexp.MustCompile(`(?m)^(?:(invalid .*|flag .*|unexpected error .*)|panic: (.*)|.* [EC] \| \w+: (.*))$`)
)

// runProbe runs the probe that build returns for a new temporary directory. The output includes the log files there, and does
// not name the directory, so that the errors of two probes can be compared.
func (p Prober) runProbe(ctx context.Context, build func(directory string) (Probe, error)) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	dir, err := scratch.New()
	if err != nil {
		return "", err
	}
	defer func() { _ = dir.Remove() }() // The next run removes what remains.
	probe, err := build(dir.Path)
	if err != nil {
		return "", err
	}
	probe.Dir = dir.Path
	output, err := p(ctx, probe)
	if err != nil {
		return "", fmt.Errorf("probe etcd with the settings: %w", err)
	}
	logNames, _ := fs.Glob(os.DirFS(dir.Path), "*.log") // The pattern is valid.
	for _, name := range logNames {
		log, err := os.ReadFile(filepath.Join(dir.Path, name))
		if err != nil {
			return "", err
		}
		output += string(log)
	}
	return strings.NewReplacer(dir.Path, probeDirectoryMarker, strings.Trim(encodeString(dir.Path), `"`), probeDirectoryMarker).Replace(output), nil
}

// flagSet records which of the probed names a binary has, and which of those accept any string.
type flagSet struct{ known, freeText map[string]bool }

// probeFlags determines which flags exist, many in one run: etcd logs every unknown ETCD_ variable, and only then exits
// on the invalid value of heartbeat-interval.
func (p Prober) probeFlags(ctx context.Context, names []string) (flagSet, error) {
	// Every etcd has these flags, and none of them can be probed as a variable.
	set := flagSet{known: map[string]bool{"config-file": true, "version": true, "help": true, "listen-peer-urls": true}, freeText: map[string]bool{}}
	asked := map[string]string{}
	var env []string
	for _, name := range names {
		if flagName.MatchString(name) && !set.known[name] {
			set.known[name], asked[settings.FormatVariableName(name)] = true, name
			env = append(env, settings.FormatVariableName(name)+"="+invalidValue)
		}
	}
	batches := slices.Collect(slices.Chunk(env, namesPerProbe))
	outputs := make([]string, len(batches))
	group, ctx := errgroup.WithContext(ctx)
	for i, batch := range batches {
		group.Go(func() (err error) {
			outputs[i], err = p.runProbe(ctx, func(string) (Probe, error) {
				return Probe{
					Args: []string{"--listen-peer-urls=" + invalidURL},
					Env:  slices.Concat(batch, []string{"ETCD_HEARTBEAT_INTERVAL=" + invalidValue, sentinelVariable + "=" + invalidValue}),
				}, nil
			})
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return flagSet{}, err
	}
	for _, output := range outputs {
		if !strings.Contains(output, sentinelVariable) {
			return flagSet{}, fmt.Errorf("the binary does not report unknown settings as etcd does: %s", extractError(output))
		}
		for _, found := range unrecognized.FindAllStringSubmatch(output, -1) {
			delete(set.known, asked[found[1]])
		}
		for _, found := range recognized.FindAllStringSubmatch(output, -1) {
			set.freeText[asked[found[1]]] = true
		}
	}
	return set, nil
}

// probeKey determines whether etcd reads a key of a configuration file: it ignores an unknown key, but fails on a value
// of an invalid type in a known one.
func (p Prober) probeKey(ctx context.Context, path []string) (known bool, err error) {
	if slices.ContainsFunc(path, func(key string) bool { return !flagName.MatchString(strings.ToLower(key)) }) {
		return false, nil
	}
	startupError, err := p.probeValues(ctx, validationStage, []configfile.Setting{{Form: configfile.Key, Path: path, JSON: "[[]]"}})
	return startupError != "", err
}

// extractError extracts the error from etcd's output, without the timestamp, so that two errors can be compared.
func extractError(output string) string {
	if found := printedError.FindStringSubmatch(output); found != nil {
		return strings.TrimSpace(strings.Join(found[1:], ""))
	}
	if all := loggedError.FindAllStringSubmatch(output, -1); all != nil {
		var reason string
		if json.Unmarshal([]byte(all[len(all)-1][1]), &reason) == nil && reason != "" {
			return strings.TrimSpace(reason)
		}
	}
	return "it ends without giving a reason"
}
