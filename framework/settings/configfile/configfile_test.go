package configfile

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
)

var lineNumber = regexp.MustCompile(`line \d+`)

// formatSettings writes a file's settings in one line, each as it was given. "!" marks an error, and "?" an ignored setting.
func formatSettings(file File) string {
	var parts []string
	for _, s := range file.Settings {
		parts = append(parts, s.Given+"="+s.Value+map[bool]string{true: "!"}[s.SyntaxError+s.LaunchError != ""]+map[bool]string{true: "?"}[s.IgnoreReason != ""])
	}
	for _, source := range file.Unseen {
		parts = append(parts, "unseen("+source+")")
	}
	return strings.Join(parts, " ")
}

func formatPod(container string) string {
	return "kind: Pod\nspec:\n  containers:\n  - {image: etcd, " + container + "}\n"
}

func readFixtures(t testing.TB) map[string]string {
	paths, _ := filepath.Glob("testdata/*.*")
	texts := map[string]string{}
	for _, path := range paths {
		data, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts[filepath.Base(path)] = strings.ReplaceAll(string(data), "\r\n", "\n")
	}
	return texts
}

func TestEachKindParsesInEveryEncoding(t *testing.T) {
	expected := map[string]string{
		"pod.yaml": "--heartbeat-interval=200 --snapshot-count=5000 --data-dir=/data/<valueFrom metadata.name> BEAT=200 " +
			"ETCD_ELECTION_TIMEOUT=2000 ETCD_INITIAL_CLUSTER=<a command's output> ETCD_NAME=<valueFrom metadata.name> " +
			"unseen(force-new-cluster on line N, which is not in the command or the environment of the etcd server)",
		"etcd.args":        "--data-dir=<$STATE>/etcd --snapshot-count=5000 --heartbeat-interval=200",
		"start.sh":         "--snapshot-count=5000 --heartbeat-interval=200 ETCD_ELECTION_TIMEOUT=2000",
		"install.sh":       "--name=<a command's output> --snapshot-count=5000 ETCD_ELECTION_TIMEOUT=2000",
		"run.execline":     "--snapshot-count=5000 --data-dir=/data ETCD_ELECTION_TIMEOUT=2000",
		"supervisord.conf": "--name=<specifier %(host_node_name)s> --snapshot-count=5000 ETCD_CORS=http://a,http://b ETCD_ELECTION_TIMEOUT=2000",
		"systemd.env":      "ETCD_NAME=$north ETCD_SNAPSHOT_COUNT=5000",
		"etcd.Dockerfile":  "--snapshot-count=5000 ETCD_DATA_DIR=/data ETCD_ELECTION_TIMEOUT=2000",
		"ps.txt":           "--snapshot-count=5000 --data-dir=/data unseen(the environment of the process)",
		"terminal.txt":     "--snapshot-count=5000 --data-dir=/data",
		"mounted.yaml": "--config-file=/etc/store.yml snapshot-count=5000 " +
			"unseen(max-wals on line N, which is not in the command or the environment of the etcd server)",
		"kubeadm.yaml":     "--snapshot-count=5000 ETCD_ELECTION_TIMEOUT=2000 unseen(the flags that kubeadm sets itself)",
		"talos.yaml":       "--snapshot-count=5000 unseen(the flags that Talos sets itself)",
		"k3s.yaml":         "snapshot-count=5000 election-timeout=6000 heartbeat-interval=500 unseen(the other keys that k3s or RKE2 sets itself)",
		"statefulset.json": "--heartbeat-interval=200 --snapshot-count=5000 --data-dir=/data BEAT=200 ETCD_ELECTION_TIMEOUT=2000",
		"etcd.conf.yml": "name=north data-dir=/data wal-dir= heartbeat-interval=200 election-timeout=2000 snapshot-count=5000 " +
			"enable-pprof=true cipher-suites=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384 " +
			"peer-transport-security.cert-file=/pki/peer.crt peer-transport-security.allowed-cn=members",
		"etcd.env": "ETCD_DATA_DIR=/data/north ETCD_ELECTION_TIMEOUT=2000 ETCD_HEARTBEAT_INTERVAL=200 ETCD_NAME=north ETCD_SNAPSHOT_COUNT=5000",
		"etcd.service": "--snapshot-count=5000 --heartbeat-interval=200 --data-dir=/data BEAT=200 ETCD_ELECTION_TIMEOUT=2000 " +
			"ETCD_NAME=<specifier %H> TUNING=--snapshot-count 5000",
		"compose.yaml": "--name=north --data-dir=/data --snapshot-count=5000 ETCD_ELECTION_TIMEOUT=2000 ETCD_HEARTBEAT_INTERVAL=200",
		"workflow.yml": "ETCD_DATA_DIR=/data ETCD_ELECTION_TIMEOUT=2000 ETCD_HEARTBEAT_INTERVAL=200 " +
			"ETCD_ROOT_PASSWORD=<a workflow expression> ETCD_SNAPSHOT_COUNT=5000",
	}
	texts := readFixtures(t)
	require.Len(t, texts, len(expected))
	for name, expected := range expected {
		text := texts[name]
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
		// After a backslash or the delimiter of a here-document, a space or a blank line changes the meaning.
		lineEnd := regexp.MustCompile(`(?m)^(.*[^\\\nD])$`)
		for how, saved := range map[string]string{
			"plain": text, "CRLF": strings.ReplaceAll(text, "\n", "\r\n"), "BOM": "\ufeff" + text, "UTF-16": utf16,
			"outer blank lines": "\n\n" + text + "\n\n", "no last newline": strings.TrimSpace(text),
			"code fence":        "```text\n" + text + "```\n",
			"trailing spaces":   lineEnd.ReplaceAllString(text, "$1  "),
			"inner blank lines": strings.Replace(lineEnd.ReplaceAllString(text, "$1\n"), "own disk\n\n", "own disk\n", 1),
		} {
			file, err := Parse([]byte(saved))
			if actual := lineNumber.ReplaceAllString(formatSettings(file), "line N"); err != nil || actual != expected {
				t.Errorf("%s, %s: %v\n  actual %s\nexpected %s", name, how, err, actual, expected)
			}
		}
	}
}

