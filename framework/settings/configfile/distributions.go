package configfile

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
	etcdyaml "sigs.k8s.io/yaml"
)

const (
	mapNotation  = `%s: %q`
	listNotation = `{name: %s, value: %q}`
	k3sNotation  = `%s=%s`
)

var (
	etcdArgFlag = regexp.MustCompile(`^--?etcd-arg(?:=|$)`)
	// k3sDurationKey matches the keys whose values k3s parses as durations.
	k3sDurationKey = regexp.MustCompile(`time|duration|interval|retention`)
	// k3sDefaults are the settings of k3s and RKE2 that differ from etcd's defaults in all of their releases.
	k3sDefaults        = []string{"heartbeat-interval=500", "election-timeout=5000"}
	talosReservedFlags = strings.Fields(`name data-dir listen-peer-urls listen-client-urls auto-tls peer-auto-tls client-cert-auth cert-file
		key-file trusted-ca-file peer-client-cert-auth peer-cert-file peer-key-file peer-trusted-ca-file`)
)

// readDistributions looks at any depth for the sections in which kubeadm, Talos, k3s and RKE2 take etcd's settings, since
// Cluster API and Rancher embed them in objects of their own.
func (r *fileParser) readDistributions(node yamlNode) {
	if path := node.lookupPath("path").text(); node.lookupPath("op").isPresent() && strings.HasPrefix(path, "/cluster/etcd") {
		r.readTalosPatch(path, node.lookupPath("value"))
	}
	var k3sArgs []yamlNode
	for _, entry := range node.pairs() {
		switch value := entry.value; {
		case entry.key == "etcd-arg" || entry.key == "etcd-arg+":
			if k3sArgs = append(k3sArgs, value.items()...); value.hasKind(yaml.ScalarNode) {
				k3sArgs = append(k3sArgs, value)
			}
		case entry.key == "etcd" && value.lookupPath("local").isPresent():
			r.readKubeadmEtcd(value.lookupPath("local"), node.lookupPath("apiVersion").text())
		case entry.key == "cluster" && value.lookupPath("etcd").hasKind(yaml.MappingNode):
			r.readTalosArguments(value.lookupPath("etcd", "extraArgs").pairs(), value.Line)
		default:
			r.readDistributions(value)
		}
	}
	if len(k3sArgs) > 0 {
		r.addK3sServer(listTexts(k3sArgs), k3sArgs[0].Line)
	}
	for _, item := range node.items() {
		r.readDistributions(item)
	}
}

// addManagedServer records a server to whose command line a distribution adds the arguments, each as --name=value.
func (r *fileParser) addManagedServer(distribution, notation string, p processContext, arguments []yamlEntry, findError func(yamlEntry) string) {
	p.kind = distribution + " configuration"
	p.addUnseenSource("the flags that " + distribution + " sets itself")
	var flags []Setting
	for _, argument := range arguments {
		values := []yamlNode{argument.value}
		if argument.value.hasKind(yaml.SequenceNode) {
			values = argument.value.items()
		}
		for _, value := range values {
			p.line = argument.line
			for _, s := range r.parseFlags([]string{"--" + argument.key + "=" + value.text()}, &p) {
				if s.Line, s.LaunchError = argument.line, findError(argument); strings.HasPrefix(argument.key, "-") {
					s.SyntaxError = distribution + " puts dashes before the name, so it must have none of its own"
				}
				flags = append(flags, s)
			}
		}
	}
	server := r.buildServer(p, nil)
	server.Settings, server.IsManaged, server.Notation = append(flags, server.Settings...), true, notation
	r.servers = append(r.servers, server)
}

// readKubeadmEtcd reads etcd.local of a ClusterConfiguration. Its extraArgs are a mapping up to v1beta3, and then a list.
func (r *fileParser) readKubeadmEtcd(local yamlNode, apiVersion string) {
	extraArgs := local.lookupPath("extraArgs")
	arguments, notation := extraArgs.pairs(), mapNotation
	for _, item := range extraArgs.items() {
		arguments, notation = append(arguments, yamlEntry{item.lookupPath("name").text(), item.lookupPath("value"), item.Line}), listNotation
		if item.lookupPath("name").text() == "" {
			r.recordError(fmt.Errorf("line %d: each item of kubeadm's extraArgs needs a name and a value", item.Line))
		}
	}
	p := processContext{line: local.Line}
	r.applyContainerEnv(local.lookupPath("extraEnvs"), nil, &p)
	r.addManagedServer("kubeadm", notation, p, arguments, func(argument yamlEntry) string {
		switch version := strings.TrimPrefix(apiVersion, "kubeadm.k8s.io/"); {
		case version == "v1beta4" && notation == mapNotation:
			return "kubeadm's v1beta4 takes extraArgs as a list of names and values, not as a mapping"
		case version >= "v1beta1" && version <= "v1beta3" && notation == listNotation:
			return "before v1beta4, kubeadm takes extraArgs as a mapping, not as a list"
		case argument.value.isPresent() && argument.value.ShortTag() != "!!str":
			return "kubeadm takes only strings as values, so a number or a Boolean needs quotes"
		}
		return ""
	})
}

