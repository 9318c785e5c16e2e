package serverlog

import (
	"bytes"
	"encoding/json/v2"
	"io"
	"regexp"
	"strings"
	"time"
)

var (
	// clientDataStart matches where etcd's messages and errors can begin to echo what a client stored: at a quotation
	// mark or a bracket, or after a word that introduces such data.
	clientDataStart = regexp.MustCompile("(?i)[\"'`{[(<\n]|\\b(keys?|values?|k|v|users?|roles?|names?|password|prefix|path)[ :=]")
	// The lines of a Go stack trace. The arguments of a call are omitted, because they can hold bytes of an array.
	stackCall     = regexp.MustCompile(`^(panic|[\w./-]+\.[\w.*()\[\]-]+)\((|[{0.].*)\)$`)
	stackPosition = regexp.MustCompile(`^(\t\S+\.(go|s):\d+|goroutine \d+ \[[\w ,]+\]:|runtime\.gopanic$)`)
	callArguments = regexp.MustCompile(`(?m)\([{0.].*\)$`)
)

// truncateAtClientData returns the start of text that etcd wrote itself.
func truncateAtClientData(text string) string {
	if span := clientDataStart.FindStringIndex(text); span != nil {
		return text[:span[1]-1] + " …"
	}
	return text
}

// removeClientData reduces a line to what explains an exit, and returns "" if nothing in it is known to be safe. Of a zap
// entry it keeps the level, the message, the error and the stack trace, and none of the other fields.
func removeClientData(line string) string {
	switch e := parseLine(line); {
	case e.level == "debug":
		return ""
	case e.level != "":
		encoded, _ := json.Marshal(struct {
			Level   string `json:"level"`
			Time    string `json:"ts"`
			Message string `json:"msg"`
			Cause   string `json:"error,omitempty"`
			Stack   string `json:"stacktrace,omitempty"`
		}{
			e.level, time.Now().UTC().Format(time.RFC3339Nano), strings.ToValidUTF8(truncateAtClientData(e.message), ""),
			strings.ToValidUTF8(truncateAtClientData(e.cause), ""), strings.ToValidUTF8(callArguments.ReplaceAllString(e.stack, "(...)"), ""),
		}) // Valid UTF-8 can always be encoded.
		return string(encoded)
	case stackCall.MatchString(line):
		return stackCall.ReplaceAllString(line, "$1(...)")
	case strings.HasPrefix(line, "panic: "), hasAnyPrefix(line, crashPrefixes), hasAnyPrefix(line, usageErrorPrefixes):
		return truncateAtClientData(line)
	}
	return stackPosition.FindString(line)
}

// ClientDataFilter is a writer that passes on the lines of etcd's output without keys, values and the names of users
// and roles. It discards an unterminated last line.
type ClientDataFilter struct {
	// Output receives the filtered lines. It is required.
	Output io.Writer

	line []byte
}

// Write filters each line that p completes. It never fails.
func (f *ClientDataFilter) Write(p []byte) (int, error) {
	const maxLineBytes = 64 << 10
	for part := range bytes.Lines(p) {
		f.line = append(f.line, part[:min(len(part), maxLineBytes-len(f.line))]...)
		if part[len(part)-1] != '\n' {
			continue
		}
		if filtered := removeClientData(strings.TrimRight(string(f.line), "\r\n")); filtered != "" {
			_, _ = io.WriteString(f.Output, filtered+"\n") // A process must not block on its log.
		}
		f.line = f.line[:0]
	}
	return len(p), nil
}
