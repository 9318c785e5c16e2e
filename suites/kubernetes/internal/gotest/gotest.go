// Package gotest runs a test that needs a real *testing.T from an ordinary program.
package gotest

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"testing"

	"github.com/etcdconform/etcdconform/framework"
)

// Run runs one test, and returns its verbose output. The error is nil only if the test and all its subtests ran and
// passed. If allowedSkip is not empty, subtests may skip with that message.
// The error wraps framework.ErrCannotJudge unless the test failed or ctx ended.
func Run(ctx context.Context, name string, test func(*testing.T), allowedSkip string) (output string, err error) {
	reader, writer, err := os.Pipe()
	if err != nil {
		return "", fmt.Errorf("%w: %w", framework.ErrCannotJudge, err)
	}
	defer reader.Close()
	outputChannel := make(chan []byte)
	go func() {
		text, _ := io.ReadAll(reader) // parseResult reports truncated output.
		outputChannel <- text
	}()
	err = runInTestingMain(ctx, writer, name, test)
	writer.Close()
	output = string(<-outputChannel)
	if errors.Is(err, framework.ErrCannotJudge) {
		return output, err // After a panic, the last lines may be those of any parallel subtest.
	}
	return output, errors.Join(parseResult(name, output, allowedSkip, err == nil), err)
}

// runInTestingMain uses testing.Main, since testing.RunTests runs nothing outside `go test` and testing.MainStart
// changes with each Go release. Main would exit the process, so its goroutine is blocked forever after the test.
func runInTestingMain(ctx context.Context, output *os.File, name string, test func(*testing.T)) error {
	testing.Init()
	if err := flag.Set("test.v", "true"); err != nil {
		return fmt.Errorf("%w: %w", framework.ErrCannotJudge, err)
	}
	started, done := make(chan struct{}), make(chan error, 1)
	blockForever := func(err error) {
		done <- err
		select {}
	}
	stdout := os.Stdout
	os.Stdout = output
	go testing.Main(func(_, _ string) (bool, error) { return true, nil }, []testing.InternalTest{
		{Name: name, F: func(t *testing.T) {
			os.Stdout = stdout
			close(started)
			// Cleanups run before a panic in the test or a subtest exits the process. Blocking here lets the spec clean up.
			t.Cleanup(func() {
				if _, stack, panicking := strings.Cut(string(debug.Stack()), "\npanic("); panicking {
					blockForever(fmt.Errorf("%w: %s panicked: panic(%s", framework.ErrCannotJudge, name, stack))
				}
			})
			test(t)
		}},
		{Name: sentinelTestName, F: func(*testing.T) { blockForever(nil) }},
	}, nil, nil)
	<-started
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return fmt.Errorf("%s did not finish: %w", name, context.Cause(ctx))
	}
}

// sentinelTestName names the test that runs last. When it starts, the result of the real test has been printed.
const sentinelTestName = "Done"
