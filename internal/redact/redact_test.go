package redact

import (
	"encoding/json"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"al.essio.dev/pkg/shellescape"
	"pgregory.net/rapid"
)

func TestRedactRecognizesSecretsByForm(t *testing.T) {
	const begin, end = "-----BEGIN EC PRIVATE" + " KEY-----", "-----END EC PRIVATE" + " KEY-----"
	for input, expected := range map[string]string{
		"get https://u:x@host/a: refused":                                            "get https://(hidden)@host/a: refused",
		"https://x@y@host,https://z@other":                                           "https://(hidden)@host,https://(hidden)@other",
		`Get "https://host/a?sig=x&b=y": EOF`:                                        `Get "https://host/a?(hidden)": EOF`,
		"--mirror 'http://host?sig=x' --seed 1":                                      "--mirror 'http://host?(hidden)' --seed 1",
		"http://host/health?sig=x":                                                   "http://host/health?(hidden)",
		"a ETCD_DISCOVERY_PASSWORD=x etcd":                                           "a ETCD_DISCOVERY_PASSWORD=(hidden) etcd",
		`A_TOKEN="x y" B_SECRET='x y' C=1`:                                           "A_TOKEN=(hidden) B_SECRET=(hidden) C=1",
		`["--discovery-token=x","--name=a"]`:                                         `["--discovery-token=(hidden)","--name=a"]`,
		`{"m":"ETCDCTL_USER=\"r:x\"","n":1}`:                                         `{"m":"ETCDCTL_USER=(hidden)","n":1}`,
		`{"discovery-password": "x\"y","name":""}`:                                   `{"discovery-password": "(hidden)","name":""}`,
		"a " + begin + "\nTUlJ+/=\n" + end + " b":                                    "a [private key removed] b",
		`{"k":"` + begin + `\nTUlJ\n` + end + `"}`:                                   `{"k":"[private key removed]"}`,
		"cut " + begin + "\nTUlJ":                                                    "cut [private key removed]",
		begin + "\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,0A\n\nTUlJ\n" + end: "[private key removed]",
	} {
		actual := Redactor{}.Redact(input)
		if again := (Redactor{}).Redact(actual); actual != expected || again != expected {
			t.Errorf("Redact(%q) = %q, and then %q; expected %q", input, actual, again, expected)
		}
	}
}

func TestRedactKeepsOrdinaryText(t *testing.T) {
	redactor := New("", "x", "1", "etcd", "passed", "password", "10000", "3.6.18", "hidden)")
	for _, text := range []string{
		"data.txn.max-ops passed on etcd 3.6.18 with the wrong password, and expected 10000 (hidden)",
		`--auth-token-ttl=5 --key-file=/a key=value ["--token=","--name=a"] --auth-token is fatal`,
		"https://127.0.0.1:1/health?serializable=true&exclude=NOSPACE https://proxy/go.etcd.io/etcd/@v/list",
	} {
		if actual := redactor.Redact(text); actual != text {
			t.Errorf("Redact(%q) = %q", text, actual)
		}
	}
}

func TestRedactRemovesALiteralInEveryEncoding(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		secret := "Q7" + rapid.StringMatching(`[ -~é\n]{2,12}`).Draw(t, "middle") + "Z9"
		asJSON, _ := json.Marshal(secret)
		for _, encoded := range []string{
			secret, url.QueryEscape(secret), url.PathEscape(secret), string(asJSON), strconv.Quote(secret), shellescape.Quote(secret),
		} {
			if actual := New(secret, secret[:len(secret)-1]).Redact("a" + encoded + "b"); strings.ContainsAny(actual, "Q7Z9") {
				t.Fatalf("%q became %q", encoded, actual)
			}
		}
	})
}

func TestListURLSecrets(t *testing.T) {
	for address, secret := range map[string]string{
		"https://user:hunter2@host/":            "hunter2",
		"https://ghp_abcdef@host":               "ghp_abcdef",
		"user:hun/ter?2@host:3128":              "hun/ter?2",
		"https://user:hun%2Fter2@host":          "hun/ter2",
		"https://user:pw@host":                  "dXNlcjpwdw==",
		"https://host/etcd?a=1&sig=hunter2":     "hunter2",
		"https://host/etcd?by=a@b&sig=hunter2":  "hunter2",
		"https://host/k3Jd9sQ1/etcd-releases/v": "k3Jd9sQ1",
	} {
		const ordinary = " host etcd-releases"
		if actual := New(ListURLSecrets(address)...).Redact(secret + ordinary); actual != Placeholder+ordinary {
			t.Errorf("with the secrets of %s: %q", address, actual)
		}
	}
}
