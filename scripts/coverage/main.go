// Command coverage lists the functions of etcd's server that no spec reaches. docs/coverage.md has the method.
package main

import (
	"context"
	"debug/elf"
	_ "embed"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/internal/scratch"
	"github.com/etcdconform/etcdconform/scripts/internal/gaterun"
	"github.com/etcdconform/etcdconform/scripts/internal/servercopy"
)

//go:embed counters.go.txt
var countersSource []byte

func main() {
	program := flag.String("program", "bin/etcdconform", "the etcdconform to run")
	version := flag.String("etcd", "3.7", "the version to measure")
	profile := flag.String("profile", "release", "the profile to run")
	blocksPath := flag.String("coverprofile", "", "a file for the coverage of each block, in the format of go test")
	flag.Parse()
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := measureCoverage(ctx, *program, *version, *blocksPath, append(flag.Args(), "--profile", *profile)); err != nil {
		log.Fatal(err)
	}
}

func measureCoverage(ctx context.Context, program, version, blocksPath string, runArgs []string) (err error) {
	temporary, err := scratch.New()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, temporary.Remove()) }()
	server, err := servercopy.New(ctx, version, filepath.Join(temporary.Path, "server"))
	if err != nil {
		return err
	}
	files, err := server.ParseFiles(ctx)
	if err != nil {
		return err
	}
	executable := filepath.Join(temporary.Path, "etcd")
	fmt.Fprintf(os.Stderr, "building etcd %s with -cover\n", server.Release.Version)
	start, end, err := buildServer(ctx, server, executable)
	if err != nil {
		return err
	}
	counterFile := filepath.Join(temporary.Path, "counters")
	if err := os.WriteFile(counterFile, make([]byte, end-start), 0o600); err != nil {
		return err
	}
	variables := []string{fmt.Sprint("COVERAGE_ADDRESS=", start), "COVERAGE_FILE=" + counterFile}
	for _, variable := range variables {
		runArgs = append(runArgs, "--member-env", variable)
	}
	fmt.Fprintln(os.Stderr, "running the specs")
	report, runErr := gaterun.RunExpectingPass(ctx, program, append(runArgs, "--etcd", executable)...)
	if len(report.Specs) == 0 || ctx.Err() != nil {
		return errors.Join(runErr, ctx.Err())
	}
	profile, err := exportProfile(ctx, executable, variables, temporary.Path)
	if err != nil {
		return err
	}
	if blocksPath != "" {
		runErr = errors.Join(runErr, os.WriteFile(blocksPath, []byte(profile), 0o644))
	}
	return errors.Join(printCoverage(os.Stdout, files, profile), runErr)
}

// buildServer builds the server so that its counters start at a page boundary, and returns their address range.
func buildServer(ctx context.Context, server servercopy.Copy, executable string) (start, end uint64, err error) {
	pageSize := uint64(os.Getpagesize())
	var alignmentBytes uint64
	for range 2 {
		if err := server.WriteFile("counters.go", fmt.Appendf(nil, "%s\nconst alignmentBytes = %d\n", countersSource, alignmentBytes)); err != nil {
			return 0, 0, err
		}
		if err := server.Build(ctx, executable, "-cover", "-covermode=set", "-ldflags=-w"); err != nil {
			return 0, 0, err
		}
		if start, end, err = findCounters(executable); err != nil || start%pageSize == 0 {
			return start, end, err
		}
		alignmentBytes = pageSize - start%pageSize
	}
	return 0, 0, fmt.Errorf("the coverage counters are at %#x, which is not a page boundary", start)
}

func findCounters(executable string) (start, end uint64, err error) {
	file, err := elf.Open(executable)
	if err != nil {
		return 0, 0, err
	}
	defer file.Close()
	symbols, err := file.Symbols()
	for _, symbol := range symbols {
		switch symbol.Name {
		case "runtime.covctrs":
			start = symbol.Value
		case "runtime.ecovctrs":
			end = symbol.Value
		}
	}
	if err == nil && start >= end {
		err = errors.New("the executable has no coverage counters")
	}
	return start, end, err
}

// exportProfile returns the counters in the text format of `go test -coverprofile`.
func exportProfile(ctx context.Context, executable string, variables []string, directory string) (string, error) {
	// The version probe exits normally, so it writes the shared counters to GOCOVERDIR.
	if _, err := (binaries.Resolver{Env: append(variables, "GOCOVERDIR="+directory)}).Resolve(ctx, executable); err != nil {
		return "", err
	}
	if _, err := servercopy.RunGo(ctx, directory, "tool", "covdata", "textfmt", "-i=.", "-o=profile.txt"); err != nil {
		return "", err
	}
	profile, err := os.ReadFile(filepath.Join(directory, "profile.txt"))
	return string(profile), err
}
