package configfile

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	etcdyaml "sigs.k8s.io/yaml"

	"github.com/etcdconform/etcdconform/framework/settings/internal/catalog"
)

// sections maps each nested part of etcd's configuration file to the prefix of its flags.
var sections = map[string]string{"client-transport-security": "", "peer-transport-security": "peer-", "socket-options": "socket-"}

// flagByKey lists the keys that are not named like their flags.
var flagByKey = map[string]string{
	"client-transport-security.allowed-hostname": "client-cert-allowed-hostname",
	"peer-transport-security.allowed-cn":         "peer-cert-allowed-cn",
	"peer-transport-security.allowed-hostname":   "peer-cert-allowed-hostname",
	"experimental-snapshot-catch-up-entries":     "experimental-snapshot-catchup-entries",
}

var (
	mayBeTyped = regexp.MustCompile(`^[\w.+-]{1,64}$`)
	keyName    = regexp.MustCompile(`^\pZ*[\w.-]*`)
	// transportKeys are the keys of the two TLS sections that are named like their flags.
	transportKeys = strings.Fields("cert-file key-file client-cert-file client-key-file client-cert-auth trusted-ca-file auto-tls skip-client-san-verification")
)

const configFileKind = "etcd configuration file"

// readEtcdConfig reads the file that --config-file names, of which etcd reads only the first document. Unless isCertain is
// set, the document must have a key that only etcd has.
func (r *fileParser) readEtcdConfig(documents []yamlNode, isCertain bool) {
	if len(documents) == 0 || !r.checkServerLimit() {
		return
	}
	if isCertain && documents[0].isPresent() && !documents[0].hasKind(yaml.MappingNode) {
		r.recordError(fmt.Errorf("line %d: an etcd configuration file must be a mapping of keys to values", documents[0].Line))
	}
	var found []Setting
	for i, document := range documents {
		if !isCertain && document.lookupPath("kind").isPresent() {
			continue
		}
		for _, s := range listKeySettings(document, maxSettings+1-len(found)) {
			if i > 0 {
				s.IgnoreReason = "etcd reads only the first document of the file, which ends at ---"
			}
			found = append(found, s)
		}
	}
	if isCertain || slices.ContainsFunc(found, isDistinctKey) {
		r.servers = append(r.servers, File{Kind: configFileKind, Settings: found, IsComplete: true})
	}
}

// isDistinctKey excludes keys such as "name" and "metrics", which are in every program's configuration.
func isDistinctKey(s Setting) bool {
	return strings.Contains(s.Name, "-") && s.Name != "log-level" && catalog.Lookup(s.Name).Role != catalog.Unlisted
}

// listKeySettings returns up to limit keys of a document.
func listKeySettings(document yamlNode, limit int) (found []Setting) {
	addSetting := func(entry yamlEntry, prefix string, path ...string) {
		if len(found) < limit {
			s := newKeySetting(prefix, path...)
			s.Value, s.JSON = convertKeyValue(entry.value)
			s.Value, s.Unresolved = formatPlaceholders(s.Value)
			s.Line = entry.line
			found = append(found, s)
		}
	}
	for _, top := range document.pairs() {
		prefix, isSection := sections[top.key]
		for i := range found {
			if isSection && found[i].Path[0] == top.key {
				found[i].IgnoreReason = fmt.Sprintf("%s is given again on line %d, which replaces this whole section", top.key, top.line)
			}
		}
		if !isSection || !top.value.hasKind(yaml.MappingNode) {
			addSetting(top, "", top.key)
			continue
		}
		for _, inner := range top.value.pairs() {
			addSetting(inner, prefix, top.key, inner.key)
		}
	}
	return found
}

func newKeySetting(prefix string, path ...string) Setting {
	// "key:value" without a space is parsed as one key, whose end may be a secret.
	last := path[len(path)-1]
	name := keyName.FindString(last)
	s := Setting{Name: strings.ToLower(strings.TrimSpace(name)), Form: Key, Path: path}
	s.Given = strings.TrimSuffix(strings.Join(path, "."), last[len(name):])
	if flag, differs := flagByKey[s.Given]; differs {
		s.Name = flag
	} else if catalog.Lookup(prefix+s.Name).Role != catalog.Unlisted {
		s.Name = prefix + s.Name
	}
	return s
}

// FindKeyPath returns the location of a flag's key in a configuration file. Only a binary can say whether it reads that key.
func FindKeyPath(flag string) []string {
	for key, name := range flagByKey {
		if name == flag {
			return strings.Split(key, ".")
		}
	}
	if key, isNested := strings.CutPrefix(flag, "socket-"); isNested {
		return []string{"socket-options", key}
	}
	switch key, isPeer := strings.CutPrefix(catalog.TrimExperimentalPrefix(flag), "peer-"); {
	case !slices.Contains(transportKeys, key):
		return []string{flag}
	case isPeer:
		return []string{"peer-transport-security", key}
	default:
		return []string{"client-transport-security", key}
	}
}

// convertKeyValue returns a value in the form of a flag, and as JSON. etcd's only lists are of strings.
func convertKeyValue(n yamlNode) (text, literal string) {
	if !n.hasKind(yaml.SequenceNode) {
		return convertScalar(n)
	}
	texts := listTexts(n.items())
	list, _ := json.Marshal(texts) // Strings always encode.
	return strings.Join(texts, ","), string(list)
}

// convertScalar converts a value with etcd's own YAML library, for which "yes" is true and 1e3 is an integer.
func convertScalar(n yamlNode) (text, literal string) {
	switch {
	case !n.isPresent():
		return "", "null"
	case n.Kind != yaml.ScalarNode:
		return "{…}", "{}"
	case n.Style == 0 && mayBeTyped.MatchString(n.Value):
		if typed, err := etcdyaml.YAMLToJSON([]byte(n.Value)); err == nil && !strings.ContainsAny(string(typed), `"[{`) {
			return string(typed), string(typed)
		}
	}
	quoted, _ := json.Marshal(n.Value) // A string always encodes.
	return n.Value, string(quoted)
}