func TestParseFindsSettings(t *testing.T) {
	const sh = "#!/bin/sh\n"
	for _, c := range [][2]string{
		{sh + "A=1; export ETCD_B=$A; ETCD_C=2 env -u ETCD_B ETCD_D=3 gosu etcd /bin/etcd", "ETCD_C=2 ETCD_D=3"},
		{sh + `o="--a=1 --b=2"; x=(--c="3 4"); x+=(--d); etcd $o "${x[@]}" --e=${N:-5}`, "--a=1 --b=2 --c=3 4 --d=true --e=5"},
		{sh + "n=1; if x; then n=2; fi; etcd --max-wals=$n", "--max-wals=<$n (set under a condition)>"},
		{sh + "n=1; if x; then n=2; exit; fi; (n=3); etcd --max-wals=$n", "--max-wals=1"},
		{sh + "if x; then exec etcd --name a; fi; exec etcd --name b", "--name=a"},
		{sh + ". /env; etcd --max-wals=${N:-5} $MORE", "--max-wals=<$N> unseen(whatever the script takes in with `.`) unseen(arguments from $MORE)"},
		{sh + "set -a; ETCD_A=1; set +a; ETCD_B=2; etcd", "ETCD_A=1"},
		{sh + "docker run --rm --name etcd -e ETCD_A=1 quay.io/coreos/etcd:v3 etcd --b=2", "--b=2 ETCD_A=1"},
		{formatPod(`command: [sh, -ec, 'exec etcd "$@"', sh, --a=1]`), "--a=1"},
		{formatPod(`args: [--client-cert-auth, "true", --name x, stray]`), "--client-cert-auth=true! --name=! argument-4=!"},
		{formatPod(`args: [--name=$$(A), --max-wals=$(B)]`), "--name=$(A) --max-wals=<$(B)>"},
		{`{"max-wals": 1, "name": "\ud83d\ude00\/"}`, "max-wals=1 name=😀/"},
		{formatPod(`envFrom: [{secretRef: {name: s}}]`), "unseen(variables from envFrom s)"},
		{formatPod(`command: [/start.sh], env: [{name: ETCD_A, value: "1"}]`), "ETCD_A=1 unseen(the command line that the container's start script builds)"},
		{"metadata: {annotations: {a: '{{ .Secret }}'}}\n" + formatPod("args: [--a=1]"), "--a=1"},
		{"ETCD_A = 1 # one\nETCD_B= # none\nETCD_C=\"x\ny\"\nETCD_D=a#b\nETCD_E=$(date)", "ETCD_A=1 ETCD_B= ETCD_C=x\ny ETCD_D=a#b ETCD_E=<a command's output>"},
		{"ETCD_NAME=a \\\nETCD_DISCOVERY_PASSWORD=x \\\netcd\n", "ETCD_DISCOVERY_PASSWORD=x ETCD_NAME=a"},
		{"ETCD_VER=3\nETCD_NAME=\"a\" \\\n  /bin/etcd\n", "ETCD_NAME=a"},
		{"ETCD_VER=3\nETCD_NAME=a \\\n  /bin/etcd\n", "ETCD_NAME=a"},
		{"ETCD_A=1 ETCD_B=2 etcd", "ETCD_A=1 ETCD_B=2"},
		{"ETCD_VER=3\nGOGC=50 etcd --a=1", "--a=1 GOGC=50"},
		{"ETCD_MAX_WALS=$((2*3))\nDAEMON_ARGS=\"--b=2\"\nexport A=1", "--b=2 A=1 DAEMON_ARGS=--b=2 ETCD_MAX_WALS=6"},
		{sh + `h=a.b; etcd --name=${h%%.*} --data-dir=${U%/} --max-wals=$((U+1)) ${h:+--c=$h} $'--d=\x41'`,
			"--name=a --data-dir=<$U> --max-wals=<a shell expression> --c=a.b --d=A"},
		{sh + `a=--b=1; if x; then a="$a --c"; fi; etcd $a`, "--b=1 unseen(arguments from $a (set under a condition))"},
		{sh + `f() { local n=$1; etcd --max-wals=$n; f; }; n=1; f 2`, "--max-wals=2"},
		{sh + `sh -c "etcd --name $(hostname)"`, "--name=<a command's output>"},
		{sh + `a="--b='1 2'"; eval exec etcd $a`, "--b=1 2"},
		{sh + `shift; if x; then a=(--b); fi; etcd "$@" "${a[@]}"`, "unseen(arguments from shifted arguments) unseen(arguments from $a (set under a condition))"},
		{sh + `f() { if x; then n=1; return; fi; n=2; }; f; etcd --max-wals=$n`, "--max-wals=<$n (set under a condition)>"},
		{sh + "env ETCD_NAME=a\netcd", "unseen(ETCD_NAME on line 2, which is not in the command or the environment of the etcd server)"},
		{sh + `"$ETCD_BIN" --a=1`, "--a=1"},
		{sh + "ETCD_MAX_WALS=1\netcd --a=1", "--a=1 ETCD_MAX_WALS=1?"},
		{sh + "ETCD_MAX_WALS=1\netcd --max-wals=$ETCD_MAX_WALS", "--max-wals=1"},
		{sh + "exec etcd --a=1 \\\n# --b=2 \\\n--c=3 \\\n--d=4\n--e=5 &", "--a=1 --c=3? --d=4? --e=5?"},
		{sh + "etcd --name --max-wals=1", "--name=--max-wals=1 --max-wals=?"},
		{sh + "export ETCD_MAX_WALS=1; exec /start", "ETCD_MAX_WALS=1 unseen(the command line that starts etcd)"},
		{sh + "start-stop-daemon -S -x /bin/etcd -- --a=1", "--a=1"},
		{sh + "docker container run -dp1:1 -eETCD_A=1 $IMAGE --listen-client-urls=x", "--listen-client-urls=x ETCD_A=1"},
		{sh + "cat > c.yml <<E\nname: $N\nmax-wals: 1\nE\netcd --config-file ./c.yml", "--config-file=./c.yml name=<$N> max-wals=1"},
		{"#!/sbin/openrc-run\ncommand=/bin/etcd\ncommand_args='--a=1'", "--a=1 unseen(variables from the service's file in conf.d)"},
		{"$ ps -ef | grep etcd\nroot 7 1 0 Jan01 ? 1-02:03:04 etcd --a=1", "--a=1 unseen(the environment of the process)"},
		{"[Service]\nExecStart=/bin/etcd --a=1\n--b 2\n--c=3 \\\n--d\nETCD_E=4\n[Install]\nEnvironment=ETCD_F=5", "--a=1 --b=2? --c=3? --d=true? ETCD_E=4? ETCD_F=5?"},
		{"[Service]\nExecStart=/bin/etcd\n[Service]\nExecStart=/bin/etcd --a=1", "--a=1 ExecStart=!"},
		{"[Service]\n# a \\\nExecStart=/bin/etcd --a=" + strings.Repeat("x", 5000), "--a=" + strings.Repeat("x", 5000)},
		{"write_files:\n- content: |\n    [Service]\n    ExecStart=/bin/etcd --a=1\n", "--a=1"},
		{"kind: ConfigMap\ndata: {ETCD_MAX_WALS: '1'}", "ETCD_MAX_WALS=1"},
		{"one: bin/etcd --a=1 --name one\ntwo: bin/etcd --a=1 --name two\nweb: web", "--a=1 --name=one"},
		{"- etcd\n- --a=1", "--a=1"},
		{"[ \"$A\" ] || exit\netcd --a=1", "--a=1"},
		{"store:\n  image: etcd\n  command: --a=1", "--a=1"},
		{"max-wals: 1\nsocket-options: {reuse-port: true}\nsocket-options: {}\n---\nmax-txn-ops: 2", "max-wals=1 socket-options.reuse-port=true? max-txn-ops=2?"},
		{"apiVersion: kubeadm.k8s.io/v1beta3\netcd: {local: {extraArgs: {a: '1', b: 2}}}", "--a=1 --b=2! unseen(the flags that kubeadm sets itself)"},
		{"apiVersion: kubeadm.k8s.io/v1beta4\netcd: {local: {extraArgs: {a: '1'}}}", "--a=1! unseen(the flags that kubeadm sets itself)"},
		{"- {op: add, path: /cluster/etcd/extraArgs/a, value: 1}\n- {op: add, path: /cluster/etcd/extraArgs/name, value: b}",
			"--a=1 --name=b! unseen(the flags that Talos sets itself)"},
		{"k3s server --etcd-arg heartbeat-interval=1 --etcd-arg=election-timeout=1m --etcd-arg debug",
			"heartbeat-interval=1 election-timeout=1m0s debug=? unseen(the other keys that k3s or RKE2 sets itself)"},
		{"ETCD_A=a,\\\nb # ETCD_B=2", "ETCD_A=a,b"},
		{"[Service]\nEnvironment=A=1\nEnvironment=\nEnvironmentFile=/e\nExecStart=-/bin/etcd --name=${N}",
			"--name=<$N> unseen(variables from EnvironmentFile=/e, which override those of the unit)"},
	} {
		if file, err := Parse([]byte(c[0])); err != nil || formatSettings(file) != c[1] {
			t.Errorf("%s: %v\n actual %s\nexpected %s", c[0], err, formatSettings(file), c[1])
		}
	}
}

