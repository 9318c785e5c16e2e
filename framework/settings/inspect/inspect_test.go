package inspect_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"strings"
	"testing"

	"github.com/etcdconform/etcdconform/framework/binaries"
	_ "github.com/etcdconform/etcdconform/framework/embedded"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
	"github.com/etcdconform/etcdconform/framework/settings/inspect"
)

const sh = "#!/bin/sh\n"

// inspectText probes the embedded etcd. Neither it nor the result may see "hunter2", and it may not see "private" either.
func inspectText(t *testing.T, text string) inspect.Inspection {
	t.Helper()
	binary, err := binaries.Resolver{}.Resolve(t.Context(), "embedded")
	if err != nil {
		t.Fatal(err)
	}
	file, err := configfile.Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	result, err := inspect.InspectSettings(t.Context(), file, binary, func(ctx context.Context, probe inspect.Probe) (string, error) {
		if shown := fmt.Sprint(probe.Args, probe.Env, string(probe.ConfigFile)); strings.Contains(shown, "hunter2") || strings.Contains(shown, "private") {
			return "", fmt.Errorf("a probe holds a secret or an address: %s", shown)
		}
		return inspect.NewLocalProber(binary)(ctx, probe)
	})
	if err != nil {
		t.Fatal(err)
	}
	if printed, _ := json.Marshal(result); strings.Contains(fmt.Sprint(string(printed), result.Values), "hunter2") {
		t.Errorf("a secret is in the result: %s %v", printed, result.Values)
	}
	return result
}

