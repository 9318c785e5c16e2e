// Package redact removes secrets from text: those that have a recognizable form, and those that it was given.
package redact

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Placeholder replaces a secret.
const Placeholder = "(hidden)"

// minLiteralLength is the length below which a secret occurs by chance in other text.
const minLiteralLength = 6

// secretName matches the end of the name of a variable, flag or JSON member that holds a secret.
const secretName = `(?i:pass(?:word|wd|phrase)|[_-]pass|secret|token|credentials?|(?:api|access|secret|private)[_-]?key|(?:etcdctl_|discovery[_-])user)`

var (
	// secretNameParts has a substring of each alternative of secretName. A line without one skips the slow patterns.
	secretNameParts = []string{"pass", "secret", "token", "credential", "api", "access", "private", "user"}

	secretNameSuffix = regexp.MustCompile(secretName + `$`)
	// The value is quoted, possibly inside a JSON string, or it ends at white space or at an enclosing quote.
	secretAssignment = regexp.MustCompile(`(` + secretName + `=)(?:\\"[^"\n]*\\"|"[^"\s,:\]}][^"\n]*"|'[^'\s][^'\n]*'|(?:\\[^"\n]|[^\s"'\\])+)`)
	secretMember     = regexp.MustCompile(`(` + secretName + `":\s*")(?:[^"\\]|\\.)+"`)
	// The body allows backslashes for a key inside a JSON string, and the end marker is optional for a truncated key.
	privateKey = regexp.MustCompile(`-----BEGIN [A-Z0-9 ]*PRIVATE KEY-----(?:\s*Proc-Type: \S+\s+DEK-Info: \S+)?` +
		`[A-Za-z0-9+/=\s\\]*(?:-----END [A-Z0-9 ]*PRIVATE KEY-----)?`)
	urlUserInfo = regexp.MustCompile(`://[^\s/"]*@`)
	urlQuery    = regexp.MustCompile(`://[^\s"'?]*\?(?:\\u0026|[^\s"'\\])*[^\s"'\\:,.]`)
	// The queries of etcd's health endpoints select checks, and explain a failure.
	healthQuery  = regexp.MustCompile(`^[^?]*/(?:health|livez|readyz)(?:/\w+)?\?(?:(?:serializable|exclude|verbose)(?:=\w*)?&?)+$`)
	ordinaryWord = regexp.MustCompile(`^(?:[A-Za-z][a-z]{0,7}|[\d.]{1,8})$`)
)

// IsSecretName reports whether the name of a variable or flag indicates that its value is a secret.
func IsSecretName(name string) bool { return secretNameSuffix.MatchString(name) }

// Redactor replaces secrets with Placeholder. The zero value recognizes secrets by their form only.
type Redactor struct{ literals *strings.Replacer }

// New returns a Redactor that also replaces these secrets wherever they occur, verbatim or escaped for a URL, JSON,
// Go or the shell. It ignores a secret that is very short or could be an ordinary word, number or version, because replacing
// that would corrupt other text and so reveal it. Such a secret is still recognized by its form.
func New(secrets ...string) Redactor {
	encodings := map[string]bool{}
	for _, secret := range secrets {
		if len(secret) < minLiteralLength || ordinaryWord.MatchString(secret) || strings.Contains(Placeholder, secret) {
			continue
		}
		asJSON, _ := json.Marshal(secret) // A string always encodes.
		asGo := strconv.Quote(secret)
		for _, encoded := range []string{
			secret, url.QueryEscape(secret), url.PathEscape(secret), url.User(secret).String(),
			string(asJSON[1 : len(asJSON)-1]), asGo[1 : len(asGo)-1],
			strings.ReplaceAll(secret, "'", `'"'"'`), strings.ReplaceAll(secret, "'", `'\''`),
		} {
			encodings[encoded] = true
		}
	}
	if len(encodings) == 0 {
		return Redactor{}
	}
	var pairs []string
	// The longest comes first, so that a secret which is a prefix of another does not leave the remainder.
	for _, encoded := range slices.SortedFunc(maps.Keys(encodings), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		pairs = append(pairs, encoded, Placeholder)
	}
	return Redactor{strings.NewReplacer(pairs...)}
}

