package serverlog

import (
	"slices"
	"strings"
)

// class is the meaning of a line for the health of the process.
type class int

const (
	classInfo class = iota
	classWarning
	classSurvivableCrash
	// All classes from here on normally precede an exit.
	classUsageError
	classFatal
	classDeliberatePanic
	classCrash
)

var (
	// crashPrefixes begin the reports of the Go runtime for a fatal error or a signal.
	crashPrefixes = []string{
		"fatal error:", "unexpected fault address", "[signal ", "Exception 0x",
		"SIGABRT:", "SIGBUS:", "SIGFPE:", "SIGILL:", "SIGQUIT:", "SIGSEGV:", "SIGSYS:", "SIGTRAP:",
	}
	// survivableMarkers occur, in lower case, in the reports of the race detector, sanitizers and panic handlers.
	survivableMarkers = []string{
		"warning: data race", "sanitizer:", "runtime error:", ": panic serving",
		"recovered from panic", "recovered from a panic", "recovered panic", "panic recovered",
	}
	// panickingStackMarkers occur only in a stack trace that was captured during a panic.
	panickingStackMarkers = []string{"runtime.gopanic", "\npanic("}
	usageErrorPrefixes    = []string{"flag provided but not defined", "invalid value ", "invalid boolean ", "Error:"}
	// hostErrorMarkers are the messages, in lower case, for a resource that the machine did not provide.
	hostErrorMarkers = []string{
		"too many open files", "file descriptor limit of etcd process is too low", "file descriptor limit too low",
		"no space left on device", "disk quota exceeded", "not enough space on the disk",
		"cannot allocate memory", "out of memory", "no buffer space available",
		"failed to create new os thread", "pthread_create failed",
		"address already in use", "only one usage of each socket address",
	}
)

// classifier holds the state that connects the lines of a panic.
type classifier struct {
	// panicMessages holds the first line of each message that was logged at zap's panic level.
	panicMessages []string
}

const maxPanicMessages = 16

func (c *classifier) classify(e entry) class {
	// A deliberate panic runs deferred functions, whose log entries have a panicking stack too.
	isPanicExpected := len(c.panicMessages) > 0
	switch {
	case e.level == "":
		if class := c.classifyPlainLine(e.message); class != classInfo {
			return class
		}
	case !isPanicExpected && containsAny(e.stack, panickingStackMarkers):
		return classCrash
	case e.level == "panic" || e.level == "fatal":
		return c.classifyTerminalEntry(e)
	case e.level == "dpanic":
		return classSurvivableCrash
	}
	switch {
	case containsAny(strings.ToLower(e.unquotedPrefix()), survivableMarkers):
		return classSurvivableCrash
	case e.level == "warn" || e.level == "error":
		return classWarning
	}
	return classInfo
}

func (c *classifier) classifyTerminalEntry(e entry) class {
	switch {
	case strings.HasPrefix(e.cause, "runtime error:"):
		return classCrash
	case e.level == "fatal":
		return classFatal
	case len(c.panicMessages) < maxPanicMessages:
		firstLine, _, _ := strings.Cut(e.message, "\n")
		c.panicMessages = append(c.panicMessages, strings.TrimSpace(firstLine))
	}
	return classDeliberatePanic
}

func (c *classifier) classifyPlainLine(line string) class {
	if value, found := strings.CutPrefix(line, "panic: "); found {
		if slices.ContainsFunc(c.panicMessages, func(message string) bool { return message != "" && strings.HasPrefix(value, message) }) {
			return classDeliberatePanic
		}
		return classCrash
	}
	isPanicTrace := line == "runtime.gopanic" || strings.HasPrefix(line, "goroutine ") && strings.Contains(line, " [running")
	switch {
	case hasAnyPrefix(line, crashPrefixes), isPanicTrace && len(c.panicMessages) == 0:
		return classCrash
	case hasAnyPrefix(line, usageErrorPrefixes):
		return classUsageError
	}
	return classInfo
}
