package configfile

import (
	"regexp"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/framework/settings/internal/catalog"
	"github.com/etcdconform/etcdconform/internal/redact"
)

// maxSecretBytes bounds the cost of searching for a secret. A longer one is searched for by its prefix.
const maxSecretBytes = 4 << 10

// embeddedName matches a name and its separator in NAME=value, name: value and --name value.
var embeddedName = regexp.MustCompile(`--?([\w.-]+)\s+|([\w.-]+)["']?(?:\s*=|:\s)`)

// FindEmbeddedSecret returns the offset in value at which the value of a secret setting begins, or -1. That occurs
// when a missing quote or line break makes one setting part of another.
func FindEmbeddedSecret(value string) int {
	for _, match := range embeddedName.FindAllStringSubmatchIndex(value, -1) {
		if isSecret(value[max(match[2], match[4]):max(match[3], match[5])]) {
			return match[1]
		}
	}
	return -1
}

// isSecret reports whether the variable, flag or key with this name holds a secret.
func isSecret(name string) bool {
	flag := strings.ReplaceAll(strings.TrimPrefix(strings.ToLower(strings.TrimLeft(name, "-")), "etcd_"), "_", "-")
	entry := catalog.Lookup(flag)
	return redact.IsSecretName(name) || entry.Role == catalog.Identity && entry.Kind == catalog.Secret
}

// ListSecrets returns the values of the file's secret settings and variables, and the credentials in its URLs.
func (f File) ListSecrets() []string {
	secrets := append([]string{}, f.secrets...)
	all := slices.Clone(f.Settings)
	for _, member := range f.OtherMembers {
		all = append(all, member.Settings...)
	}
	for _, s := range all {
		if s.Unresolved == "" && isSecret(s.Given) {
			_, password, _ := strings.Cut(s.Value, ":") // As in ETCDCTL_USER.
			secrets = append(secrets, s.Value, password)
		}
		for address := range strings.SplitSeq(s.Value, ",") {
			if start := strings.Index(address, "://"); start >= 0 && strings.ContainsAny(address, "@?") && len(secrets) < 10*maxSettings {
				secrets = append(secrets, redact.ListURLSecrets(address[start:min(len(address), start+maxSecretBytes)])...)
			}
		}
	}
	for i, secret := range secrets {
		secrets[i] = secret[:min(len(secret), maxSecretBytes)]
	}
	return secrets
}
