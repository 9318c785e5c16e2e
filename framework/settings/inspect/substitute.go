package inspect

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
	"github.com/etcdconform/etcdconform/framework/settings/internal/catalog"
)

const (
	// probeDirectoryMarker stands for Probe.Dir in a substitute, until the probe runs.
	probeDirectoryMarker = "<temporary directory>"
	journalOutput        = "systemd/journal"
)

var (
	substituteCertificate = filepath.Join(probeDirectoryMarker, "member.crt")
	substituteKey         = filepath.Join(probeDirectoryMarker, "member.key")
	substitutePrivateKey  = filepath.Join(probeDirectoryMarker, "jwt.key")
	substitutePublicKey   = filepath.Join(probeDirectoryMarker, "jwt.pub")
	// fixedSubstitutes holds the substitutes of the settings whose form does not matter.
	fixedSubstitutes = map[string]string{
		"initial-cluster": "member=" + invalidURL, "discovery": invalidURL + "/token", "discovery-token": "token",
		"discovery-srv": "etcdconform.invalid", "discovery-srv-name": "name",
		"cert-file": substituteCertificate, "client-cert-file": substituteCertificate, "trusted-ca-file": substituteCertificate,
		"key-file": substituteKey, "client-key-file": substituteKey,
	}
	shortWord = regexp.MustCompile(`^[\w.-]{0,10}$`)
)

// buildSubstitute returns the setting as a probe may have it: unchanged, or with a value of the same form and type that
// names no address, path or secret of the user. It reports false if there is no such value.
func (it *inspectedSetting) buildSubstitute() (s configfile.Setting, ok bool) {
	s = it.Setting
	isList := strings.HasPrefix(s.JSON, "[")
	switch {
	case it.Unresolved != "":
		return s, false
	case it.isSafeToProbe():
		return s, true
	case it.Role == catalog.Behaviour || it.Role == catalog.Unlisted || len(it.Value) > maxValueBytes:
		return s, false
	case s.Form == configfile.Key && !strings.HasPrefix(s.JSON, `"`) && (it.Name != "log-outputs" || !isList):
		// Only the type is probed.
		if isList {
			s.JSON = "[]"
		} else if s.JSON != "{}" {
			s.JSON = "1"
		}
		s.Value = ""
		return s, true
	}
	if s.Value, ok = substituteValue(it.Name, it.Kind, it.Value); s.Form == configfile.Key && isList && it.Value == "" {
		s.JSON = "[]"
	} else if s.Form == configfile.Key && isList {
		s.JSON = string(settings.EncodeFileValue(it.Name, s.Value))
	} else if s.Form == configfile.Key {
		s.JSON = encodeString(s.Value)
	}
	return s, ok
}

func substituteValue(name string, kind catalog.Kind, value string) (substitute string, ok bool) {
	items := strings.Split(value, ",")
	switch fixed, isFixed := fixedSubstitutes[strings.TrimPrefix(name, "peer-")]; {
	case isFixed && (value == "" || value == defaultInitialCluster):
		return value, true
	case isFixed:
		return fixed, true
	case name == "listen-peer-urls":
		// etcd sorts the URLs, so it tries the invalid port before a socket file.
		return strings.Join(append(mapItems(items, substituteURL), invalidURL), ","), value != ""
	case kind == catalog.URLs || name == "discovery-endpoints":
		return strings.Join(mapItems(items, substituteURL), ","), true
	case name == "log-outputs":
		// Beside another output, etcd refuses the journal before it connects to it.
		return strings.Join(mapItems(items, substituteLogOutput), ","), slices.ContainsFunc(items, func(item string) bool { return item != journalOutput })
	case name == "log-rotation-config-json":
		return value, !strings.ContainsAny(value, `/\@`) && !strings.Contains(strings.ToLower(value), "filename")
	case name == "auth-token":
		return strings.Join(mapItems(items, substituteTokenOption), ","), true
	}
	return "", false
}

func mapItems(items []string, substituteItem func(item string, firstIndex int) string) (substitutes []string) {
	for _, item := range items {
		substitutes = append(substitutes, substituteItem(item, slices.Index(items, item)))
	}
	return substitutes
}

