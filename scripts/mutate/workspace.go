package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/etcdconform/etcdconform/internal/atomicfile"
	"github.com/etcdconform/etcdconform/internal/scratch"
	"github.com/etcdconform/etcdconform/scripts/internal/servercopy"
)

//go:embed switch.go.txt
var switchSource []byte

// workspace is a directory that holds the instrumented server and all results, so that a run can be resumed.
type workspace string

func (w workspace) getPath(elements ...string) string {
	return filepath.Join(append([]string{string(w)}, elements...)...)
}

// loadOrCompute returns the value stored at path. If there is none, it calls compute and stores the result.
func loadOrCompute[T any](path string, compute func() (T, error)) (value T, err error) {
	content, err := os.ReadFile(path)
	if !errors.Is(err, fs.ErrNotExist) {
		return value, errors.Join(err, json.Unmarshal(content, &value))
	}
	if value, err = compute(); err != nil {
		return value, err
	}
	return value, storeJSON(path, value)
}

func storeJSON[T any](path string, value T) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return atomicfile.Write(path, content)
}

// buildServer builds the server of version with every mutant behind the switch, and returns the mutants.
func (w workspace) buildServer(ctx context.Context, version string) (mutants []mutant, err error) {
	temporary, err := scratch.New()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, temporary.Remove()) }()
	server, err := servercopy.New(ctx, version, filepath.Join(temporary.Path, "server"))
	if err != nil {
		return nil, err
	}
	files, err := server.ParseFiles(ctx)
	if err != nil {
		return nil, err
	}
	constants := listConstants(files)
	for _, file := range files {
		var content []byte
		content, mutants = instrumentFile(file, constants, mutants)
		err = errors.Join(err, server.WriteFile(file.Path, content))
	}
	if err = errors.Join(err, server.WriteFile(switchPackage+"/switch.go", switchSource)); err != nil {
		return nil, err
	}
	fmt.Printf("building etcd %s with %d mutants\n", server.Release.Version, len(mutants))
	return mutants, server.Build(ctx, w.getPath("etcd"), "-ldflags=-s -w")
}
