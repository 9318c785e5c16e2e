package inspect

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/framework/settings/configfile"
	"github.com/etcdconform/etcdconform/framework/settings/internal/catalog"
	"github.com/etcdconform/etcdconform/internal/redact"
)

const (
	hidden        = redact.Placeholder
	maxValueBytes = 8 << 10
)

var (
	quietLogLevels = []string{"warn", "error", "dpanic", "panic", "fatal"}
	scalarValue    = regexp.MustCompile(`^(true|false|-?\d+(\.\d+)?|(\d+(\.\d+)?(ns|us|ms|s|m|h))+)$`)
	sensitiveName  = regexp.MustCompile(`(^|-)(addr|address|dir|discovery|endpoints?|file|force|host|key|password|path|pin|port|secret|token|tracing|unsafe|urls?)(-|$)`)
	// A password may contain any character, so everything from the first scheme to the last @ is removed.
	userInfo = regexp.MustCompile(`(?s)^([^@]*?://)?.*@`)
	urlQuery = regexp.MustCompile(`(?s)\?.*`)
)

// classifySetting decides what a test cluster does with a setting that etcd reads.
func (in *inspector) classifySetting(it *inspectedSetting) {
	if it.Name == "auth-token" && it.Value == "simple" ||
		it.Role == catalog.Unlisted && !in.flags.freeText[it.Name] && scalarValue.MatchString(it.Value) && !sensitiveName.MatchString(it.Name) {
		it.Entry = catalog.Entry{Role: catalog.Behaviour}
	}
	switch {
	case it.Role == catalog.Retired:
		it.setStatus(Ineffective, "etcd still accepts this setting, but ignores it")
	case it.Role == catalog.Identity:
		it.setStatus(Replaced, "%s", it.Reason)
	case it.Value == "" && it.Form == configfile.Variable:
		it.setStatus(Dropped, "it is empty, which etcd takes as not set")
	case it.Value == "" && it.Form == configfile.Key:
		it.setStatus(Dropped, "it is empty")
	case it.Unresolved != "":
		it.setStatus(Dropped, "not tested: the value cannot be resolved from the file, since it comes from %s", it.Unresolved)
	case it.Name == "auth-token" && !slices.Contains([]string{"", "simple", "jwt"}, strings.Split(it.Value, ",")[0]):
		it.setStatus(Fatal, "etcd would not start: the token type is neither simple nor jwt")
	case it.Role == catalog.LosesData && it.IsTrue():
		it.setStatus(Unsafe, "it loses data, and is not replayed: %s", it.Reason)
	case it.Role == catalog.LosesData:
		it.setStatus(Dropped, "it is off, which is the default")
	case it.Role == catalog.Excluded:
		it.setStatus(Dropped, "not replayed: %s", it.Reason)
	case it.Role == catalog.Unlisted:
		it.setStatus(Dropped, "not replayed: this etcd has the setting, but it is new to etcdconform and may be a path, an address or unsafe")
	case !in.flags.known[it.Name]:
		it.setStatus(Dropped, "not replayed: this key has no flag")
	case !it.isSafeToProbe():
		it.setStatus(Dropped, "not replayed: the value is over %d KiB, or contains credentials or control characters", maxValueBytes>>10)
	case it.Name == "log-level" && slices.Contains(quietLogLevels, strings.ToLower(it.Value)):
		it.setStatus(Replaced, "test members log at info level, so that a failure can be explained")
	default:
		keepSetting(it)
	}
}

// keepSetting marks a setting as one that test members get, and records its newer spelling if it has one.
func keepSetting(it *inspectedSetting) {
	it.status = Kept
	if nanoseconds, err := strconv.ParseInt(it.JSON, 10, 64); err == nil && it.Kind == catalog.Duration {
		it.note = "the file counts nanoseconds, so this is " + time.Duration(nanoseconds).String()
		it.Value += "ns"
	}
	modern := settings.Values{it.Name: it.Value}.TranslateForVersion(modernVersion)
	if _, same := modern[it.Name]; !same {
		it.replacement = modern
	}
}

// isSafeToProbe reports whether the value is safe on a command line, which other users of the machine can read.
func (it *inspectedSetting) isSafeToProbe() bool {
	return slices.Contains([]catalog.Kind{catalog.Plain, catalog.Boolean, catalog.Duration}, it.Kind) &&
		it.Unresolved == "" && !it.containsSecret && len(it.Value) <= maxValueBytes && !strings.ContainsAny(it.Value, "@\x00")
}

// formatRedactedValue returns the value without secrets.
func (it *inspectedSetting) formatRedactedValue() string {
	switch {
	case it.Value == "":
		return ""
	case it.Name == "auth-token" && strings.HasPrefix(it.Value, "jwt,"):
		return "jwt," + hidden
	case it.Kind == catalog.Secret || len(it.Value) > maxValueBytes:
		return hidden
	}
	value := it.Value
	if start := configfile.FindEmbeddedSecret(value); start >= 0 {
		value = value[:start] + hidden
	}
	return urlQuery.ReplaceAllString(userInfo.ReplaceAllString(value, "${1}"+hidden+"@"), "?"+hidden)
}

// sanitizeText removes the file's secrets from text, and replaces control characters with spaces.
func (in *inspector) sanitizeText(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) {
			return r
		}
		return ' '
	}, in.redactor.Redact(text))
}