// substituteURL keeps a URL's scheme, whether its host is an IP address or a name, and whether it has a port and a path.
func substituteURL(text string, _ int) string {
	original, err := url.Parse(strings.TrimSpace(text))
	switch {
	case strings.TrimSpace(text) == "":
		return text
	case err != nil || original.Opaque != "" && !strings.HasPrefix(original.Scheme, "unix") || !shortWord.MatchString(original.Scheme):
		return "127.0.0.1:" + invalidPort
	}
	substitute := url.URL{Scheme: original.Scheme, Host: original.Hostname()}
	if net.ParseIP(substitute.Host) != nil {
		substitute.Host = "127.0.0.1"
	} else if substitute.Host != "" && substitute.Host != "localhost" {
		substitute.Host = "etcdconform.invalid"
	}
	if _, _, err := net.SplitHostPort(original.Host); err == nil {
		substitute.Host += ":" + invalidPort
	}
	if original.Path != "" {
		substitute.Path = "/etcdconform-invalid/path"
	}
	if original.Opaque != "" {
		substitute.Opaque = "etcdconform-invalid/path"
	}
	return substitute.String()
}

func substituteLogOutput(output string, index int) string {
	if slices.Contains([]string{"", "default", "stdout", "stderr", journalOutput}, output) {
		return output
	}
	return filepath.Join(probeDirectoryMarker, fmt.Sprintf("%d.log", index))
}

// substituteTokenOption substitutes one item of auth-token: the type, or an option of the form name=value.
func substituteTokenOption(option string, index int) string {
	name, value, _ := strings.Cut(option, "=")
	switch separatorCount := strings.Count(option, "="); {
	case option == "" || option == "jwt" || option == "simple":
		return option
	case separatorCount != 1 || !slices.Contains([]string{"sign-method", "ttl", "priv-key", "pub-key"}, name):
		return fmt.Sprintf("option%d%s", index, strings.Repeat("=value", min(separatorCount, 2)))
	case value == "":
		return option
	case name == "priv-key":
		return name + "=" + substitutePrivateKey
	case name == "pub-key":
		return name + "=" + substitutePublicKey
	case shortWord.MatchString(value):
		return option
	}
	return name + "=" + invalidValue
}

var (
	getAuthority = sync.OnceValues(func() (*pki.Authority, error) { return pki.NewAuthority(pki.Request{CommonName: "etcdconform probe"}) })
	// The size is the smallest that Go generates. The key signs nothing.
	getRSAKey = sync.OnceValues(func() (*rsa.PrivateKey, error) { return rsa.GenerateKey(rand.Reader, 1024) })
)

// writeSubstituteFiles creates the files that the substitute of s names.
func writeSubstituteFiles(s configfile.Setting, directory string) error {
	resolvePath := func(path string) string { return strings.Replace(path, probeDirectoryMarker, directory, 1) }
	switch {
	case s.Value == substituteCertificate || s.Value == substituteKey:
		authority, err := getAuthority()
		if err != nil {
			return err
		}
		return authority.Write(pki.Files{Cert: resolvePath(substituteCertificate), Key: resolvePath(substituteKey)})
	case s.Name == "auth-token" && strings.Contains(s.Value, probeDirectoryMarker):
		return writeSigningKeys(s.Value, resolvePath(substitutePrivateKey), resolvePath(substitutePublicKey))
	}
	return nil
}

// writeSigningKeys writes a key pair of the type that the sign-method in options needs.
func writeSigningKeys(options, privatePath, publicPath string) (err error) {
	var key crypto.Signer
	switch {
	case strings.Contains(options, "sign-method=RS") || strings.Contains(options, "sign-method=PS"):
		key, err = getRSAKey()
	case strings.Contains(options, "sign-method=Ed"):
		_, key, err = ed25519.GenerateKey(nil)
	default:
		key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	}
	if err != nil {
		return err
	}
	privateDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return err
	}
	publicDER, err := x509.MarshalPKIXPublicKey(key.Public())
	if err != nil {
		return err
	}
	if err := writeProbeFile(privatePath, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: privateDER})); err != nil {
		return err
	}
	return writeProbeFile(publicPath, pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: publicDER}))
}
