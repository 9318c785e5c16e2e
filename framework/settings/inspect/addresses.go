package inspect

import (
	"cmp"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/types"

	"github.com/etcdconform/etcdconform/framework/settings/configfile"
	"github.com/etcdconform/etcdconform/framework/settings/internal/catalog"
)

// The rules in this file depend on which addresses are equal or overlap. A substitute cannot preserve that, and etcd would bind
// and resolve the real ones.

const (
	defaultName           = "default"
	defaultPeerURL        = "http://localhost:2380"
	defaultInitialCluster = defaultName + "=" + defaultPeerURL
)

var (
	secureScheme = regexp.MustCompile(`(^|,)\s*(https|unixs):`)
	// listenerDefaults has each listener with its default URL, in the order in which etcd opens them.
	listenerDefaults = [][2]string{
		{"listen-peer-urls", defaultPeerURL}, {"listen-client-urls", "http://localhost:2379"}, {"listen-client-http-urls", ""}, {"listen-metrics-urls", ""},
	}
)

// checkAddresses applies etcd's rules for the addresses of one member.
func (in *inspector) checkAddresses() {
	for _, it := range in.items {
		if it.Kind == catalog.URLs && it.effective && it.status == Replaced && it.Value != "" && !strings.HasPrefix(it.JSON, "[") {
			if cause := in.describeURLError(it); cause != "" {
				it.setStatus(Fatal, "etcd would not start: %s", cause)
			}
		}
	}
	in.checkPortConflicts()
	in.checkMembership()
}

func (in *inspector) describeURLError(it *inspectedSetting) string {
	listens := strings.HasPrefix(it.Name, "listen-")
	if it.Unresolved == "" {
		urls, err := types.NewURLs(strings.Split(it.Value, ","))
		if err != nil {
			return "each URL must be scheme://host:port, with no path"
		}
		for _, u := range urls {
			host := u.Hostname()
			switch _, err := strconv.ParseUint(cmp.Or(u.Port(), "0"), 10, 16); {
			case !listens || !strings.HasPrefix(u.Scheme, "http"):
			case host != "localhost" && net.ParseIP(host) == nil:
				return "it listens only on an IP address or localhost, not on a host name"
			case err != nil:
				return "a port must not be above 65535"
			}
		}
	}
	prefix := ""
	if it.Name == "listen-peer-urls" {
		prefix = "peer-"
	}
	isSecure := secureScheme.MatchString(it.Value)
	switch {
	case !in.file.IsComplete || !listens:
	case isSecure && !in.hasCertificate(prefix):
		return "a TLS listener needs " + prefix + "cert-file and " + prefix + "key-file, or else only " + prefix + "auto-tls"
	case isSecure && !in.usesAutoTLS(prefix) && in.isSet(prefix+"client-cert-file") != in.isSet(prefix+"client-key-file"):
		return "a TLS listener needs both or neither of " + prefix + "client-cert-file and " + prefix + "client-key-file"
	case it.Name == "listen-client-urls" && it.Form != configfile.Key && !in.findEffective("advertise-client-urls").isGiven():
		return "advertise-client-urls must be set with it"
	}
	return ""
}

// parseURLs returns the URLs of a setting, or its default if the file shows that it is not set. It returns nil if they are
// unknown or invalid.
func (in *inspector) parseURLs(name, defaultURL string) []url.URL {
	it := in.findEffective(name)
	text := it.Value
	if in.isAbsent(name) && (it.Form != configfile.Flag || it.Given == "") {
		text = defaultURL
	}
	items := strings.Split(text, ",")
	if it.Form != configfile.Key {
		items = slices.Compact(slices.Sorted(slices.Values(items))) // A flag ignores duplicates.
	}
	urls, err := types.NewURLs(items)
	if err != nil || it.Unresolved != "" || it.status == Fatal {
		return nil
	}
	return urls
}

// checkPortConflicts finds two listeners that cannot both bind.
func (in *inspector) checkPortConflicts() {
	type listener struct {
		name string
		url.URL
	}
	reuse := in.findEffective("socket-reuse-port")
	var opened []listener
	for _, entry := range listenerDefaults {
		for _, u := range in.parseURLs(entry[0], entry[1]) {
			next := listener{entry[0], u}
			i := slices.IndexFunc(opened, func(earlier listener) bool {
				if earlier.Host == next.Host && strings.HasPrefix(earlier.name, "listen-client") && strings.HasPrefix(next.name, "listen-client") {
					return earlier.name != next.name && earlier.Path == next.Path // The URLs of one client setting share a listener.
				}
				return !reuse.IsTrue() && reuse.Unresolved == "" && isSameSocket(earlier.URL, next.URL)
			})
			if i >= 0 {
				for _, name := range []string{opened[i].name, next.name} {
					in.findEffective(name).setStatus(Fatal, "etcd would not start: %s of %s and %s of %s are the same port, so the second cannot bind",
						opened[i].Host, opened[i].name, next.Host, next.name)
				}
			}
			if opened = append(opened, next); len(opened) > maxListeners {
				return
			}
		}
	}
}

