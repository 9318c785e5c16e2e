package inspect_test

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
	"github.com/etcdconform/etcdconform/framework/settings/inspect"
)

const (
	unit        = "[Service]\nExecStart=/opt/etcd"
	httpsClient = " --listen-client-urls=https://198.51.100.7:1 --advertise-client-urls=https://private:1 --cert-file=/private/a --key-file=/private/b"
	configMap   = "kind: ConfigMap\nmetadata: {name: a}\ndata:\n  server.yaml: |\n    max-wals: 3\n"
)

// TestCommonMistakes checks the statuses that are named, that no other setting is a problem, and a part of the notes.
func TestCommonMistakes(t *testing.T) {
	for name, c := range map[string]struct{ file, statuses, note string }{
		"arguments file":            {"--max-wals=3\n--unheard-of=1\n", "max-wals=kept unheard-of=fatal", "line 2"},
		"missing backslash":         {unit + " \\\n  --max-wals=3\n  --max-txn-ops=9\n", "max-txn-ops=ineffective", "line 4: it is not part of etcd's command, because line 3 does not"},
		"space after a backslash":   {unit + " --name=a \\ \n  --max-wals=3\n", "argument-2=fatal max-wals=ineffective", "a space follows the backslash of line 2"},
		"backslash after last flag": {unit + " \\\n  --pre-vote \\\nUser=store\n", "pre-vote=kept argument-2=fatal", "backslash at the end of line 3"},
		"no-break space":            {"etcd --name=a \\\n\u00a0 --max-wals=3\n", "argument-2=fatal", "line 2 has a no-break space"},
		"dash":                      {"etcd \u2013max-wals=3\n", "argument-1=fatal", "line 1 has an en dash"},
		"retention with a default":  {"auto-compaction-retention: '3'", "auto-compaction-retention=kept", ""},
		"duration in revision mode": {"ETCD_AUTO_COMPACTION_RETENTION=2s\nETCD_AUTO_COMPACTION_MODE=revision", "auto-compaction-retention=ineffective", "2000000000 revisions"},
		"no suite for HTTP/2":       {"etcd" + httpsClient + " --cipher-suites=" + aes256, "cipher-suites=fatal", "HTTP/2"},
		"name not in the cluster":   {"etcd --name=a --initial-cluster=b=http://private:1", "initial-cluster=fatal", `name, "a"`},
		"certificates on http": {"etcd --client-cert-auth" + strings.ReplaceAll(httpsClient, "https", "http"),
			"client-cert-auth=ineffective cert-file=ineffective key-file=ineffective", "without TLS"},
		"prefix inside its section": {"peer-transport-security: {peer-auto-tls: true}", "peer-auto-tls=ineffective", "write auto-tls: true under peer-"},
		"invented variables":        {"ETCD_HEARTBEAT_MS=9\nETCD_MAX_REQUEST_SIZE=9", "heartbeat-ms=ineffective max-request-size=ineffective", "ETCD_MAX_REQUEST_BYTES"},
		"old duration key":          {"experimental-corrupt-check-time: 2s", "experimental-corrupt-check-time=ineffective", "write corrupt-check-time: 2000000000"},
		"headings":                  {"[Storage]\nETCD_MAX_WALS=3", "max-wals=kept", ""},
		"ConfigMap alone":           {configMap, "max-wals=kept", ""},
		"mounted ConfigMap": {configMap + "    max-txn-op: 9\n---\nkind: Pod\nspec:\n  volumes: [{name: v, configMap: {name: a}}]\n" +
			"  containers: [{command: [etcd, --config-file=/c/server.yaml], volumeMounts: [{name: v, mountPath: /c/}]}]", "max-wals=kept max-txn-op=ineffective", "line 6"},
		"kubeadm":            {"kind: ClusterConfiguration\netcd: {local: {extraArgs: [{name: max-wals, value: '3'}]}}", "max-wals=kept", ""},
		"Talos":              {"cluster: {etcd: {extraArgs: {max-wals: '3'}}}", "max-wals=kept", ""},
		"prompt":             {"$ etcd --max-wals=3", "max-wals=kept", ""},
		"ps":                 {"store 90 1 0 08:00 ? 00:00:09 etcd --max-wals=3", "max-wals=kept", ""},
		"script writes unit": {"cat >a.service <<E\n" + unit + " \\\\\n --max-wals=3\nE\n", "max-wals=kept", ""},
		"arithmetic":         {"etcd --max-wals=$((1<<2))", "max-wals=kept", ""},
		"assignments first":  {"ETCD_NAME=a \\\nETCD_MAX_WALS=3 \\\netcd --unheard-of", "max-wals=kept unheard-of=fatal", "line 3"},
		"default output":     {"etcd --log-outputs=/private,default", "log-outputs=fatal", "multi logoutput"},
		"JWT without a key":  {"etcd --auth-token=jwt,sign-method=ES256", "auth-token=fatal", "priv-key"},
		"one port twice":     {"etcd --listen-peer-urls=http://127.0.0.1:2379", "listen-peer-urls=fatal", "same port"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			result := inspectText(t, c.file)
			var actual []string
			for _, s := range result.Settings {
				if strings.Contains(" "+c.statuses, " "+s.Name+"=") || slices.Contains(result.Problems(), s) {
					actual = append(actual, s.Name+"="+string(s.Status))
				}
			}
			require.ElementsMatch(t, strings.Fields(c.statuses), actual, "%q", result.Settings)
			require.Contains(t, fmt.Sprint(result.Settings), c.note)
		})
	}
}