func TestRefusesWithTheCauseAndNoSecret(t *testing.T) {
	aliases := "a0: &a0 [x, x]\n"
	for i := 1; i < 40; i++ {
		aliases += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i, i-1)
	}
	for _, c := range [][2]string{
		{"", "empty"},
		{"\x7fELF\x00\x01", "binary"},
		{"ETCD_NAME={{ name }}\n", "template"},
		{"ETCD_NAME=a\n{% if tls %}\n", "template"},
		{"kind: Pod\nspec:\n  containers:\n  - image: {{ .Values.image }}\n", "template"},
		{"name: web\nlog-level: info\n", "no etcd"},
		{"PASSWORD=hunter2\n", "no etcd"},
		{formatPod("command: [etcd, grpc-proxy, start]"), "no etcd"},
		{formatPod("args: [--max-wals=1]") + "---\n" + formatPod("args: [--max-wals=2]"), "disagree on --max-wals"},
		{"ETCD_A=1\nhunter2\n", "line 2"},
		{"ETCD_A=1 \\\nETCD_PASSWORD=hunter2 \\\n./start", "line 1: the value of ETCD_A contains another assignment"},
		{"ETCD_A=\"hunter2\n", "quotes"},
		{"ETCD_A=\"hunter2\nETCD_B=\"2\"", "line 1: the quotes"},
		{"A=1\ncat <<E\netcd --a=hunter2\nE \n", "line 2: a space follows the delimiter"},
		{"// hunter2\n{}", "not a comment in JSON"},
		{"ETCD_A=1\nTITLE=my etcd", "--format env or --format shell"},
		{"ETCD_A=1\nETCD_OPTS=--name etcd --b=2", "--format env or --format shell"},
		{"[Service]\n\nExecStart=/bin/etcd --a=\"hunter2", "line 3: a quote"},
		{"[Unit]\n[Service] hunter2\nExecStart=/bin/etcd", "line 2: systemd refuses"},
		{"#!/bin/sh\n\nlaunch --max-wals=1", "line 3 has max-wals"},
		{"#!/bin/sh\netcd\u00a0--max-wals=1", "line 2 has a no-break space"},
		{"root 7 1 0 10:00 ? 00:00:01 etcd --max-wa+", "truncated"},
		{"#!/bin/sh\ncat > u <<E\n[Service]\nExecStart=/bin/etcd --max-wals=N\nE\nsed -i s/N/1/ u", "line 4 has max-wals"},
		{"#!/bin/sh\n" + strings.Repeat(": \n", maxScriptBytes), "limit of 128 KiB"},
		{"[Service]\n" + strings.Repeat("A=1\n", maxScriptBytes), "limit of 128 KiB"},
		{"#!/bin/sh\netcd {1..9999}{1..9999}", "limit of"},
		{"#!/bin/sh\n" + strings.Repeat(": {1..9999}\n", 100), "limit of 200000"},
		{"#!/bin/sh\netcd" + strings.Repeat(" --a", maxSettings+1), "limit of 500"},
		{"#!/bin/sh\n" + strings.Repeat("etcd\n", maxServers+1), "limit of 200"},
		{"#!/bin/sh\netcd " + strings.Repeat("${a:-", 200) + strings.Repeat("}", 200), "nested deeper"},
		{"#!/bin/sh\necho 'x' > f\ncat > f <<E\n. f\nE\n. f", "nested deeper"},
		{"password: *hunter2\n", "not valid YAML"},
		{"#!/bin/sh\netcd --a='hunter2\n", "syntax error"},
		{strings.Repeat("#\n", maxFileBytes), "size limit"},
		{aliases, "aliases expanded"},
		{strings.Repeat("[", 200) + strings.Repeat("]", 200), "nested deeper"},
		{"#!/bin/sh\n" + strings.Repeat("{ ", 200) + "etcd" + strings.Repeat("; }", 200), "nested deeper"},
		{"#!/bin/sh\na=x\n" + strings.Repeat("a=$a$a\n", 60) + "etcd", "expand past"},
	} {
		_, err := Parse([]byte(c[0]))
		if err == nil || !strings.Contains(err.Error(), c[1]) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.60q: actual %v, expected an error with %q", c[0], err, c[1])
		}
	}
}

