//go:build unix

package embedded_test

import (
	"bufio"
	"context"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/version"

	"github.com/etcdconform/etcdconform/framework/binaries"
	_ "github.com/etcdconform/etcdconform/framework/embedded"
)

func resolveEmbedded(t *testing.T) (binaries.Resolver, binaries.Binary) {
	r := binaries.Resolver{Policy: binaries.PolicyOffline, Cache: t.TempDir()}
	server, err := r.Resolve(t.Context(), "embedded")
	require.NoError(t, err)
	return r, server
}

func TestEtcdServesAndStopsGracefullyAndEtcdutlReadsItsData(t *testing.T) {
	r, server := resolveEmbedded(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	dir := t.TempDir()
	cmd := server.Command(ctx, "--data-dir", dir, "--heartbeat-interval=10", "--election-timeout=100",
		"--listen-peer-urls=http://127.0.0.1:0", "--listen-client-urls=http://127.0.0.1:0", "--advertise-client-urls=http://127.0.0.1:0")
	log, err := cmd.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	var seen strings.Builder
	for lines := bufio.NewScanner(log); lines.Scan(); {
		seen.WriteString(lines.Text() + "\n")
		// etcd logs this once it serves and has its signal handler.
		if strings.Contains(lines.Text(), "successfully notified init daemon") {
			require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		}
	}
	require.EqualError(t, cmd.Wait(), "signal: terminated", seen.String())
	require.Contains(t, seen.String(), "closed etcd server")

	etcdutl, err := r.Tool(ctx, server, "etcdutl")
	require.NoError(t, err)
	output, err := etcdutl.Command(ctx, "hashkv", "-w", "json", filepath.Join(dir, "member", "snap", "db")).CombinedOutput()
	require.NoError(t, err, string(output))
	require.Contains(t, string(output), `"hash"`)
	require.Error(t, etcdutl.Command(ctx, "no-such-command").Run())
}

func TestStandaloneCopyRunsAsEtcd(t *testing.T) {
	r, server := resolveEmbedded(t)
	require.Equal(t, version.Version, server.Version.String())
	path, err := r.GetStandalonePath(t.Context(), server)
	require.NoError(t, err)
	output, err := exec.CommandContext(t.Context(), path, "--version").Output()
	require.NoError(t, err)
	reported, err := binaries.ParseVersionOutput("etcd", string(output))
	require.NoError(t, err)
	require.Equal(t, server.Version, reported)
}
