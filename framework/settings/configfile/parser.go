package configfile

import (
	"fmt"
	"slices"
)

// The limits on input.
const (
	maxFileBytes     = 4 << 20
	maxScriptBytes   = 128 << 10
	maxExpandedBytes = 16 << 20
	maxNodes         = 1_000_000
	maxShellSteps    = 200_000
	maxDepth         = 100
	maxSettings      = 500
	maxServers       = 200
)

// limitError reports input that exceeds a limit.
type limitError string

func (e limitError) Error() string { return string(e) }

// source is the whole file, or a document inside it.
type source struct {
	text string
	// line is the number in the file of the first line of text.
	line int
}

// input is the state that all readings of one file share.
type input struct {
	lines *lineIndex
	// writtenFiles holds the files that a script writes from here-documents, by path.
	writtenFiles                         map[string]source
	secrets                              []string
	expandedBytes, shellStepCount, depth int
}

// fileParser collects the servers of one reading of a file. It keeps the first error, after which its methods return early.
type fileParser struct {
	*input
	servers []File
	// indirectServers holds servers that an opaque entry point starts. They are used only if servers is empty.
	indirectServers []File
	// extraSettings holds the settings that are in the file, but not in the command or the environment of a server.
	extraSettings []Setting
	err           error
}

// tryReading returns the result of read on a new parser, which adoptReading can then accept.
func (r *fileParser) tryReading(read func(*fileParser)) *fileParser {
	attempt := &fileParser{input: r.input}
	attempt.runNested(func() { read(attempt) })
	return attempt
}

func (r *fileParser) adoptReading(attempt *fileParser) {
	r.servers = append(r.servers, attempt.servers...)
	r.indirectServers = append(r.indirectServers, attempt.indirectServers...)
	r.addExtraSettings(attempt.extraSettings...)
	r.recordError(attempt.err)
}

func (r *fileParser) hasServer() bool { return len(r.servers)+len(r.indirectServers) > 0 }

func (r *fileParser) addExtraSettings(extra ...Setting) {
	for _, s := range extra {
		if !r.checkSettingCount(len(r.extraSettings)) {
			return
		}
		if !slices.ContainsFunc(r.extraSettings, func(have Setting) bool { return have.Given == s.Given && have.Line == s.Line }) {
			r.extraSettings = append(r.extraSettings, s)
		}
	}
}

func (r *fileParser) recordError(err error) {
	if r.err == nil {
		r.err = err
	}
}

// checkLimit records an error unless isWithinLimit, and reports whether the parser has no error.
func (r *fileParser) checkLimit(isWithinLimit bool, format string, limit int) bool {
	if !isWithinLimit {
		r.recordError(limitError(fmt.Sprintf(format, limit)))
	}
	return r.err == nil
}

func (r *fileParser) checkSettingCount(count int) bool {
	return r.checkLimit(count <= maxSettings, "a server has more settings and variables than the limit of %d", maxSettings)
}

func (r *fileParser) checkServerLimit() bool {
	return r.checkLimit(len(r.servers)+len(r.indirectServers) < maxServers, "the file starts more etcd servers than the limit of %d", maxServers)
}

func (r *fileParser) checkScriptSize(src source) bool {
	return r.checkLimit(len(r.countExpansion(src.text)) <= maxScriptBytes, "a script or unit is larger than the size limit of %d KiB", maxScriptBytes>>10)
}

// countExpansion counts text towards maxExpandedBytes. It returns text, or "" once the limit is exceeded.
func (r *fileParser) countExpansion(text string) string {
	r.expandedBytes += len(text) + 1
	if !r.checkLimit(r.expandedBytes <= maxExpandedBytes, "variables and aliases expand past the limit of %d MiB", maxExpandedBytes>>20) {
		return ""
	}
	return text
}

// runNested calls inner, unless that would exceed maxDepth.
func (r *fileParser) runNested(inner func()) {
	r.depth++
	if r.checkLimit(r.depth <= maxDepth, "a command is nested deeper than the limit of %d levels", maxDepth) {
		inner()
	}
	r.depth--
}