func TestFormatSelectsTheRulesOfAnEnvFile(t *testing.T) {
	const text = "ETCD_NAME=\"a\"\nETCD_MAX_WALS=1 # one\nETCD_DATA_DIR=/$ETCD_NAME\n"
	for format, expected := range map[Format]string{
		Env:        "ETCD_DATA_DIR=/a ETCD_MAX_WALS=1 ETCD_NAME=a",
		SystemdEnv: "ETCD_DATA_DIR=/$ETCD_NAME ETCD_MAX_WALS=1 # one ETCD_NAME=a",
		DockerEnv:  `ETCD_DATA_DIR=/$ETCD_NAME ETCD_MAX_WALS=1 # one ETCD_NAME="a"`,
	} {
		file, err := ParseAs([]byte(text), format)
		require.NoError(t, err)
		require.Equal(t, expected, formatSettings(file), format)
	}
	file, err := Parse([]byte(text))
	require.NoError(t, err)
	require.Contains(t, formatSettings(file), "Line 2 is read as a shell or Compose would")
	_, err = ParseAs([]byte(text), "ini")
	require.ErrorContains(t, err, "must be one of args, config")
}

func TestEachSettingHasTheLineThatNamesIt(t *testing.T) {
	for name, text := range readFixtures(t) {
		file, err := Parse([]byte(text))
		require.NoError(t, err, name)
		for _, s := range file.Settings {
			if s.Line == 0 && file.IsManaged {
				continue
			}
			token := strings.TrimLeft(s.Given[strings.LastIndex(s.Given, ".")+1:], "-")
			require.Contains(t, strings.Split(text, "\n")[s.Line-1], token, name)
		}
	}
}