func TestStatuses(t *testing.T) {
	for name, c := range map[string]struct{ file, statuses, note string }{
		"old flag":          {sh + "etcd --experimental-initial-corrupt-check", "fatal", "--feature-gates=InitialCorruptCheck=true"},
		"old variable":      {"ETCD_EXPERIMENTAL_CORRUPT_CHECK_TIME=5s", "ineffective", "ETCD_CORRUPT_CHECK_TIME=5s"},
		"old key":           {"experimental-compaction-batch-limit: 5", "ineffective", "write compaction-batch-limit: 5"},
		"near miss":         {"ETCD_SNAPSHOT_CUONT=5\netcd_max_wals=1", "ineffective ineffective", "ETCD_SNAPSHOT_COUNT"},
		"wrappers":          {"ETCDCTL_USER=a:hunter2\nETCD_IMAGE=x\nETCD_ROOT_PASSWORD=hunter2\nETCD_VERSION=3", "dropped dropped dropped dropped", ""},
		"flag and variable": {sh + "ETCD_MAX_WALS=1 etcd --max-wals=1", "fatal fatal", "both set"},
		"config file":       {sh + "ETCD_MAX_WALS=1 etcd --config-file /private --name a --gone", "dropped ineffective fatal ineffective", "ignores every other"},
		"repeated":          {sh + "etcd --max-wals=1 --max-wals=2", "dropped kept", "later value"},
		"overridden":        {sh + "etcd --max-wals=x --max-wals=2", "fatal kept", "invalid value"},
		"timers":            {sh + "etcd --heartbeat-interval=500 --max-wals=1 --election-timeout=2000", "fatal kept fatal", "5 times"},
		"bad timer":         {sh + "etcd --heartbeat-interval=500 --election-timeout=x", "dropped fatal", "depends on"},
		"TLS 1.3 ciphers": {sh + "etcd --election-timeout=2500 --heartbeat-interval=500 --tls-min-version=TLS1.3 --cipher-suites=TLS_AES_128_GCM_SHA256",
			"kept kept fatal fatal", "only TLS1.3"},
		"bad values": {sh + "etcd --cipher-suites=X --feature-gates=Y=true --log-level=loud --auto-compaction-retention=z --initial-cluster-state=old",
			"fatal fatal fatal fatal fatal", "unrecognized feature gate"},
		"unresolved":    {sh + "etcd --max-wals=$(cat /private)", "dropped", "a command's output"},
		"duration key":  {"corrupt-check-time: 5s\nmax-wals: 2", "fatal kept", "nanoseconds"},
		"misplaced key": {"cert-file: /private\nlisten-client-urls: [http://private:1]", "ineffective fatal", "under client-transport-security"},
		"listeners": {sh + "etcd --listen-peer-urls=http://private:1 --listen-client-urls=http://127.0.0.1:1 --listen-metrics-urls=https://127.0.0.1:2",
			"fatal fatal fatal", "host name"},
		"second member": {sh + "etcd --name a --initial-cluster a=http://localhost:2380 &\netcd --name b --initial-cluster a=http://localhost:2380",
			"replaced replaced fatal", "line 3: at its first start"},
		"wildcard listener":           {sh + "etcd --listen-metrics-urls=http://0.0.0.0:1,http://127.0.0.1:1", "fatal", "same port"},
		"host names may be equal":     {sh + "etcd --name a --initial-cluster a=http://private:1 --initial-advertise-peer-urls http://192.0.2.1:1", "replaced replaced replaced", ""},
		"partner may be elsewhere":    {"ETCD_PEER_CERT_FILE=/private\nETCD_ENABLE_LOG_ROTATION=true\nETCD_DISCOVERY_TOKEN=hunter2", "replaced dropped replaced", ""},
		"auto-tls with a certificate": {"ETCD_AUTO_TLS=true\nETCD_CERT_FILE=/private", "ineffective replaced", "generates no certificate"},
		"auto-tls with verification":  {sh + "etcd --listen-peer-urls=https://127.0.0.1:1 --peer-auto-tls --peer-client-cert-auth", "replaced replaced ineffective", "replaces all"},
		"authority without verification": {"ETCD_CERT_FILE=/private\nETCD_CLIENT_CERT_AUTH=false\nETCD_LISTEN_CLIENT_URLS=https://127.0.0.1:1\nETCD_TRUSTED_CA_FILE=/private",
			"replaced ineffective replaced replaced", "all the same"},
		"nothing enables it":     {sh + "etcd --auto-compaction-mode=periodic --compact-hash-check-time=1m --bcrypt-cost=3", "ineffective ineffective ineffective", ""},
		"helper variable":        {sh + "export ETCD_QUOTA=1 ETCD_SNAPSHOT_HISTORY_LIMIT=1; etcd --quota-backend-bytes=$ETCD_QUOTA", "kept dropped dropped", ""},
		"k3s has its own timers": {"etcd-arg: [election-timeout=2000]", "fatal fatal", "5 times"},
		"unsafe variable":        {"ETCD_UNSAFE_NO_FSYNC=true\nETCD_FORCE_NEW_CLUSTER=1", "unsafe unsafe", "power loss"},
		"unsafe flag":            {sh + "etcd -unsafe-no-fsync --force-new-cluster=T", "unsafe unsafe", "removes all other members"},
		"unsafe key":             {"unsafe-no-fsync: yes\nForce-New-Cluster: true", "unsafe unsafe", "loses data"},
		"unsafe prefix":          {"ETCD_UNSAFE_NO_FSYNC=TRUE etcd", "unsafe", "loses data"},
		"unsafe second member":   {sh + "etcd --unsafe-no-fsync=false & etcd --unsafe-no-fsync", "unsafe", "loses data"},
		"unsafe off":             {sh + "ETCD_FORCE_NEW_CLUSTER=0 etcd --unsafe-no-fsync --unsafe-no-fsync=false", "dropped dropped dropped", "it is off"},
		"unsafe not a Boolean":   {"ETCD_UNSAFE_NO_FSYNC=yes", "fatal", "would not start"},
		"continued prefix":       {"ETCD_NAME=a \\\nETCD_DISCOVERY_PASSWORD=hunter2 \\\netcd\n", "replaced replaced", ""},
		"secret in a value": {sh + "etcd '--name=a --discovery-password hunter2' '--max-wals=1 ROOT_PASSWORD=hunter2' " +
			"'--experimental-corrupt-check-time=5s ETCD_DISCOVERY=hunter2'", "replaced dropped fatal ineffective", "--discovery-password (hidden)"},
		"expanded secret": {sh + "PASSWORD=hunter2; etcd --name=a-$PASSWORD --max-wals=$PASSWORD --$PASSWORD", "replaced dropped fatal", "a-(hidden)"},
		"secrets and addresses": {sh + "etcd --auth-token=jwt,sign-method=RS256,priv-key=hunter2 --initial-cluster-token hunter2 --discovery-password=hunter2 --new=hunter2 " +
			"--initial-cluster=default=https://u:hunter2@private:1 --log-outputs=/private --log-level=fatal --force-new-cluster --unsafe-no-fsync " +
			"--cors=http://u:hunter2@h '--discovery-token hunter2'",
			"dropped replaced replaced fatal fatal replaced replaced unsafe unsafe dropped fatal", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			result := inspectText(t, c.file)
			var statuses []string
			for _, s := range result.Settings {
				statuses = append(statuses, string(s.Status))
			}
			if strings.Join(statuses, " ") != c.statuses || !strings.Contains(fmt.Sprintf("%#v", result.Settings), c.note) {
				t.Errorf("actual %q\nexpected %s, and a note with %q", result.Settings, c.statuses, c.note)
			}
		})
	}
}

