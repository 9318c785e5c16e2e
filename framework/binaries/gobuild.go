package binaries

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/mod/modfile"

	"github.com/etcdconform/etcdconform/internal/process"
)

var errNoToolchain = errors.New("no Go toolchain: the go command is not on PATH (see https://go.dev/dl)")

// runGoBuild compiles in dir for this machine, with the recipe for the module goMod. It writes only to the directory of
// output and to Go's own caches.
func (r Resolver) runGoBuild(ctx context.Context, description string, goMod *modfile.File, dir, output string, args ...string) error {
	task := r.startTask("building "+description, unitSteps, -1)
	_, err := r.runGo(ctx, goCommandOptions{
		dir:         dir,
		environment: []string{"GOTMPDIR=" + filepath.Dir(output)},
		onProgress:  func() { task.advance(1) },
	}, slices.Concat([]string{"build", "-v", "-o", output}, getBuildFlags(goMod), args)...)
	task.finish(err)
	return err
}

// goCommandOptions holds the options of one run of the go command.
type goCommandOptions struct {
	dir         string
	environment []string
	// onProgress, if not nil, is called for each module downloaded and each package compiled.
	onProgress func()
}

// runGo runs the go command and returns its trimmed standard output.
func (r Resolver) runGo(ctx context.Context, options goCommandOptions, args ...string) (string, error) {
	if _, err := exec.LookPath("go"); err != nil {
		return "", errNoToolchain
	}
	// Of the user's GOFLAGS only -modcacherw is kept: it does not affect the executable. A space stands for no flags.
	goFlags := "GOFLAGS= "
	if slices.Contains(strings.Fields(os.Getenv("GOFLAGS")), "-modcacherw") {
		goFlags += "-modcacherw"
	}
	cmd := exec.CommandContext(ctx, "go", args...)
	cmd.Dir = options.dir
	cmd.Env = slices.Concat(os.Environ(), strings.Fields(buildEnvironment), []string{goFlags}, options.environment)
	if r.Policy == PolicyOffline {
		cmd.Env = append(cmd.Env, "GOPROXY=off", "GONOPROXY=none")
	}
	var stdout bytes.Buffer
	stderr := &goStderrParser{onProgress: options.onProgress}
	cmd.Stdout, cmd.Stderr = &stdout, stderr
	err := process.Run(ctx, cmd)
	switch {
	case err == nil:
		return strings.TrimSpace(stdout.String()), nil
	case ctx.Err() != nil:
		return "", ctx.Err()
	case len(stderr.errorLines) == 0:
		return "", fmt.Errorf("go %s: %w", args[0], err)
	}
	return "", errors.New(redactURLs(strings.Join(stderr.errorLines, "\n"), listModuleServers(ctx)...))
}

// listModuleServers returns the entries of GOPROXY and GOSUMDB, from the environment and from Go's configuration file.
func listModuleServers(ctx context.Context) []string {
	cmd := exec.CommandContext(ctx, "go", "env", "GOPROXY", "GOSUMDB")
	cmd.Env = append(os.Environ(), "GOTOOLCHAIN=local")
	configured, _ := cmd.Output() // If it fails, the environment's values remain.
	return strings.FieldsFunc(string(configured)+os.Getenv("GOPROXY")+","+os.Getenv("GOSUMDB"), func(r rune) bool {
		return r == ',' || r == '|' || unicode.IsSpace(r)
	})
}

// goStderrParser splits the go command's standard error into progress events and the first error lines.
type goStderrParser struct {
	onProgress func()
	pending    []byte
	errorLines []string
}

func (o *goStderrParser) Write(p []byte) (int, error) {
	o.pending = append(o.pending, p...)
	for {
		line, rest, complete := bytes.Cut(o.pending, []byte("\n"))
		if !complete {
			return len(p), nil
		}
		o.pending = rest
		o.parseLine(strings.TrimRight(string(line), "\r"))
	}
}

func (o *goStderrParser) parseLine(line string) {
	const maxErrorLines = 12
	isProgress := !strings.ContainsAny(line, " \t") || strings.HasPrefix(line, "go: downloading ")
	if isProgress && o.onProgress != nil {
		o.onProgress()
	}
	if !isProgress && len(o.errorLines) < maxErrorLines {
		o.errorLines = append(o.errorLines, line)
	}
}
