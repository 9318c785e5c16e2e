package inspect_test

import (
	"encoding/json"
	"math/rand/v2"
	"strconv"
	"strings"

	"al.essio.dev/pkg/shellescape"

	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
)

// settingGroup holds alternative lists of settings. Whether etcd accepts one is for the binary to say: the unusual ones are
// only chosen less often. {c}, {p}, {m} and {x} are loopback addresses, and the other names in braces are temporary files.
type settingGroup struct{ usual, unusual []string }

const (
	clientTLS   = "listen-client-urls=https://{c} advertise-client-urls=https://{c} "
	clientPlain = "listen-client-urls=http://{c} advertise-client-urls=http://{c} "
	clientPair  = "cert-file={cert} key-file={key} "
	peerTLS     = "listen-peer-urls=https://{p} "
	peerPlain   = "listen-peer-urls=http://{p} "
	peerPair    = "peer-cert-file={cert} peer-key-file={key} "
	advertised  = "initial-advertise-peer-urls=http://{p} "
	aes128      = "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
	aes256      = "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"
)

// listenerGroups are part of every combination, so that etcd never listens on its default ports.
var listenerGroups = []settingGroup{
	{
		[]string{clientPlain, clientTLS + clientPair, clientTLS + clientPair + "trusted-ca-file={ca} client-cert-auth=true", clientTLS + "auto-tls=true"},
		[]string{
			"listen-client-urls=http://{c}", clientTLS, clientTLS + "cert-file={cert}", clientTLS + "key-file={key} auto-tls=true",
			clientPlain + "cert-file={cert}", clientTLS + clientPair + "client-cert-file={cert}", clientTLS + "auto-tls=true self-signed-cert-validity=0",
			"listen-client-urls=http://{p} advertise-client-urls=http://{p}", clientPlain + "listen-client-http-urls=http://{c}",
			clientPlain + "listen-client-http-urls=http://{x}", clientTLS + clientPair + "listen-client-http-urls=http://{x}",
			"listen-client-urls=http://{c},http://{c} advertise-client-urls=http://{c}", "listen-client-urls={c} advertise-client-urls=http://{c}",
			"listen-client-urls=http://{c}/ advertise-client-urls=http://{c}", "listen-client-urls=http://{c} advertise-client-urls=http://127.0.0.1",
			"listen-client-urls=http://{c} advertise-client-urls=http://:1", "listen-client-urls=http://127.0.0.1:70000 advertise-client-urls=http://{c}",
			"listen-client-urls=http://{c},http://localhost:{cport} advertise-client-urls=http://{c}", "listen-client-urls=http://{c}, advertise-client-urls=http://{c}",
			"listen-client-urls=http://{c} advertise-client-urls=", "listen-client-urls=http://{c} advertise-client-urls=tcp://{c}",
			"listen-client-urls=http://{c},unix://{dir}/socket advertise-client-urls=http://{c}",
		},
	},
	{
		[]string{peerPlain, peerTLS + peerPair, peerTLS + peerPair + "peer-trusted-ca-file={ca} peer-cert-allowed-cn=a", peerTLS + "peer-auto-tls=true"},
		[]string{
			peerTLS, peerTLS + "peer-key-file={key}", peerPlain + "peer-cert-file={cert}", peerPlain + peerPair + "peer-client-key-file={key}",
			peerTLS + peerPair + "peer-cert-allowed-cn=a peer-cert-allowed-hostname=b", peerPlain + "peer-cert-allowed-cn=a peer-cert-allowed-hostname=b",
			peerPlain + "peer-auto-tls=true self-signed-cert-validity=0", "listen-peer-urls=http://{p},http://{p}", "listen-peer-urls=http://member.invalid:1",
			peerPlain + "peer-auto-tls=yes", "listen-peer-urls=http://{p},https://{p} peer-auto-tls=true",
		},
	},
}

