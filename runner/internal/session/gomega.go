package session

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"
	"github.com/onsi/gomega"
	"github.com/onsi/gomega/format"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
)

// maxFormattedErrors bounds the errors kept from the failed polls of an Eventually.
const maxFormattedErrors = 64

// gomegaState carries typed errors through Gomega, whose fail handler receives only a string.
type gomegaState struct {
	// formattedErrors are the most recent errors that Gomega formatted for a failure message.
	formattedErrors []error
	// recordedMessages are the Ginkgo failures whose findings are already recorded.
	recordedMessages []string
}

func (s *Session) configureGomega() {
	gomega.RegisterFailHandler(s.handleFailure)
	gomega.SetDefaultEventuallyTimeout(framework.Config{Settings: s.Job.Settings}.Patience())
	gomega.SetDefaultEventuallyPollingInterval(25 * time.Millisecond)
	gomega.EnforceDefaultTimeoutsWhenUsingContexts()
	format.RegisterCustomFormatter(s.formatValue)
}

// formatValue keeps Go's internals out of failure messages, and remembers each error that enters one.
func (s *Session) formatValue(value any) (string, bool) {
	switch value := value.(type) {
	case error:
		s.RememberError(value)
		return "", true // Gomega has already printed its text.
	case *framework.Member:
		return value.String(), true
	case proto.Message:
		return "{" + prototext.MarshalOptions{}.Format(value) + "}", true
	case []byte:
		return strconv.Quote(string(value)), true
	}
	return "", false
}

// RememberError makes the type of err decide the findings of a Gomega failure whose message includes err.
// A matcher that does not format its actual value through Gomega must call it.
func (s *Session) RememberError(err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	remembered := s.gomega.formattedErrors
	s.gomega.formattedErrors = append(remembered[max(0, len(remembered)+1-maxFormattedErrors):], err)
}

func (s *Session) handleFailure(message string, callerSkip ...int) {
	s.mu.Lock()
	candidates := s.gomega.formattedErrors
	s.mu.Unlock()
	s.Fail(listFailureFindings(stripGoTypes(message), candidates), cmp.Or(callerSkip...)+1)
}

// eventuallyTimeoutPattern is how Gomega begins the failure of an Eventually that ran out of time. It has no typed error.
var eventuallyTimeoutPattern = regexp.MustCompile(`^Timed out after \d+\.\d{3}s\.\n`)

// listFailureFindings classifies a Gomega failure by the errors that its message was built from.
func listFailureFindings(message string, candidates []error) []outcome.Finding {
	collapseSpace := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	remaining := collapseSpace(message)
	// Longest first, so that an error takes precedence over the errors that it wraps.
	candidates = slices.Clone(candidates)
	slices.Reverse(candidates)
	slices.SortStableFunc(candidates, func(a, b error) int { return cmp.Compare(len(b.Error()), len(a.Error())) })
	var findings []outcome.Finding
	for _, err := range candidates {
		if text := collapseSpace(err.Error()); text != "" && strings.Contains(remaining, text) {
			remaining = strings.ReplaceAll(remaining, text, "")
			findings = append(findings, outcome.ListFindings(err)...)
		}
	}
	if len(findings) != 1 && !slices.ContainsFunc(findings, func(f outcome.Finding) bool { return f.Code != outcome.CodeAssertion }) {
		findings = []outcome.Finding{{Kind: outcome.KindViolation, Code: outcome.CodeAssertion}}
	}
	if len(findings) == 1 {
		findings[0].Message = message
		if findings[0].Code == outcome.CodeAssertion && eventuallyTimeoutPattern.MatchString(message) {
			findings[0].MarkWaitExpired()
		}
	}
	return findings
}

// Fail records findings and ends the spec. callerSkip is 0 to attribute them to the caller of Fail.
func (s *Session) Fail(findings []outcome.Finding, callerSkip int) {
	s.RecordFindings(findings, types.NewCodeLocation(callerSkip+1).String())
	s.mu.Lock()
	s.gomega.recordedMessages = append(s.gomega.recordedMessages, findings[0].Message)
	s.mu.Unlock()
	ginkgo.Fail(findings[0].Message, callerSkip+1)
}

var goTypePattern = regexp.MustCompile(`Expected success, but got an error:\s*<[^>]*>:\s*|<\*?[\w.\[\]*]+ \| 0x[0-9a-f]+>: ?\s*|(?m:[ \t]+$)`)

// stripGoTypes removes Go's type names and addresses from a Gomega message.
func stripGoTypes(message string) string {
	return strings.TrimSpace(goTypePattern.ReplaceAllString(message, ""))
}
