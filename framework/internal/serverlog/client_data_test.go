package serverlog

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func filterOutput(output string, chunkBytes int) string {
	var filtered strings.Builder
	filter := ClientDataFilter{Output: &filtered}
	for start := 0; start < len(output); start += chunkBytes {
		_, _ = filter.Write([]byte(output[start:min(start+chunkBytes, len(output))]))
	}
	return filtered.String()
}

func TestFilterRemovesClientData(t *testing.T) {
	for _, line := range []string{
		`{"level":"warn","msg":"apply request took too long","request":"key:\"SECRET\" "}`,
		`{"level":"info","msg":"added a user","user-name":"SECRET"}`,
		`{"level":"debug","msg":"SECRET"}`,
		`{"level":"error","msg":"Putting key \"SECRET\" failed"}`,
		`{"level":"panic","msg":"failed","error":"100: Key not found (/1/SECRET) [5]"}`,
		`{"level":"fatal","msg":"failed","error":"no revision for key SECRET"}`,
		`{"level":"warn","msg":"failed","value":"` + strings.Repeat("SECRET", 20_000) + `"}`,
		"2026-01-01T00:00:00Z\twarn\tetcdserver/util.go:1\tslow\t{\"request\": \"SECRET\"}",
		`panic: freepages: failed to get all reachable pages (key[0]=(hex)SECRET)`,
		`panic: unexpected value=SECRET`,
		`main.apply({0xSECRET, 0x1})`,
		`/registry/SECRET`,
		`SECRET`,
	} {
		for _, chunkBytes := range []int{7, 1 << 20} {
			require.NotContains(t, filterOutput(line+"\n", chunkBytes), "SECRET", "%.200s", line)
		}
	}
}

func TestFilterKeepsWhatExplainsAnExit(t *testing.T) {
	for _, output := range []string{
		`{"level":"fatal","msg":"discovery failed","error":"membership: too many learner members in cluster","member":"m1"}`,
		`{"level":"panic","msg":"detected disallowed v2 WAL","method":"PUT"}` + "\npanic: detected disallowed v2 WAL\n\ngoroutine 1 [running]:\nmain.(*a).b(0x1)\n\t/src/main.go:3 +0x1",
		"panic: runtime error: invalid memory address or nil pointer dereference",
		"flag provided but not defined: -enable-v2",
	} {
		var expected, actual Scanner
		_, _ = expected.Write([]byte(output + "\n"))
		_, _ = actual.Write([]byte(filterOutput(output+"\n", 5)))
		require.Equal(t, expected.Summary(), actual.Summary())
	}
}
