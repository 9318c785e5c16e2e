//go:build unix

// The embedded server must not inherit this default of the importing program.
//
//go:debug http2server=0
package embedded

import (
	"context"
	"crypto/tls"
	"io"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/net/http2"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/internal/poll"
)

func TestReleaseGODEBUGMatchesServerModule(t *testing.T) {
	goVersion, err := exec.CommandContext(t.Context(), "go", "list", "-m", "-f", "{{.GoVersion}}", "go.etcd.io/etcd/server/v3").Output()
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "go.mod"), append([]byte("module release\ngo "), goVersion...), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "main.go"), []byte("package main\n"), 0o600))
	expected, err := exec.CommandContext(t.Context(), "go", "-C", dir, "list", "-f", "{{.DefaultGODEBUG}}").Output()
	require.NoError(t, err)
	require.Equal(t, strings.TrimSpace(string(expected)), releaseGODEBUG)
}

func TestServerAdvertisesStreamLimitOfRelease(t *testing.T) {
	server, err := binaries.Resolver{}.Resolve(t.Context(), "embedded")
	require.NoError(t, err)
	layout, err := pki.NewLayout(t.TempDir(), pki.Options{})
	require.NoError(t, err)
	files, _, err := layout.Member("m0", []string{"localhost"})
	require.NoError(t, err)
	config, err := layout.Client().LoadClientTLSConfig()
	require.NoError(t, err)
	config.ServerName, config.NextProtos = "localhost", []string{"h2"}

	// A Unix socket avoids the choice of a free port. Its path is relative because its length is limited.
	t.Chdir(t.TempDir())
	const socket = "localhost:0"
	cmd := server.Command(t.Context(), "--listen-peer-urls=http://127.0.0.1:0", "--cert-file", files.Cert, "--key-file", files.Key,
		"--listen-client-urls=unixs://"+socket, "--advertise-client-urls=unixs://"+socket)
	cmd.Stderr = t.Output()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })

	var conn net.Conn
	require.NoError(t, poll.Until(t.Context(), poll.Options{Timeout: time.Minute}, func(ctx context.Context) (err error) {
		conn, err = (&tls.Dialer{Config: config}).DialContext(ctx, "unix", socket)
		return err
	}))
	defer conn.Close()
	require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.WriteString(conn, http2.ClientPreface)
	require.NoError(t, err)
	frame, err := http2.NewFramer(conn, conn).ReadFrame()
	require.NoError(t, err)
	require.IsType(t, &http2.SettingsFrame{}, frame)
	limit, _ := frame.(*http2.SettingsFrame).Value(http2.SettingMaxConcurrentStreams)
	require.EqualValues(t, math.MaxInt32, limit)
}
