// Package serverlog scans the output of etcd and its tools for crashes, exit reasons and failures of the machine.
package serverlog

import (
	"bytes"
	"cmp"
	"slices"
	"strings"
	"sync"
)

// Of a longer line, the scanner examines only the first maxHeadBytes and the last maxTailBytes.
const (
	maxHeadBytes = 64 << 10
	maxTailBytes = 8 << 10
)

const maxLastErrors = 3

// Summary holds the significant lines of an output. Except for ExitReason, each field is the first line of its kind,
// or empty.
type Summary struct {
	// ExitReason is the line that best explains an exit: the first fatal line, or else the last of the most severe.
	ExitReason string
	// SurvivableCrash reports a bug after which the process continues, such as a data race or a recovered panic.
	SurvivableCrash string
	// Crash is a fatal error or a signal reported by the Go runtime, or a panic that is not deliberate.
	Crash string
	// DeliberatePanic is an entry at zap's panic level, with which etcd rejects some kinds of damaged data.
	DeliberatePanic string
	// Fatal is an entry at zap's fatal level.
	Fatal string
}

// Scanner is an io.Writer that analyses a stream of output in bounded memory. It is safe for concurrent use.
type Scanner struct {
	// OnAlert, if not nil, is called after a write that has set a field of the Summary other than ExitReason.
	OnAlert func()

	mu           sync.Mutex
	partialLine  []byte
	classifier   classifier
	summary      Summary
	reasonClass  class
	hostErrors   []hostError
	lastErrors   []string
	alertPending bool
}

// hostError is the first line that contains one of hostErrorMarkers.
type hostError struct{ marker, line string }

// Write scans the lines that p completes. It never fails.
func (s *Scanner) Write(p []byte) (int, error) {
	s.mu.Lock()
	for fragment := range bytes.Lines(p) {
		s.partialLine = append(s.partialLine, fragment...)
		if length := len(s.partialLine); length > maxHeadBytes+maxTailBytes {
			s.partialLine = append(s.partialLine[:maxHeadBytes], s.partialLine[length-maxTailBytes:]...)
		}
		if fragment[len(fragment)-1] == '\n' {
			s.scanLine(string(bytes.TrimSpace(s.partialLine)))
			s.partialLine = s.partialLine[:0]
		}
	}
	alert := s.alertPending
	s.alertPending = false
	s.mu.Unlock()
	if alert && s.OnAlert != nil {
		s.OnAlert()
	}
	return len(p), nil
}

// Flush scans a last line that has no line terminator.
func (s *Scanner) Flush() { _, _ = s.Write([]byte("\n")) }

func (s *Scanner) scanLine(line string) {
	if line == "" {
		return
	}
	e := parseLine(line)
	class := s.classifier.classify(e)
	if s.reasonClass < classUsageError && class >= s.reasonClass {
		s.summary.ExitReason, s.reasonClass = e.String(), class
	}
	if field := s.summary.getField(class); field != nil && *field == "" {
		*field, s.alertPending = cmp.Or(e.String(), e.level), true
	}
	if class != classInfo {
		text := e.String()
		s.lastErrors = append(slices.DeleteFunc(s.lastErrors, func(other string) bool { return other == text }), text)
		s.lastErrors = s.lastErrors[max(0, len(s.lastErrors)-maxLastErrors):]
	}
	text := strings.ToLower(e.message + " " + e.cause)
	for _, marker := range hostErrorMarkers {
		if strings.Contains(text, marker) && !slices.ContainsFunc(s.hostErrors, func(h hostError) bool { return h.marker == marker }) {
			s.hostErrors = append(s.hostErrors, hostError{marker, e.String()})
		}
	}
}

func (s *Summary) getField(class class) *string {
	switch class {
	case classSurvivableCrash:
		return &s.SurvivableCrash
	case classCrash:
		return &s.Crash
	case classDeliberatePanic:
		return &s.DeliberatePanic
	case classFatal:
		return &s.Fatal
	default:
		return nil
	}
}

// Summary returns the summary of the complete lines written so far.
func (s *Scanner) Summary() Summary {
	s.mu.Lock()
	defer s.mu.Unlock()
	summary := s.summary
	summary.ExitReason = cmp.Or(summary.ExitReason, "it printed nothing")
	return summary
}

// FindHostError returns the first line that reports a failure of the machine, or "". It skips the failures whose
// message is that of an error in injected.
func (s *Scanner) FindHostError(injected []error) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, found := range s.hostErrors {
		if !slices.ContainsFunc(injected, func(err error) bool { return strings.Contains(strings.ToLower(err.Error()), found.marker) }) {
			return found.line
		}
	}
	return ""
}

// LastErrors returns the last distinct lines that are warnings or worse, oldest first.
func (s *Scanner) LastErrors() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.lastErrors)
}

// ClearLastErrors makes LastErrors omit the lines so far.
func (s *Scanner) ClearLastErrors() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastErrors = nil
}
