package settings

import (
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/etcdconform/etcdconform/framework/settings/internal/catalog"
)

// transportKeys maps the flags that a configuration file nests under a transport section to their keys there.
var transportKeys = map[string]string{
	"cert-file": "cert-file", "key-file": "key-file", "trusted-ca-file": "trusted-ca-file",
	"client-cert-file": "client-cert-file", "client-key-file": "client-key-file",
	"client-cert-auth": "client-cert-auth", "auto-tls": "auto-tls",
	"cert-allowed-cn": "allowed-cn", "cert-allowed-hostname": "allowed-hostname",
	"client-cert-allowed-hostname": "allowed-hostname", "skip-client-san-verification": "skip-client-san-verification",
}

// discoveryKeys maps the flags of v3 discovery to their paths under discovery-config.
var discoveryKeys = map[string]string{
	"discovery-token":                    "token",
	"discovery-endpoints":                "client.endpoints",
	"discovery-dial-timeout":             "client.dial-timeout",
	"discovery-request-timeout":          "client.request-timeout",
	"discovery-keepalive-time":           "client.keepalive-time",
	"discovery-keepalive-timeout":        "client.keepalive-timeout",
	"discovery-cacert":                   "client.secure.cacert",
	"discovery-cert":                     "client.secure.cert",
	"discovery-key":                      "client.secure.key",
	"discovery-insecure-transport":       "client.secure.insecure-transport",
	"discovery-insecure-skip-tls-verify": "client.secure.insecure-skip-tls-verify",
	"discovery-user":                     "client.auth.username",
	"discovery-password":                 "client.auth.password",
}

var (
	listFlags = []string{"cipher-suites", "log-outputs", "peer-cert-allowed-cn", "peer-cert-allowed-hostname", "client-cert-allowed-hostname"}
	// textFlags take text even when it looks like a number or a duration.
	textFlags = []string{"name", "initial-cluster-token", "auto-compaction-retention"}
)

// FormatConfigFile renders v as a file for --config-file. It is JSON, which etcd's YAML reader accepts.
func (v Values) FormatConfigFile() ([]byte, error) {
	valuesByPath := map[string]json.RawMessage{}
	for name, value := range v {
		encoded := EncodeFileValue(name, value)
		if name == "discovery-endpoints" {
			encoded = marshalJSON(strings.Split(value, ","))
		}
		valuesByPath[getKeyPath(name)] = encoded
	}
	return json.MarshalIndent(nestSections(valuesByPath), "", "  ")
}

// getKeyPath returns the keys under which a configuration file holds a flag, joined by dots.
func getKeyPath(flag string) string {
	bare, isPeer := strings.CutPrefix(flag, "peer-")
	socketKey, isSocketOption := strings.CutPrefix(flag, "socket-")
	switch {
	case transportKeys[bare] != "" && isPeer:
		return "peer-transport-security." + transportKeys[bare]
	case transportKeys[bare] != "":
		return "client-transport-security." + transportKeys[bare]
	case discoveryKeys[flag] != "":
		return "discovery-config." + discoveryKeys[flag]
	case isSocketOption:
		return "socket-options." + socketKey
	}
	return strings.Replace(flag, "experimental-snapshot-catchup", "experimental-snapshot-catch-up", 1)
}

// nestSections converts the dotted paths in valuesByPath to nested objects.
func nestSections(valuesByPath map[string]json.RawMessage) map[string]json.RawMessage {
	object, sections := map[string]json.RawMessage{}, map[string]map[string]json.RawMessage{}
	for path, value := range valuesByPath {
		key, innerPath, isNested := strings.Cut(path, ".")
		switch {
		case !isNested:
			object[key] = value
		case sections[key] == nil:
			sections[key] = map[string]json.RawMessage{innerPath: value}
		default:
			sections[key][innerPath] = value
		}
	}
	for key, section := range sections {
		object[key] = marshalJSON(nestSections(section))
	}
	return object
}

// EncodeFileValue encodes a flag's value with the JSON type that etcd expects. In a file, durations are nanoseconds.
func EncodeFileValue(flag, value string) json.RawMessage {
	if slices.Contains(listFlags, flag) {
		return marshalJSON(strings.Split(value, ","))
	}
	if slices.Contains(textFlags, flag) || flag == featureGates {
		return marshalJSON(value)
	}
	if number, err := strconv.ParseInt(value, 10, 64); err == nil && catalog.Lookup(flag).Kind != catalog.Boolean {
		return marshalJSON(number)
	}
	if truth, err := strconv.ParseBool(value); err == nil {
		return marshalJSON(truth)
	}
	if duration, err := time.ParseDuration(value); err == nil {
		return marshalJSON(int64(duration))
	}
	return marshalJSON(value)
}

func marshalJSON[T string | []string | int64 | bool | map[string]json.RawMessage](value T) json.RawMessage {
	encoded, _ := json.Marshal(value) // These types always encode.
	return encoded
}