func TestAnUnsafeSettingIsNotReplayedAndAnUnresolvedOneIsUnseen(t *testing.T) {
	result := inspectText(t, sh+"etcd --unsafe-no-fsync --force-new-cluster=$RECOVER")
	if len(result.Values) != 0 || len(result.Problems()) != 1 || !strings.Contains(fmt.Sprint(result.Unseen), "--force-new-cluster") {
		t.Errorf("actual values %v, problems %q, unseen %q", result.Values, result.Problems(), result.Unseen)
	}
}

func TestValuesAndShape(t *testing.T) {
	result := inspectText(t, `
data-dir: /private
listen-client-urls: https://127.0.0.1:1
listen-client-http-urls: https://127.0.0.1:2
watch-progress-notify-interval: 5000000000
cipher-suites: [TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256]
client-transport-security: {cert-file: /private/a, key-file: /private/b, trusted-ca-file: /private/c}
peer-transport-security: {cert-file: /private/d, key-file: /private/e, trusted-ca-file: /private/f, allowed-cn: [a, b]}
`)
	values := settings.Values{
		"watch-progress-notify-interval": "5000000000ns", "peer-cert-allowed-cn": "a,b", "cipher-suites": "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
	}
	shape := settings.Shape{SeparateAuthorities: true, RSA: true, HTTPListener: true}
	if !maps.Equal(result.Values, values) || result.Shape != shape || len(result.Problems()) > 0 {
		t.Errorf("actual %v, %+v, %q", result.Values, result.Shape, result.Problems())
	}
	if actual := inspectText(t, "ETCD_AUTO_TLS=true").Shape; actual != (settings.Shape{Client: settings.ServerTLS, Peer: settings.Plain}) {
		t.Errorf("actual %+v", actual)
	}
}

func TestUnlistedFlagsOfANewerEtcd(t *testing.T) {
	file, err := configfile.Parse([]byte(sh + "etcd --new-limit=5 --new-sink=/var/sink --new-code=1234 --new-port=80"))
	if err != nil {
		t.Fatal(err)
	}
	newer := func(_ context.Context, probe inspect.Probe) (string, error) {
		if probe.Env == nil {
			return "listen tcp: address 99999: invalid port", nil
		}
		return "recognized and used environment variable ETCD_NEW_CODE\nunrecognized environment variable ETCD_ETCDCONFORM_CANARY=?", nil
	}
	result, err := inspect.InspectSettings(t.Context(), file, binaries.Binary{}, newer)
	if err != nil || !maps.Equal(result.Values, settings.Values{"new-limit": "5"}) {
		t.Errorf("actual %v, %v", result.Values, err)
	}
	silent := func(context.Context, inspect.Probe) (string, error) { return "", nil }
	if _, err := inspect.InspectSettings(t.Context(), file, binaries.Binary{}, silent); err == nil {
		t.Error("a binary that says nothing was taken to know every flag")
	}
}
