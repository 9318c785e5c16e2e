package serverlog

import (
	"cmp"
	"encoding/json/jsontext"
	"slices"
	"strings"
)

// entry is one line of output. Of a zap entry it holds only the fields that etcd fills itself, because the other
// fields can contain keys and values that clients supplied.
type entry struct {
	// level is zap's level. It is empty for a plain line, whose text is in message.
	level                 string
	message, cause, stack string
}

var zapLevels = []string{"debug", "info", "warn", "error", "dpanic", "panic", "fatal"}

// parseLine parses a line in zap's JSON or console format. Any other line is returned as a plain line.
func parseLine(line string) entry {
	if strings.HasPrefix(line, "{") {
		if e := parseJSONFields(line); e.level != "" {
			return e
		}
	}
	// The console format is: time, level, caller, message and an optional JSON object, separated by tabs.
	if _, rest, found := strings.Cut(line, "\t"); found {
		columns, fields, _ := strings.Cut(rest, "\t{")
		if level, _, found := strings.Cut(columns, "\t"); found && slices.Contains(zapLevels, strings.ToLower(level)) {
			e := parseJSONFields("{" + fields)
			e.level = strings.ToLower(level)
			_, e.message, _ = strings.CutLast(columns, "\t")
			return e
		}
	}
	return entry{message: line}
}

// parseJSONFields reads the top-level fields of a JSON object up to the first syntax error, so that it also works on
// a truncated line.
func parseJSONFields(object string) (e entry) {
	fields := map[string]*string{"level": &e.level, "msg": &e.message, "error": &e.cause, "panic": &e.cause, "stacktrace": &e.stack, "stack": &e.stack}
	decoder := jsontext.NewDecoder(strings.NewReader(object), jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
	for _, err := decoder.ReadToken(); err == nil; {
		var token jsontext.Token
		if token, err = decoder.ReadToken(); err != nil || token.Kind() != '"' {
			break
		}
		if field := fields[token.String()]; field == nil || decoder.PeekKind() != '"' {
			err = decoder.SkipValue()
		} else if token, err = decoder.ReadToken(); err == nil {
			*field = cmp.Or(*field, token.String())
		}
	}
	return e
}

const maxTextBytes = 600

// String returns the message and the cause, truncated to maxTextBytes.
func (e entry) String() string {
	text := e.message
	if e.cause != "" {
		text += ": " + e.cause
	}
	if len(text) > maxTextBytes {
		return strings.ToValidUTF8(text[:maxTextBytes], "") + "…"
	}
	return text
}

// unquotedPrefix returns the message up to the first quotation mark or brace, where echoed client data may begin.
func (e entry) unquotedPrefix() string {
	if index := strings.IndexAny(e.message, `"{`); index >= 0 {
		return e.message[:index]
	}
	return e.message
}

func hasAnyPrefix(text string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}

func containsAny(text string, substrings []string) bool {
	return slices.ContainsFunc(substrings, func(substring string) bool { return strings.Contains(text, substring) })
}