func TestRetentionInAFileNeedsAModeBefore36(t *testing.T) {
	binary, err := binaries.Resolver{}.Resolve(t.Context(), "embedded")
	require.NoError(t, err)
	binary.Version = binaries.Version{Major: 3, Minor: 5}
	for text, expected := range map[string]inspect.Status{"auto-compaction-retention: '3'": inspect.Ineffective, "--auto-compaction-retention=3": inspect.Kept} {
		file, err := configfile.Parse([]byte(text))
		require.NoError(t, err)
		result, err := inspect.InspectSettings(t.Context(), file, binary, nil)
		require.NoError(t, err)
		require.Equal(t, expected, result.Settings[0].Status, text)
	}
}

var advice = regexp.MustCompile(`; write (.*?)(?: under (\S+)| at the top level)?$`)

// TestAdviceWorksWhenFollowed replaces each entry of a file with the spelling that its note gives, and inspects again.
func TestAdviceWorksWhenFollowed(t *testing.T) {
	for name, c := range map[string]struct{ header, indent, entries string }{
		"flags": {"", "", "--experimental-initial-corrupt-check\n--experimental-enable-lease-checkpoint\n--experimental-enable-lease-checkpoint-persist\n" +
			"--experimental-corrupt-check-time=5s\n--pre-vote false\n--experimental-max-learners=2"},
		"variables": {"", "", "ETCD_EXPERIMENTAL_INITIAL_CORRUPT_CHECK=true\nETCD_COMPACT_HASH_CHECK_ENABLED=true\nETCD_EXPERIMENTAL_COMPACT_HASH_CHECK_TIME=1m"},
		"keys": {"", "", "experimental-watch-progress-notify-interval: 5s\nexperimental-initial-corrupt-check: true\nexperimental-stop-grpc-service-on-defrag: true\n" +
			"experimental-snapshot-catch-up-entries: 9\nsocket-reuse-address: true\nexperimental-peer-skip-client-san-verification: true"},
		"types":    {"", "", "backend-batch-interval: 1s\nauto-compaction-retention: 1\ncipher-suites: " + aes128 + "\nmax-wals: '3'\ncors: ['http://a:1', 'http://b:1']"},
		"sections": {"", "", "client-transport-security: {max-wals: 3}\npeer-transport-security: {peer-auto-tls: true}"},
		"kubeadm":  {"etcd:\n local:\n  extraArgs:\n", "  - ", "{name: experimental-initial-corrupt-check, value: 'true'}\n{name: experimental-max-learners, value: '2'}"},
		"Talos":    {"cluster:\n etcd:\n  extraArgs:\n", "   ", "experimental-initial-corrupt-check: true\nexperimental-compact-hash-check-enabled: true"},
		"k3s":      {"etcd-arg:\n", "- ", "experimental-corrupt-check-time=5s\ncipher-suites=" + aes128 + "," + aes256 + "\nexperimental-initial-corrupt-check=true"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			formatFile := func(entries []string) string { return c.header + c.indent + strings.Join(entries, "\n"+c.indent) }
			entries := strings.Split(c.entries, "\n")
			problems := inspectText(t, formatFile(entries)).Problems()
			require.Len(t, problems, len(entries))
			for _, problem := range problems {
				found := advice.FindStringSubmatch(problem.Note)
				require.NotNil(t, found, problem.String())
				if found[2] != "" {
					found[1] = found[2] + ": {" + found[1] + "}"
				}
				entries[problem.Line-1-strings.Count(c.header, "\n")] = found[1]
			}
			result := inspectText(t, formatFile(entries))
			require.Empty(t, result.Problems(), formatFile(entries))
			if strings.Contains(c.entries, "initial-corrupt") || strings.Contains(c.entries, "INITIAL_CORRUPT") {
				require.Contains(t, result.Values["feature-gates"], "InitialCorruptCheck=true", "a later gate must not replace an earlier one")
			}
		})
	}
}

