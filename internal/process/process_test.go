//go:build unix

package process

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// newWrapperCommand returns a shell with a child, like a script around etcd. Both hold standard output open until they
// exit.
func newWrapperCommand(output *os.File) *exec.Cmd {
	cmd := exec.Command("/bin/sh", "-c", "sleep 60 & echo started; wait")
	cmd.Stdout = output
	return cmd
}

func TestMain(m *testing.M) {
	if os.Getenv("PROCESS_TEST_PARENT") != "" {
		p, err := Start(newWrapperCommand(os.Stdout))
		if err != nil {
			panic(err)
		}
		os.Stdout.WriteString("started\n")
		<-p.Done()
	}
	os.Exit(m.Run())
}

func requireAllWritersExit(t *testing.T, starts int, launch func(output *os.File) (end func() error)) {
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	defer reader.Close()
	require.NoError(t, reader.SetReadDeadline(time.Now().Add(30*time.Second)))
	end := launch(writer)
	writer.Close()
	lines := bufio.NewReader(reader)
	for range starts {
		_, err = lines.ReadString('\n')
		require.NoError(t, err)
	}
	require.NoError(t, end())
	_, err = io.ReadAll(lines)
	require.NoError(t, err, "a descendant is still alive")
}

func TestDescendantsExitWhenParentIsKilled(t *testing.T) {
	requireAllWritersExit(t, 2, func(output *os.File) func() error {
		parent := exec.Command(os.Args[0])
		parent.Env, parent.Stdout = append(os.Environ(), "PROCESS_TEST_PARENT=1"), output
		require.NoError(t, parent.Start())
		t.Cleanup(func() { _ = parent.Wait() })
		return parent.Process.Kill
	})
}

func TestKillIncludesDescendants(t *testing.T) {
	var p *Process
	requireAllWritersExit(t, 1, func(output *os.File) func() error {
		var err error
		p, err = Start(newWrapperCommand(output))
		require.NoError(t, err)
		return p.Kill
	})
	require.Equal(t, syscall.SIGKILL, p.Signal())
	require.NoError(t, p.Kill(), "killing twice is harmless")
}

func TestExitCodeIsNotASignal(t *testing.T) {
	p, err := Start(exec.Command("/bin/sh", "-c", "exit 3"))
	require.NoError(t, err)
	code, text := p.Status()
	require.Equal(t, 3, code)
	require.Equal(t, "exit status 3", text)
	require.Zero(t, p.Signal())
}

func TestRunKillsChildOnCancellation(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorContains(t, Run(ctx, exec.Command("sleep", "60")), "killed")
}

func TestOutputKeepsBothEndsInBoundedMemory(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		output := Output{Limit: rapid.IntRange(1, 20).Draw(t, "limit")}
		writes := rapid.SliceOf(rapid.SliceOf(rapid.Byte())).Draw(t, "writes")
		for _, write := range writes {
			_, _ = output.Write(write)
			require.LessOrEqual(t, len(output.head)+len(output.tail), 3*output.Limit)
		}
		all, kept := string(bytes.Join(writes, nil)), output.String()
		if len(all) <= 2*output.Limit {
			require.Equal(t, all, kept)
			return
		}
		require.True(t, strings.HasPrefix(kept, all[:output.Limit]+"\n["))
		require.True(t, strings.HasSuffix(kept, "left out]\n"+all[len(all)-output.Limit:]))
	})
}
