//go:build unix

package framework_test

import (
	"context"
	"net"
	"net/url"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
	"github.com/etcdconform/etcdconform/framework/settings"
)

func TestNoGoroutineRemainsAfterClose(t *testing.T) {
	// Only the goroutines of package testing are ignored, so that one which an earlier test has left is found too.
	defer goleak.VerifyNone(t, goleak.IgnoreAnyFunction("testing.(*T).Parallel"))
	ctx := t.Context()
	c, err := framework.Start(ctx, framework.Config{
		Members: 3, Binary: etcdtest.Binary(t, "3.6"), Faults: true, ClientFaults: true, DiskFaults: framework.FaultPowerLoss.CheckAvailable(nil) == nil,
	})
	require.NoError(t, err)
	defer c.Close()
	_, err = c.Member(0).Get(ctx, "/health")
	require.NoError(t, err)
	require.NoError(t, <-startPut(t, c.Client(), "key", "value"))
	require.NoError(t, c.Delay(ctx, c.Member(1), time.Hour))
	require.NoError(t, c.Isolate(ctx, c.Member(2)))
	require.NoError(t, c.DelayClients(ctx, c.Member(0), time.Hour))
	require.NoError(t, c.Close())
}

// occupyPort listens on the port of rawURL until the test ends.
func occupyPort(t *testing.T, rawURL string) (port int) {
	parsed, err := url.Parse(rawURL)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", parsed.Host)
	require.NoError(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener.Addr().(*net.TCPAddr).Port
}

func TestFirstStartRetriesOnNewPorts(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		config framework.Config
		getURL func(*framework.Member) string
	}{
		"client":              {framework.Config{}, (*framework.Member).ClientURL},
		"peer":                {framework.Config{Members: 2}, (*framework.Member).PeerURL},
		"metrics":             {framework.Config{Members: 2, Shape: settings.Shape{MetricsListener: true}}, (*framework.Member).MetricsURL},
		"client proxy":        {framework.Config{ClientFaults: true}, (*framework.Member).ClientURL},
		"peer behind a proxy": {framework.Config{Members: 2, Faults: true, DiskFaults: framework.FaultPowerLoss.CheckAvailable(nil) == nil}, (*framework.Member).DirectPeerURL},
	} {
		t.Run(name, func(t *testing.T) {
			test.config.Binary = etcdtest.Binary(t, "3.6")
			c, err := framework.New(t.Context(), test.config)
			require.NoError(t, err)
			defer c.Close()
			last, client := c.Member(len(c.Members())-1), c.Client()
			takenURL := test.getURL(last)
			occupyPort(t, takenURL)

			require.NoError(t, c.StartAll(t.Context()))
			require.NotEqual(t, takenURL, test.getURL(last))
			require.NoError(t, <-startPut(t, client, "key", "value"))
			require.NoError(t, c.HostError())
			require.NoError(t, c.Close())
		})
	}
}

func TestPortThatCannotBeReplacedIsInconclusive(t *testing.T) {
	t.Parallel()
	config := framework.Config{Binary: etcdtest.Binary(t, "3.6")}
	c, err := framework.Start(t.Context(), config)
	require.NoError(t, err)
	require.NoError(t, c.KillAll())
	config.ClientPort = occupyPort(t, c.Member(0).ClientURL())
	err = c.StartAll(t.Context())
	require.ErrorIs(t, err, framework.ErrCannotJudge)
	require.ErrorContains(t, err, "address already in use", "clients know the port of a member that has run")
	require.Error(t, c.Close())

	_, err = framework.Start(t.Context(), config)
	require.ErrorContains(t, err, "the client port "+strconv.Itoa(config.ClientPort)+" is not available")
}

func TestCallersDeadlineGovernsTheStart(t *testing.T) {
	t.Parallel()
	config := framework.Config{Settings: settings.Values{"election-timeout": "100", "heartbeat-interval": "20"}}
	startDelay := strconv.Itoa(int(config.Patience().Seconds()) + 1)
	config.Binary = writeScript(t, "sleep "+startDelay+"; exec "+etcdtest.Binary(t, "3.6").Path+` "$@"`)
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	c, err := framework.Start(ctx, config)
	require.NoError(t, err)
	require.NoError(t, c.Close())

	config.StartTimeout = 50 * time.Millisecond
	_, err = framework.Start(ctx, config)
	require.ErrorContains(t, err, "gave up after 50ms")
}

func TestVariablesReachTheProbeAndTheMembers(t *testing.T) {
	const variable = "ETCD_UNSUPPORTED_ARCH=riscv64"
	wrapper := writeScript(t, `[ "$ETCD_UNSUPPORTED_ARCH" = riscv64 ] || { echo "ETCD_UNSUPPORTED_ARCH is not set" >&2; exit 1; }; exec `+etcdtest.Binary(t, "3.6").Path+` "$@"`)
	_, err := binaries.Resolver{}.Resolve(t.Context(), wrapper.Path)
	require.ErrorContains(t, err, "pass it with --member-env ETCD_UNSUPPORTED_ARCH=")

	etcdtest.Start(t, framework.Config{Binary: etcdtest.Binary(t, wrapper.Path, variable)})
	etcdtest.Start(t, framework.Config{Binary: wrapper, Env: []string{variable}})
	t.Setenv("ETCDCONFORM_ETCD", wrapper.Path)
	etcdtest.Start(t, framework.Config{Env: []string{variable}})
}
