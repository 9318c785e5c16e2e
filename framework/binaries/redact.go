package binaries

import (
	"net/url"
	"regexp"
	"strings"
)

const (
	redactionMark = "…"
	// minSecretLength exempts words of a URL such as "go" and "api", which also occur in the rest of a message.
	minSecretLength = 5
)

var (
	remoteURLPattern = regexp.MustCompile(`(?i)\bhttps?://[^\s"]*[^\s":,)]`)
	// configuredURLPattern captures the parts before and after the host. It also matches a URL that does not parse.
	configuredURLPattern = regexp.MustCompile(`^(?:\w+://)?(.*@)?[^/?#]*(.*)$`)
	urlWordPattern       = regexp.MustCompile(`[^/:@?&=#;]+`)
	// net/http quotes a redirect target that it cannot parse, which may be a relative URL.
	locationPattern = regexp.MustCompile(`(?s)(Location header) .*`)
)

// redactURLs reduces each HTTP URL in text to its scheme and host. It also removes the words of the user info, path
// and query of configuredURLs wherever they occur, because a server's response may repeat them.
func redactURLs(text string, configuredURLs ...string) string {
	text = locationPattern.ReplaceAllString(text, "$1")
	text = remoteURLPattern.ReplaceAllStringFunc(text, func(match string) string {
		parsed, err := url.Parse(match)
		if err != nil {
			return redactionMark
		}
		return parsed.Scheme + "://" + parsed.Host + "/" + redactionMark
	})
	for _, configured := range configuredURLs {
		parts := configuredURLPattern.FindStringSubmatch(configured)
		if parts == nil || strings.HasPrefix(configured, "file:") {
			continue
		}
		for _, word := range urlWordPattern.FindAllString(parts[1]+parts[2], -1) {
			decoded, _ := url.PathUnescape(word) // It is empty on an error.
			for _, secret := range []string{word, decoded} {
				if len(secret) >= minSecretLength {
					text = strings.ReplaceAll(text, secret, redactionMark)
				}
			}
		}
	}
	return text
}
