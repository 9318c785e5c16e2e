package inspect

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
	"github.com/etcdconform/etcdconform/framework/settings/internal/catalog"
)

// enablingSettings maps a setting to the one without which it does nothing.
var enablingSettings = map[string]string{
	"auto-compaction-mode":              "auto-compaction-retention",
	"log-rotation-config-json":          "enable-log-rotation",
	"distributed-tracing-address":       "enable-distributed-tracing",
	"distributed-tracing-service-name":  "enable-distributed-tracing",
	"distributed-tracing-instance-id":   "enable-distributed-tracing",
	"distributed-tracing-sampling-rate": "enable-distributed-tracing",
}

// checkInteractions marks the valid settings that another setting cancels, or that etcd replaces with its default.
func (in *inspector) checkInteractions() {
	in.checkHTTP2CipherSuites()
	in.checkTLSSettings("", "listen-client-urls", "listen-client-http-urls", "listen-metrics-urls")
	in.checkTLSSettings("peer-", "listen-peer-urls")
	in.checkCompaction()
	for _, it := range in.items {
		if cause := in.describeCancellation(it); cause != "" {
			it.markIneffective(cause)
		}
	}
}

// markIneffective changes the status of a setting that is given and has no problem so far.
func (it *inspectedSetting) markIneffective(cause string) {
	if it.effective && it.Value != "" && !it.status.isProblem() {
		it.setStatus(Ineffective, "%s", cause)
		it.replacement = nil
	}
}

func (in *inspector) describeCancellation(it *inspectedSetting) string {
	name := catalog.TrimExperimentalPrefix(it.Name)
	number, notNumber := strconv.Atoi(it.Value)
	switch enabling := enablingSettings[name]; {
	case it.Unresolved != "":
	case enabling != "" && in.isAbsent(enabling) && in.isAbsent("experimental-"+enabling):
		return "it has no effect without " + enabling
	case name == "compact-hash-check-time" && in.isAbsent("experimental-compact-hash-check-enabled") &&
		!strings.Contains(in.findEffective("feature-gates").Value, "CompactHashCheck") && in.findEffective("feature-gates").Unresolved == "":
		return "it has no effect while the compact hash check is off, which is the default"
	case name == "auth-token-ttl" && strings.HasPrefix(in.findEffective("auth-token").Value, "jwt"):
		return "it applies only to simple tokens; JWT takes the option ttl in auth-token"
	case name == "bcrypt-cost" && notNumber == nil && (number < 4 || number > 31):
		return "etcd uses its default instead of a cost outside 4 to 31"
	case name == "backend-bbolt-freelist-type" && it.Value != "map" && it.Value != "array":
		return "etcd takes any value but array as map"
	case name == "metrics" && it.Value != "basic" && it.Value != "extensive":
		return "etcd takes any value but extensive as basic"
	}
	return ""
}

func (in *inspector) checkCompaction() {
	mode, retention := in.findEffective("auto-compaction-mode"), in.findEffective("auto-compaction-retention")
	if retention.status != Kept {
		return
	}
	count, notNumber := strconv.Atoi(retention.Value)
	duration, _ := time.ParseDuration(retention.Value) // A number that is not 0 is no duration.
	lacksMode := mode.isGiven() && mode.Value == "" || !mode.isGiven() && retention.Form == configfile.Key
	switch {
	case notNumber == nil && count > 0 && lacksMode && !in.version.Has(fixtures.DefaultCompactionModeInFile):
		retention.markIneffective("etcd " + in.version.String() + " has no default auto-compaction-mode in a file, so nothing is compacted; set the mode to periodic or revision")
	case mode.Value == "revision" && duration > 0:
		retention.markIneffective("in revision mode etcd takes this duration as " + strconv.FormatInt(int64(duration), 10) +
			" revisions, so nothing is compacted; give a number of revisions, or use periodic mode")
	}
}