// maxListeners bounds the cost of comparing each listener with every other.
const maxListeners = 1000

func isSameSocket(a, b url.URL) bool {
	port, _ := strconv.Atoi(a.Port()) // No port means 0, for which the system picks one.
	if !strings.HasPrefix(a.Scheme, "http") || !strings.HasPrefix(b.Scheme, "http") || port == 0 || a.Port() != b.Port() {
		return false
	}
	resolveHost := func(u url.URL) net.IP { return net.ParseIP(strings.Replace(u.Hostname(), "localhost", "127.0.0.1", 1)) }
	first, second := resolveHost(a), resolveHost(b)
	return first.IsUnspecified() || second.IsUnspecified() || first.Equal(second)
}

// checkMembership checks what etcd checks when it starts with an empty data directory: that initial-cluster is valid, and
// has this member with its advertised URLs.
func (in *inspector) checkMembership() {
	name, cluster := in.findEffective("name"), in.findEffective("initial-cluster")
	usesDiscovery := slices.ContainsFunc([]string{"discovery", "discovery-srv", "discovery-endpoints", "discovery-config", "proxy"}, func(name string) bool {
		return in.isSet(name) && in.findEffective(name).Value != "off"
	})
	if usesDiscovery || cluster.Unresolved != "" || strings.HasPrefix(cluster.JSON, "[") || !cluster.isGiven() && !in.file.IsComplete {
		return
	}
	clusterText, memberName := defaultInitialCluster, defaultName
	if cluster.isGiven() {
		clusterText = cluster.Value
	}
	if name.isGiven() {
		memberName = name.Value
	}
	members, err := types.NewURLsMap(clusterText)
	allURLs := members.URLs()
	const prefix = "at its first start, etcd would exit: "
	switch {
	case err != nil:
		cluster.setStatus(Fatal, prefix+"each entry must be name=scheme://host:port, with no path")
	case len(slices.Compact(allURLs)) != len(allURLs):
		cluster.setStatus(Fatal, prefix+"two entries have the same URL")
	case name.Unresolved != "" || !name.isGiven() && !in.file.IsComplete:
	case memberName == "":
		name.setStatus(Fatal, prefix+"no entry of initial-cluster can match an empty name")
	case clusterText == defaultInitialCluster && memberName != defaultName:
		// etcd derives the cluster from the name and the advertised URLs.
	case members[memberName] == nil:
		cluster.setStatus(Fatal, prefix+"no entry has the member's name, %q", cmp.Or(name.formatRedactedValue(), defaultName))
	default:
		if cause := in.describeAdvertiseMismatch(members[memberName]); cause != "" {
			blamed := cluster
			for _, fallback := range []string{"initial-advertise-peer-urls", "listen-peer-urls"} {
				if !blamed.isGiven() {
					blamed = in.findEffective(fallback)
				}
			}
			blamed.setStatus(Fatal, prefix+"%s", cause)
		}
	}
}

// describeAdvertiseMismatch compares the member's URLs in initial-cluster with those that it advertises.
func (in *inspector) describeAdvertiseMismatch(listed types.URLs) string {
	advertised := types.URLs(in.parseURLs("initial-advertise-peer-urls", defaultPeerURL))
	if state := in.findEffective("initial-cluster-state"); advertised == nil || state.isGiven() && state.Value != "new" && state.Value != "" {
		return ""
	}
	description := advertised.String()
	if listeners := in.parseURLs("listen-peer-urls", defaultPeerURL); description == defaultPeerURL && listeners == nil {
		return ""
	} else if description == defaultPeerURL && listeners[0].Hostname() == "0.0.0.0" {
		advertised[0].Host = "default-route.invalid:" + listeners[0].Port()
		description = "the address of the machine's default route, because listen-peer-urls has 0.0.0.0"
	}
	lacksMatchIn := func(candidates types.URLs) func(url.URL) bool {
		return func(u url.URL) bool {
			return !slices.ContainsFunc(candidates, func(candidate url.URL) bool { return mayBeSameURL(u, candidate) })
		}
	}
	if len(listed) == len(advertised) && (len(listed) > maxListeners ||
		!slices.ContainsFunc(listed, lacksMatchIn(advertised)) && !slices.ContainsFunc(advertised, lacksMatchIn(listed))) {
		return ""
	}
	return "initial-cluster has " + listed.String() + " for this member, but initial-advertise-peer-urls is " + description
}

// mayBeSameURL reports whether two URLs may be equal once their host names are resolved. etcd does not resolve localhost.
func mayBeSameURL(a, b url.URL) bool {
	first, second := net.ParseIP(a.Hostname()), net.ParseIP(b.Hostname())
	switch {
	case a.Scheme != b.Scheme || a.Port() != b.Port():
		return false
	case a.Hostname() == "localhost" || b.Hostname() == "localhost":
		return a.Host == b.Host
	}
	return first == nil || second == nil || first.Equal(second)
}
