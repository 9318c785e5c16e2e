package resources

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyASendOfTheWatchClientIsADeadlock(t *testing.T) {
	const send = "#\t0x1\tadapter.(*chanStream).SendMsg+0x8\n"
	for profile, expected := range map[string]bool{
		send + "#\t0x2\tv3.(*watchGRPCStream).run+0x9\n":           true,
		send + "#\t0x2\tv3.(*watchGrpcStream).run+0x9\n":           true,
		send + "\n#\t0x2\tv3.(*watchGRPCStream).run+0x9\n":         false,
		send + "#\t0x2\tv3rpc.(*serverWatchStream).sendLoop+0x9\n": false,
	} {
		require.Equal(t, expected, hasBlockedWatchClient(profile), profile)
	}
}

func TestOrphanedWatchesExcuseNothingElse(t *testing.T) {
	const client, server = "go.etcd.io/etcd/client/v3.", "go.etcd.io/etcd/server/v3/"
	const pipe, watchClient = server + "proxy/grpcproxy/adapter.newPipeStream.func1", client + "(*watchGRPCStream).run"
	watchStream := []string{
		watchClient, client + "(*watchGRPCStream).serveWatchClient", pipe, "context.(*cancelCtx).propagateCancel.func2",
		server + "etcdserver/api/v3rpc.(*watchServer).Watch.func1", server + "etcdserver/api/v3rpc.(*watchServer).Watch.func2",
	}
	// The first lock or election call of a member starts these, which then run for ever.
	keepAliveStream := []string{
		client + "(*lessor).deadlineLoop", client + "(*lessor).recvKeepAliveLoop", client + "(*lessor).sendKeepAliveLoop", pipe,
		server + "etcdserver/api/v3rpc.(*LeaseServer).LeaseKeepAlive.func1",
	}
	for name, test := range map[string]struct {
		streams, watchers float64
		goroutines, files []string
		expected          bool
	}{
		"one watcher":                {1, 1, watchStream, nil, true},
		"two watchers":               {1, 2, watchStream, nil, true},
		"the spelling of 3.5":        {1, 1, append(slices.Clone(watchStream[1:]), client+"(*watchGrpcStream).run"), nil, true},
		"the member's first call":    {1, 1, slices.Concat(watchStream, keepAliveStream), nil, true},
		"three watchers":             {1, 3, watchStream, nil, false},
		"two streams":                {2, 2, watchStream, nil, false},
		"no stream":                  {0, 1, watchStream, nil, false},
		"a stream of another client": {1, 1, watchStream[1:], nil, false},
		"a file":                     {1, 1, watchStream, []string{"db.tmp"}, false},
		"more of its goroutines":     {1, 1, slices.Concat(watchStream, slices.Repeat([]string{watchClient}, 3)), nil, false},
		"other goroutines":           {1, 1, slices.Concat(watchStream, slices.Repeat(keepAliveStream[:1], 3)), nil, false},
	} {
		after := usage{files: test.files, goroutines: map[string]int{}, gauges: map[string]float64{watchStreamGauge: test.streams, watcherGauge: test.watchers}}
		for _, function := range test.goroutines {
			after.goroutines[function]++
		}
		require.Equal(t, test.expected, hasOnlyOrphanedWatches(usage{}, after, streamCount), name)
	}
}
