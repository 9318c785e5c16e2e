package settings

import (
	"regexp"
	"strings"

	"github.com/etcdconform/etcdconform/framework/settings"
)

// helpFlagPattern matches the line of --help that introduces a flag. A default may follow, with or without quotes.
var helpFlagPattern = regexp.MustCompile(`(?m)^  --([a-z0-9-]+)(?: +(.*))?$`)

// parseHelp maps each flag in the output of --help to its documented default, or to "" if it has no literal one.
func parseHelp(help string) settings.Values {
	defaults := settings.Values{}
	for _, match := range helpFlagPattern.FindAllStringSubmatch(help, -1) {
		value := strings.Trim(match[2], "' ")
		if strings.HasPrefix(value, "math.") || strings.Contains(value, "${") {
			value = ""
		}
		defaults[match[1]] = value
	}
	return defaults
}
