//go:build unix

package framework_test

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
	"github.com/etcdconform/etcdconform/framework/settings"
)

func writeScript(t *testing.T, body string) binaries.Binary {
	path := filepath.Join(t.TempDir(), "etcd")
	require.NoError(t, os.WriteFile(path, []byte("#!/bin/sh\n"+body+"\n"), 0o700))
	return binaries.Binary{Path: path, Version: binaries.Version{Major: 3, Minor: 7}}
}

func TestStartRejectsInvalidConfig(t *testing.T) {
	binary := writeScript(t, "")
	for expected, config := range map[string]framework.Config{
		"no Binary":        {},
		"1 to 9 members":   {Binary: binary, Members: 10},
		"loopback":         {Binary: binary, Host: "0.0.0.0"},
		"leading dashes":   {Binary: binary, Settings: settings.Values{"--name": "x"}},
		"from 1 to 65535":  {Binary: binary, ClientPort: 65536},
		"NAME=value":       {Binary: binary, Env: []string{"NAME"}},
		"must be positive": {Binary: binary, StartTimeout: -1},
		"unknown security": {Binary: binary, Shape: settings.Shape{Client: "tls"}},
		"must be unique":   {Binary: binary, Members: 2, Name: func(int) string { return "same" }},
		"need TLS between": {Binary: binary, Faults: true, Shape: settings.Shape{Peer: settings.Plain}},
	} {
		_, err := framework.Start(t.Context(), config)
		require.ErrorContains(t, err, expected)
	}
}

func TestFailedStartReportsReasonAndCleansUp(t *testing.T) {
	binary, root := etcdtest.Binary(t, "3.6"), t.TempDir()
	t.Setenv("TMPDIR", root)
	_, err := framework.Start(t.Context(), framework.Config{Members: 3, Binary: binary, Settings: settings.Values{"election-timeout": "1"}})
	var exit *framework.Exit
	require.ErrorAs(t, err, &exit)
	require.Equal(t, "exit status 1", exit.Status)
	require.Contains(t, exit.Reason, "election-timeout")
	require.NotErrorIs(t, err, framework.ErrCannotJudge)
	remaining, err := os.ReadDir(root)
	require.NoError(t, err)
	require.Empty(t, remaining)
}

func TestHungServerTimesOutWithBoundedOutput(t *testing.T) {
	c, err := framework.New(t.Context(), framework.Config{Binary: writeScript(t, "yes still loading | head -c 40000000; echo; echo stuck; exec sleep 600")})
	require.NoError(t, err)
	defer c.Close()
	m := c.Member(0)
	require.NoError(t, m.Spawn(t.Context()))
	require.Eventually(t, func() bool { return strings.HasSuffix(m.Logs(), "stuck\n") }, time.Minute, 50*time.Millisecond)
	require.Less(t, len(m.Logs()), 5<<20)

	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	err = m.AwaitReady(ctx)
	require.ErrorContains(t, err, "waiting for m0 (etcd 3.7.0) to serve")
	require.ErrorContains(t, err, "its log says: stuck")
}

func TestMembersDoNotInheritEtcdVariables(t *testing.T) {
	t.Setenv("ETCD_NAME", "inherited") // etcd exits if this is set together with --name.
	t.Setenv("ETCD_MAX_TXN_OPS", "1")
	c := etcdtest.Start(t, framework.Config{Binary: etcdtest.Binary(t, "3.6")})
	require.NotContains(t, c.Member(0).Logs(), "ETCD_")
}

func TestUnexpectedExitCancelsAwaitAndFailsClose(t *testing.T) {
	etcd, pidFile := etcdtest.Binary(t, "3.6"), filepath.Join(t.TempDir(), "pid")
	wrapper := writeScript(t, "echo $$ > "+pidFile+"; exec "+etcd.Path+` "$@"`)
	c, err := framework.Start(t.Context(), framework.Config{Binary: wrapper})
	require.NoError(t, err)
	defer c.Close()
	_, err = c.RunTool(t.Context(), writeScript(t, "kill -9 $(cat "+pidFile+")"), framework.Invocation{})
	require.NoError(t, err)

	err = c.Await(t.Context(), "something else", func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	})
	require.ErrorContains(t, err, "m0 (etcd 3.7.0) ended with signal: killed")
	require.ErrorAs(t, c.Close(), new(*framework.Exit))
}