// TestSplicedFixturesLeaveNoSettingUnaccounted joins random pieces of the fixtures, which gives mostly malformed files.
func TestSplicedFixturesLeaveNoSettingUnaccounted(t *testing.T) {
	texts := slices.Sorted(maps.Values(readFixtures(t)))
	random := rand.New(rand.NewPCG(1, 2))
	mention := regexp.MustCompile(`(?m)^[^#;\n]*[ "]--snapshot-count[ =]`)
	for range 3000 {
		host, donor := texts[random.IntN(len(texts))], texts[random.IntN(len(texts))]
		index, start := random.IntN(len(host)), random.IntN(len(donor))
		text := host[:index] + donor[start:min(len(donor), start+random.IntN(60))] + host[min(len(host), index+random.IntN(20)):]
		file, err := Parse([]byte(text))
		if actual := formatSettings(file); err == nil && mention.MatchString(text) {
			require.Contains(t, actual, "snapshot-count", text)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, text := range readFixtures(f) {
		f.Add(text)
	}
	f.Add("#!/bin/sh\nset -a -- a; x=(1 2); f() { export \"A=${x[@]:-1}\"; }; case $1 in a) env -i etcd \"$@\";; esac")
	f.Fuzz(func(t *testing.T, text string) {
		file, err := Parse([]byte(text))
		if err != nil {
			return
		}
		if again, _ := Parse([]byte(text)); formatSettings(again) != formatSettings(file) {
			t.Errorf("two reads differ:\n%s\n%s", formatSettings(file), formatSettings(again))
		}
		if slices.ContainsFunc(file.Settings, func(s Setting) bool {
			return strings.ContainsAny(s.Value, placeholderStart+placeholderEnd) && s.Form != Key
		}) {
			t.Errorf("a placeholder was left in %q", formatSettings(file))
		}
	})
}