// RedactBinary replaces only private keys and the secrets given to New. Other forms occur by chance in binary data.
func (r Redactor) RedactBinary(data string) string {
	if strings.Contains(data, "PRIVATE KEY") {
		data = privateKey.ReplaceAllLiteralString(data, "[private key removed]")
	}
	if r.literals != nil {
		data = r.literals.Replace(data)
	}
	return data
}

// Redact replaces private keys, the secrets given to New, the user information and the query of each URL, and the
// value in NAME=value, --name=value and "name": "value" if the name indicates a secret.
func (r Redactor) Redact(text string) string {
	text = r.RedactBinary(text)
	if !strings.ContainsAny(text, "=:") {
		return text
	}
	var redacted strings.Builder
	for line := range strings.Lines(text) {
		redacted.WriteString(redactLine(line))
	}
	return redacted.String()
}

func redactLine(line string) string {
	if strings.Contains(line, "://") && strings.ContainsAny(line, "@?") {
		line = urlUserInfo.ReplaceAllLiteralString(line, "://"+Placeholder+"@")
		line = urlQuery.ReplaceAllStringFunc(line, func(address string) string {
			if healthQuery.MatchString(address) {
				return address
			}
			base, _, _ := strings.Cut(address, "?")
			return base + "?" + Placeholder
		})
	}
	lowerCase := strings.ToLower(line)
	if slices.ContainsFunc(secretNameParts, func(part string) bool { return strings.Contains(lowerCase, part) }) {
		line = secretAssignment.ReplaceAllString(line, "${1}"+Placeholder)
		line = secretMember.ReplaceAllString(line, "${1}"+Placeholder+`"`)
	}
	return line
}

var (
	// A token is a long run of letters and digits, or a shorter text whose digits or capitals look random.
	tokenPattern = regexp.MustCompile(`^(?:[A-Za-z0-9]{16,}|[\w%=+-]*(?:[A-Za-z]\d+[A-Za-z]|\d[A-Za-z]+\d|[A-Za-z]\d{3}|[A-Z]{4})[\w%=+-]*)$`)
	urlParts     = regexp.MustCompile(`(?s)^(?:[^/@]*://)?(?:(.*)@)?[^/?]*([^?]*)`)
)

// ListURLSecrets returns the parts of a URL that may be credentials: the user information, the query, and path
// segments that look like tokens. The URL may be malformed, as it is with an unescaped password.
func ListURLSecrets(address string) (secrets []string) {
	parts := urlParts.FindStringSubmatch(strings.TrimSpace(address))
	userInfo, path := parts[1], parts[2]
	// The query is cut separately, because an @ in it makes urlParts take its start for user information.
	_, query, _ := strings.Cut(address, "?")
	decode := func(escaped string) string {
		decoded, _ := url.PathUnescape(escaped) // If it is malformed, only the escaped form is in use.
		return decoded
	}
	if userInfo != "" {
		user, password, _ := strings.Cut(userInfo, ":")
		basicAuth := base64.StdEncoding.EncodeToString([]byte(decode(user) + ":" + decode(password)))
		secrets = append(secrets, userInfo, password, basicAuth)
		if password == "" || tokenPattern.MatchString(user) { // Otherwise it is an account's name, which may be any word.
			secrets = append(secrets, user)
		}
	}
	secrets = append(secrets, query)
	for parameter := range strings.SplitSeq(query, "&") {
		_, value, _ := strings.Cut(parameter, "=")
		secrets = append(secrets, value)
	}
	for segment := range strings.SplitSeq(path, "/") {
		if tokenPattern.MatchString(segment) {
			secrets = append(secrets, segment)
		}
	}
	for _, secret := range secrets {
		secrets = append(secrets, decode(secret))
	}
	return secrets
}
