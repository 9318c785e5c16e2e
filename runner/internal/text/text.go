// Package text makes untrusted text safe to display: it removes secrets and escapes control characters.
package text

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Sanitize removes secrets, and escapes every character that could control a terminal, reorder text or break XML.
// It keeps newlines and tabs.
func Sanitize(s string) string {
	s = strings.ReplaceAll(GetRedactor().Redact(s), "\r\n", "\n")
	var out strings.Builder
	for _, r := range s {
		if isControl(r) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

func isControl(r rune) bool {
	if r < unicode.MaxASCII {
		return r < ' ' && r != '\n' && r != '\t'
	}
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp, unicode.Noncharacter_Code_Point)
}

// GitHub's runner interprets "::" after any leading space, and "##[" anywhere in a line.
var workflowCommand = regexp.MustCompile(`(?m)^[\s\pZ]*::|##\[`)

// SanitizeForConsole is Sanitize for printed text. It also disables the workflow commands of GitHub Actions.
func SanitizeForConsole(s string) string {
	return workflowCommand.ReplaceAllStringFunc(Sanitize(s), func(command string) string {
		last := len(command) - 1
		return command[:last] + " " + command[last:]
	})
}

// JoinLines replaces each run of white space with one space.
func JoinLines(s string) string { return strings.Join(strings.Fields(s), " ") }

// Truncate shortens s to about limit bytes, and then appends an ellipsis.
func Truncate(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	for limit > 0 && !utf8.RuneStart(s[limit]) {
		limit--
	}
	return s[:limit] + "…"
}

// FormatCount returns n with its regular noun, as in "1 spec" and "2 specs".
func FormatCount(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
