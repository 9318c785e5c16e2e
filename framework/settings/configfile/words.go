package configfile

import (
	"regexp"
	"strings"
)

var (
	quotedWord   = regexp.MustCompile(`(?s)(?:"(?:[^"\\]|\\.)*"|'[^']*'|\\.|\S)+`)
	quotedPart   = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"|'[^']*'|\\.`)
	quotedEscape = regexp.MustCompile("\\\\([$`\"\\\\])")
)

// splitQuoted splits at white space and removes quotes, as systemd, Compose and supervisord do with a command. Unlike a
// shell, they have no operators, comments or expansion at this step.
func splitQuoted(line string) []string {
	words := quotedWord.FindAllString(line, -1)
	for i, word := range words {
		words[i] = quotedPart.ReplaceAllStringFunc(word, unquote)
	}
	return words
}

func hasUnclosedQuote(line string) bool {
	return strings.ContainsAny(quotedPart.ReplaceAllString(line, ""), `"'`)
}

func unquote(part string) string {
	switch part[0] {
	case '"':
		return quotedEscape.ReplaceAllString(part[1:len(part)-1], "$1")
	case '\'':
		return part[1 : len(part)-1]
	}
	return part[1:]
}