func TestAdviceIsWithheldIfItWouldNotWork(t *testing.T) {
	for text, expected := range map[string]string{
		"raft-read-timeout: 9000000000":                                          "no key for raft-read-timeout",
		"ETCD_EXPERIMENTAL_CORRUPT_CHECK_TIME=often":                             "refuses this value for corrupt-check-time",
		"ETCD_EXPERIMENTAL_MAX_LEARNERS=2\nETCD_MAX_LEARNERS=2":                  "remove it, since ETCD_MAX_LEARNERS is set",
		"etcd-arg: [auto-compaction-retention=1, auto-compaction-mode=revision]": "turn this value into a number",
	} {
		problems := fmt.Sprint(inspectText(t, text).Problems())
		require.Contains(t, problems, expected)
		require.NotContains(t, problems, "; write")
	}
}

// TestNothingThatTheFileNamesIsUsed names a listener of the test, a path that must stay absent, and a file that makes etcd
// fail if it is read.
func TestNothingThatTheFileNamesIsUsed(t *testing.T) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	directory := t.TempDir()
	existing := filepath.Join(directory, "existing")
	require.NoError(t, os.WriteFile(existing, []byte("export ETCD_MAX_WALS=invalid\n"), 0o600))
	placeholders := strings.NewReplacer("{url}", "http://"+listener.Addr().String(), "{address}", listener.Addr().String(),
		"{new}", filepath.ToSlash(filepath.Join(directory, "new")), "{existing}", filepath.ToSlash(existing))
	for _, text := range []string{
		sh + "touch {new}; . {existing}; echo >{new}; cat >{new} <<E\nx\nE\netcd --name=$(touch {new}) --wal-dir=`touch {new}` --cors=<(touch {new})",
		"etcd --data-dir={new} --wal-dir={new} --log-outputs={new} --enable-log-rotation --listen-peer-urls=https://{address} --initial-advertise-peer-urls={url} " +
			"--initial-cluster=default={url} --peer-cert-file={existing} --peer-key-file={existing} --peer-trusted-ca-file={existing} " +
			"--auth-token=jwt,sign-method=RS256,priv-key={existing} --enable-distributed-tracing --distributed-tracing-address={address}",
		"etcd --discovery-endpoints={url} --discovery-token=t --listen-metrics-urls={url} --listen-peer-urls=unix://{new}",
		"data-dir: {new}\nlog-outputs: ['{new}']\nlisten-client-urls: {url}\ninitial-cluster-state: existing\ninitial-cluster: default=http://localhost:2380,b={url}",
		"[Service]\nEnvironmentFile={existing}\nExecStartPre=/bin/touch {new}\nExecStart=/bin/etcd --config-file={existing}",
	} {
		result := inspectText(t, placeholders.Replace(text))
		require.NotEmpty(t, result.Settings)
		require.Empty(t, result.Problems(), text)
	}
	require.NoFileExists(t, filepath.Join(directory, "new"))
	require.NoDirExists(t, filepath.Join(directory, "new"))
	// Connections are accepted in order, so the marker is the first unless a probe has dialled.
	marker, err := net.Dial("tcp", listener.Addr().String())
	require.NoError(t, err)
	defer marker.Close()
	require.NoError(t, listener.SetDeadline(time.Now().Add(time.Minute)))
	first, err := listener.Accept()
	require.NoError(t, err)
	defer first.Close()
	require.Equal(t, marker.LocalAddr().String(), first.RemoteAddr().String())
}