func (r *fileParser) readTalosArguments(arguments []yamlEntry, line int) {
	r.addManagedServer("Talos", mapNotation, processContext{line: line}, arguments, func(argument yamlEntry) string {
		if slices.Contains(talosReservedFlags, argument.key) {
			return "Talos sets this flag itself, and refuses it in extraArgs"
		}
		return ""
	})
}

// readTalosPatch reads one operation of a JSON patch for cluster.etcd.
func (r *fileParser) readTalosPatch(path string, value yamlNode) {
	switch name, isOneFlag := strings.CutPrefix(path, "/cluster/etcd/extraArgs/"); {
	case !value.isPresent():
	case isOneFlag:
		r.readTalosArguments([]yamlEntry{{name, value, value.Line}}, value.Line)
	case path == "/cluster/etcd/extraArgs":
		r.readTalosArguments(value.pairs(), value.Line)
	case path == "/cluster/etcd":
		r.readTalosArguments(value.lookupPath("extraArgs").pairs(), value.Line)
	default:
		return
	}
	// All operations of a patch configure the same server.
	if last := len(r.servers) - 1; last > 0 && r.servers[last-1].Kind == r.servers[last].Kind {
		r.servers[last-1].Settings = append(r.servers[last-1].Settings, r.servers[last].Settings...)
		r.servers = r.servers[:last]
	}
}

// readK3sCommand reads the --etcd-arg flags of k3s, RKE2 or their installers.
func (r *fileParser) readK3sCommand(args []string, line int) {
	var entries []string
	for i, arg := range args {
		switch flag := etcdArgFlag.FindString(arg); {
		case strings.HasSuffix(flag, "="):
			entries = append(entries, arg[len(flag):])
		case flag != "" && i+1 < len(args):
			entries = append(entries, args[i+1])
		}
	}
	r.addK3sServer(entries, line)
}

// addK3sServer records the configuration file that k3s and RKE2 generate: each entry NAME=VALUE becomes a top-level key.
func (r *fileParser) addK3sServer(entries []string, line int) {
	if !r.checkServerLimit() || !r.checkSettingCount(len(entries)) {
		return
	}
	server := File{Kind: "k3s or RKE2 configuration", IsManaged: true, Notation: k3sNotation, Unseen: []string{"the other keys that k3s or RKE2 sets itself"}}
	for i, entry := range slices.Concat(entries, k3sDefaults) {
		key, value, hasValue := strings.Cut(strings.TrimLeft(entry, "-"), "=")
		s := newKeySetting("", key)
		s.Value, s.JSON = convertK3sValue(key, value)
		s.Value, s.Unresolved = formatPlaceholders(s.Value)
		switch {
		case i < len(entries):
			line = r.lines.locateText(entry, line)
			s.Line = line
		case slices.ContainsFunc(server.Settings, func(have Setting) bool { return have.Name == key && have.IgnoreReason == "" }):
			continue
		}
		if !hasValue {
			s.IgnoreReason = "k3s and RKE2 skip an entry of etcd-arg that is not NAME=VALUE"
		}
		server.Settings = append(server.Settings, s)
	}
	r.servers = append(r.servers, server)
}

// convertK3sValue returns a value in the form of a flag, and as JSON of the type that k3s infers from it.
func convertK3sValue(key, value string) (text, literal string) {
	var list []string
	number, notNumber := strconv.Atoi(value)
	duration, notDuration := time.ParseDuration(value)
	switch {
	case notNumber == nil:
		return strconv.Itoa(number), strconv.Itoa(number)
	case notDuration == nil && k3sDurationKey.MatchString(key):
		value = duration.String()
	case strings.HasPrefix(value, "[") && len(value) <= maxSecretBytes && etcdyaml.Unmarshal([]byte(value), &list) == nil:
		encoded, _ := json.Marshal(list) // Strings always encode.
		return strings.Join(list, ","), string(encoded)
	case strings.EqualFold(value, "true") || strings.EqualFold(value, "false"):
		return strings.ToLower(value), strings.ToLower(value)
	}
	encoded, _ := json.Marshal(value) // A string always encodes.
	return value, string(encoded)
}
