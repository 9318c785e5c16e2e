package outcome

import (
	"fmt"
	"regexp"
	"strings"
)

var respellingPattern = regexp.MustCompile(`^etcd \S+ got the configuration in its own spelling`)

// FormatRespelling returns the note on a spec in which an etcd of this version did not get the user's settings as they
// were written. Each change completes "it ran".
func FormatRespelling(version string, changes []string) string {
	return fmt.Sprintf("etcd %s got the configuration in its own spelling: it ran %s", version, strings.Join(changes, "; "))
}

// IsRespelling reports whether a note comes from FormatRespelling.
func IsRespelling(note string) bool { return respellingPattern.MatchString(note) }