var optionalGroups = []settingGroup{
	{
		[]string{"name=a", advertised + "name=a", advertised + "name=a initial-cluster=a=http://{p} initial-cluster-state=new initial-cluster-token=t"},
		[]string{
			advertised, "name=", advertised + "name=a initial-cluster=b=http://{p}", advertised + "name=a initial-cluster=a=http://{x}",
			advertised + "name=a initial-cluster=a=https://{p}", advertised + "name=a initial-cluster=a=http://{p},b=http://{p}",
			advertised + "name=a initial-cluster=a=http://{p},a=http://{x}", advertised + "name=a initial-cluster=http://{p}",
			advertised + "name=a initial-cluster=a=http://{p},", advertised + "name=a initial-cluster=a={p}", "name=a initial-cluster=a=http://{p}",
			advertised + "initial-cluster=default=http://{p}", advertised + "name=a initial-cluster=", "initial-cluster-state=old",
			advertised + "name=a initial-cluster=a=http://localhost:{pport}", advertised + "name=a initial-cluster=b=http://{p} initial-cluster-state=existing",
			advertised + "name=a initial-cluster=a=http://{p} discovery=http://{x}/t", "discovery-token=t", "name=a initial-advertise-peer-urls=",
			advertised + "name=a initial-cluster=a=http://{p} discovery-token=t discovery-endpoints={x}", "discovery-fallback=proxy", "discovery-fallback=no",
		},
	},
	{
		[]string{"listen-metrics-urls=http://{m}", "metrics=extensive"},
		[]string{"listen-metrics-urls=https://{m}", "listen-metrics-urls=http://{p}", "listen-metrics-urls={m}", "listen-metrics-urls=http://{m},http://{m}", "metrics=all"},
	},
	{
		[]string{"heartbeat-interval=20 election-timeout=100", "heartbeat-interval=50", "pre-vote=false"},
		[]string{"heartbeat-interval=300", "election-timeout=60000", "heartbeat-interval=0", "election-timeout=1s", "election-timeout=-1"},
	},
	{
		[]string{"cipher-suites=" + aes128, "cipher-suites=" + aes256 + "," + aes128 + " tls-max-version=TLS1.2", "tls-min-version=TLS1.3"},
		[]string{
			"cipher-suites=" + aes256, "cipher-suites=" + aes256 + " tls-max-version=TLS1.2", "cipher-suites=AES", "cipher-suites=", "tls-min-version=1.2",
			"tls-min-version=TLS1.3 tls-max-version=TLS1.2", "tls-min-version=TLS1.3 cipher-suites=" + aes128,
		},
	},
	{
		[]string{"auto-compaction-retention=1", "auto-compaction-mode=periodic auto-compaction-retention=5m", "auto-compaction-mode=revision auto-compaction-retention=1000"},
		[]string{
			"auto-compaction-retention=1h", "auto-compaction-retention=1d", "auto-compaction-retention=-1", "auto-compaction-mode=hourly",
			"auto-compaction-mode= auto-compaction-retention=1", "auto-compaction-mode=revision auto-compaction-retention=1h",
		},
	},
	{
		[]string{"log-level=warn", "log-outputs=stdout,{dir}/a.log", "log-outputs={dir}/a.log enable-log-rotation=true", "logger=zap log-level=error"},
		[]string{
			"log-outputs=default,stderr", "log-outputs=systemd/journal,stderr", "enable-log-rotation=true", "log-level=verbose", "logger=capnslog",
			"log-outputs={dir}/a.log,{dir}/b.log enable-log-rotation=true", "log-outputs={dir}/a.log enable-log-rotation=true log-rotation-config-json=[",
			"log-format=console", "log-format=text", "log-outputs=", "log-outputs={dir}/a.log", "log-output=stderr",
		},
	},
	{
		[]string{"auth-token=simple auth-token-ttl=60", "auth-token=jwt,sign-method=ES256,priv-key={key}", "bcrypt-cost=4"},
		[]string{
			"auth-token=jwt", "auth-token=jwt,sign-method=RS256", "auth-token=jwt,sign-method=ES999,priv-key={key}", "auth-token=basic", "auth-token=simple,x",
			"auth-token=jwt,sign-method=HS256,priv-key={key},ttl=5", "auth-token=jwt,sign-method=HS256,priv-key={key},ttl=5m,other=1", "auth-token=",
			"auth-token=jwt,sign-method=HS256,pub-key={key}", "auth-token=jwt,sign-method=HS256,priv-key={key},priv-key={key}", "bcrypt-cost=99",
		},
	},
	{
		[]string{"quota-backend-bytes=4294967296", "snapshot-count=100 max-wals=2", "max-request-bytes=4194304", "backend-batch-interval=10ms", "cors=*"},
		[]string{
			"quota-backend-bytes=4GB", "quota-backend-bytes=-1", "snapshot-count=0", "snapshot-count=-1", "max-txn-ops=1.5", "backend-batch-interval=5",
			"backend-bbolt-freelist-type=tree", "max-concurrent-streams=4294967296", "cors=example.test", "cors=http://example.test", "host-whitelist=a,b",
			"grpc-keepalive-timeout=0s", "max-learners=2", "no-such-setting=1", "strict-reconfig-check=maybe", "unsafe-no-fsync=false", "force-new-cluster=2",
		},
	},
	{
		[]string{"enable-pprof=true", "socket-reuse-address=true", "enable-grpc-gateway=false"},
		[]string{
			"experimental-initial-corrupt-check=true", "feature-gates=InitialCorruptCheck=true", "feature-gates=Unknown=true",
			"feature-gates=InitialCorruptCheck=true experimental-initial-corrupt-check=true", "experimental-enable-lease-checkpoint-persist=true",
			"feature-gates=LeaseCheckpointPersist=true", "experimental-compact-hash-check-time=0s", "watch-progress-notify-interval=5s",
			"experimental-compaction-batch-limit=10 compaction-batch-limit=10", "enable-v2=true", "enable-v2=true v2-deprecation=write-only",
			"v2-deprecation=not-yet", "v2-deprecation=gone", "proxy=off", "proxy=never",
			"enable-distributed-tracing=true distributed-tracing-sampling-rate=-1 distributed-tracing-address={x}",
		},
	},
}