// checkTLSSettings checks the TLS settings with this prefix against their listeners, of which the first has a default URL.
func (in *inspector) checkTLSSettings(prefix string, listeners ...string) {
	markAll := func(cause string, names ...string) {
		for _, name := range names {
			if it := in.findEffective(name); it.Kind != catalog.Boolean || it.IsTrue() {
				it.markIneffective(cause)
			}
		}
	}
	verification := []string{prefix + "client-cert-auth", "client-cert-allowed-hostname", "client-crl-file"}
	if prefix != "" {
		verification = []string{prefix + "client-cert-auth", "peer-cert-allowed-cn", "peer-cert-allowed-hostname", "peer-crl-file"}
	}
	auth, listener := in.findEffective(prefix+"client-cert-auth"), in.findEffective(listeners[0])
	hasTLSListener := slices.ContainsFunc(listeners, in.mayUseTLS)
	switch {
	case !hasTLSListener && in.isAbsent(listeners[0]):
		markAll(listeners[0]+" is http by default, so nobody's certificate is checked", prefix+"client-cert-auth")
	case !hasTLSListener && in.isSet(listeners[0]) && listener.status != Fatal:
		cause := "every URL in " + listener.Given + " is without TLS, so no certificate is presented or checked"
		// A member also uses its peer certificates to dial others.
		if markAll(cause, verification...); prefix == "" || !strings.Contains(in.findEffective("initial-cluster").Value, "https:") {
			markAll(cause, prefix+"cert-file", prefix+"key-file", prefix+"trusted-ca-file", prefix+"auto-tls")
		}
	case in.isSet(prefix+"cert-file") && in.findEffective(prefix+"auto-tls").IsTrue():
		markAll("etcd generates no certificate when "+prefix+"cert-file is set", prefix+"auto-tls")
	case in.usesAutoTLS(prefix) && in.file.IsComplete:
		markAll(prefix+"auto-tls replaces all other TLS settings of this port, so nobody's certificate is checked", append(verification, prefix+"trusted-ca-file")...)
	case in.isAbsent(prefix+"trusted-ca-file") && !auth.IsTrue() && auth.Unresolved == "" && auth.status != Fatal:
		markAll("etcd asks for no certificate without "+prefix+"client-cert-auth or "+prefix+"trusted-ca-file", verification[1:len(verification)-1]...)
	}
	if in.isSet(prefix+"trusted-ca-file") && in.isSet(prefix+"cert-file") && secureScheme.MatchString(listener.Value) && auth.Unresolved == "" && !auth.IsTrue() {
		auth.markIneffective("etcd requires a certificate from every caller all the same, because " + prefix + "trusted-ca-file is set")
	}
}

// mayUseTLS reports whether a listener has a URL with TLS, or one whose scheme the file does not determine.
func (in *inspector) mayUseTLS(name string) bool {
	urls := in.findEffective(name).Value
	return urls != "" && slices.ContainsFunc(strings.Split(urls, ","), func(u string) bool {
		u = strings.ToLower(strings.TrimSpace(u))
		return !strings.HasPrefix(u, "http:") && !strings.HasPrefix(u, "unix:")
	})
}

// checkHTTP2CipherSuites applies a rule of Go's HTTP server. etcd meets it only once it has a leader, which no probe waits for.
func (in *inspector) checkHTTP2CipherSuites() {
	ciphers, httpListener := in.findEffective("cipher-suites"), "listen-client-urls"
	if in.isSet("listen-client-http-urls") {
		httpListener = "listen-client-http-urls"
	}
	servesHTTPS := secureScheme.MatchString(in.findEffective(httpListener).Value) || in.file.IsManaged && !in.isSet(httpListener)
	if ciphers.status == Kept && ciphers.Value != "" && servesHTTPS && !slices.ContainsFunc(strings.Split(ciphers.Value, ","), func(suite string) bool {
		return suite == "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256" || suite == "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"
	}) {
		ciphers.setStatus(Fatal, "etcd would exit when it starts to serve clients: HTTP/2 needs TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256 or "+
			"TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256 among the suites")
	}
}
