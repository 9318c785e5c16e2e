package configfile

import (
	"fmt"
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

var (
	// shellPrompt matches "$ ", "% ", "user@host:~$ " and "[root@host ~]# ".
	shellPrompt = regexp.MustCompile(`^[ \t]*(?:[$%] |[\w.-]+@[\w.-]+[: ][^$#\n]*[$#] |\[[\w.-]+@[^\]\n]*\][$#] ?)`)
	// processLine matches a line that has a process id and a CPU time before etcd's command, or only a process id.
	processLine = regexp.MustCompile("(?m)^(?:[ \t]*(?:\\S+[ \t]+){0,2}\\d+[ \t].*?[\\d-]+:\\d\\d(?:\\.\\d+)?|[ \t└├│─|`-]*\\d+)[ \t]+" +
		`(?:\\_ )?((?:\S*/)?etcd(?:[ \t].*)?)$`)
	truncatedLine = regexp.MustCompile(`(?:[+>…]|\.\.\.)$`)
	leadingTabs   = regexp.MustCompile(`(?m)^\t+`)
)

// readArguments reads a file of flags, which a start script passes to etcd as the shell's words.
func (r *fileParser) readArguments(src source) {
	if !r.checkScriptSize(src) {
		return
	}
	sh := r.newShellInterpreter(processContext{kind: "arguments file", line: src.line}, src.line)
	var args []string
	for word, err := range syntax.NewParser().WordsSeq(strings.NewReader(src.text)) {
		if err != nil {
			r.recordError(newShellSyntaxError(err, src))
			return
		}
		args = append(args, sh.expandFields(word)...)
	}
	r.addServer(sh.processContext, args)
}

// readTranscript reads text from a terminal: the commands after the prompts or, if they start no etcd, their output.
func (r *fileParser) readTranscript(src source) {
	var commands, output strings.Builder
	continues := false
	for line := range strings.SplitSeq(src.text, "\n") {
		prompt := shellPrompt.FindString(line)
		switch {
		case continues:
			commands.WriteString(strings.TrimPrefix(line, "> "))
		case prompt != "":
			commands.WriteString(line[len(prompt):])
		case argumentsStart.MatchString(line):
			commands.WriteString(line)
			output.WriteString(line)
		default:
			output.WriteString(line)
		}
		continues = (continues || prompt != "") && strings.HasSuffix(line, `\`)
		commands.WriteByte('\n')
		output.WriteByte('\n')
	}
	if r.readScriptFile(source{commands.String(), src.line}); !r.hasServer() {
		r.runNested(func() { r.readSource(source{r.countExpansion(output.String()), src.line}, AutoDetect) })
	}
}

// readProcessList reads the command lines that ps prints. They have no quotes, and do not show the environment.
func (r *fileParser) readProcessList(src source) {
	for i, line := range strings.Split(src.text, "\n") {
		found := processLine.FindStringSubmatch(strings.TrimSpace(line))
		if found == nil || r.err != nil {
			continue
		}
		if truncatedLine.MatchString(found[1]) {
			r.recordError(fmt.Errorf("line %d: the command line is truncated; print all of it with ps -ww", src.line+i))
		}
		p := processContext{kind: "process list", line: src.line + i}
		p.addUnseenSource("the environment of the process")
		r.readCommand(p, strings.Fields(found[1]))
	}
}