// combination is one generated configuration.
type combination struct {
	// text is the file that is inspected. It is the configuration file if args and env are empty, and otherwise a script.
	text      string
	args, env []string
	values    settings.Values
}

// generateCombination picks settings, of which about one is unusual, and gives them as flags and variables or as keys.
func generateCombination(random *rand.Rand, placeholders *strings.Replacer) combination {
	pairs := []string{"data-dir={dir}/data"}
	for i, group := range append(listenerGroups[:len(listenerGroups):len(listenerGroups)], optionalGroups...) {
		switch {
		case random.IntN(100) < len(group.unusual)*2/3:
			pairs = append(pairs, strings.Fields(group.unusual[random.IntN(len(group.unusual))])...)
		case i < len(listenerGroups) || random.IntN(3) == 0:
			pairs = append(pairs, strings.Fields(group.usual[random.IntN(len(group.usual))])...)
		}
	}
	c := combination{values: settings.Values{}}
	isFile := random.IntN(3) == 0
	document, sections := map[string]json.RawMessage{}, map[string]map[string]json.RawMessage{}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(placeholders.Replace(pair), "=")
		c.values[name] = value
		flag, variable := "--"+name+"="+value, settings.FormatVariableName(name)+"="+value
		literal := settings.EncodeFileValue(name, value)
		roll := random.IntN(200)
		if roll < 4 {
			literal = json.RawMessage(strconv.Quote(value))
		}
		switch path := configfile.FindKeyPath(name); {
		case isFile && len(path) == 1:
			document[path[0]] = literal
		case isFile:
			if sections[path[0]] == nil {
				sections[path[0]] = map[string]json.RawMessage{}
			}
			sections[path[0]][path[1]] = literal
			document[path[0]], _ = json.Marshal(sections[path[0]]) // The literals are valid JSON.
		case roll == 0:
			c.args, c.env = append(c.args, flag), append(c.env, variable)
		case roll == 1:
			c.args = append(c.args, "--"+name+"=overridden", flag)
		case roll < 70:
			c.env = append(c.env, variable)
		default:
			c.args = append(c.args, flag)
		}
	}
	c.text = sh + "env " + shellescape.QuoteCommand(c.env) + " etcd " + shellescape.QuoteCommand(c.args)
	if isFile {
		encoded, _ := json.Marshal(document) // The literals are valid JSON.
		c.text = string(encoded)
	}
	return c
}
