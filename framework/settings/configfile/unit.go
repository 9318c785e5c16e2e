package configfile

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing/iotest"

	"github.com/coreos/go-systemd/v22/unit"
)

var (
	specifier     = regexp.MustCompile(`%[%A-Za-z]`)
	unitReference = regexp.MustCompile(`\$\$|\$\{\w+\}`)
	unitSplitWord = regexp.MustCompile(`^\$\w+$`)
	// managerVariable matches the variables that systemd itself gives a service.
	managerVariable = regexp.MustCompile(`^(?:HOME|USER|LOGNAME|PATH|SHELL|INVOCATION_ID|\w+_DIRECTORY)$`)
)

// unitDirective is one logical line of a unit. A line without = has only a Name.
type unitDirective struct {
	unit.UnitOption
	line int
}

// parseUnit returns the directives of a unit. It adds what go-systemd lacks: line numbers, comments between continued lines,
// and skipping a line without =.
func parseUnit(src source) (directives []unitDirective, err error) {
	var text strings.Builder
	var lines []source
	var offsets []int
	for i, line := range strings.Split(src.text, "\n") {
		if isComment(line) {
			continue
		}
		if strings.HasSuffix(line, `\\`) {
			line += " " // An escaped backslash does not continue a line.
		}
		lines, offsets = append(lines, source{line, src.line + i}), append(offsets, text.Len())
		text.WriteString(line + "\n")
	}
	section, next := "", 0
	skipToDirective := func() {
		for ; next < len(lines); next++ {
			if heading := sectionHeading.FindStringSubmatch(lines[next].text); heading != nil {
				section = heading[1]
			} else if strings.TrimSpace(lines[next].text) != "" {
				return
			}
		}
	}
	for next < len(lines) {
		// The library refuses lines over 2 KiB, which systemd accepts, but only if that much is buffered.
		remainder := io.MultiReader(strings.NewReader("["+section+"]\n"), strings.NewReader(text.String()[offsets[next]:]))
		options, _ := unit.DeserializeOptions(iotest.OneByteReader(remainder)) // It stops at the line that is examined below.
		for _, option := range options {
			if skipToDirective(); next >= len(lines) || strings.HasPrefix(strings.TrimSpace(lines[next].text), "[") {
				break
			}
			directive := unitDirective{*option, lines[next].line}
			directive.Value = strings.TrimSpace(strings.ReplaceAll(option.Value, "\\\n", " "))
			directives, next = append(directives, directive), next+1+strings.Count(option.Value, "\n")
		}
		if skipToDirective(); next < len(lines) {
			name := strings.TrimSpace(lines[next].text)
			if strings.HasPrefix(name, "[") {
				return nil, fmt.Errorf("line %d: systemd refuses this section heading", lines[next].line)
			}
			directives, next = append(directives, unitDirective{unit.UnitOption{Section: section, Name: name}, lines[next].line}), next+1
		}
	}
	return directives, nil
}

// unitService is the state of a service after its directives have been applied in order.
type unitService struct {
	processContext
	commands           []unitDirective
	envFiles, unset    []string
	isOneshot          bool
	followsEtcdCommand bool
}

// readSystemdUnit reads a systemd service, a drop-in for one, or both as `systemctl cat` prints them.
func (r *fileParser) readSystemdUnit(src source) {
	if !r.checkScriptSize(src) {
		return
	}
	directives, err := parseUnit(src)
	r.recordError(err)
	service := unitService{kind: "systemd unit", line: src.line}
	for _, directive := range directives {
		directive.Value = specifier.ReplaceAllStringFunc(directive.Value, expandSpecifier)
		r.applyDirective(directive, &service)
	}
	p := service.processContext
	for _, name := range service.envFiles {
		if content, isInInput := r.findFile(p, strings.TrimPrefix(name, "-")); isInInput {
			r.applyEnvFile(content, SystemdEnv, &p)
		} else {
			p.addUnseenSource("variables from EnvironmentFile=" + name + ", which override those of the unit")
		}
	}
	for _, name := range service.unset {
		delete(p.env, name)
	}
	for i, command := range service.commands {
		p.line = command.line
		if hasUnclosedQuote(command.Value) {
			r.recordError(fmt.Errorf("line %d: a quote in ExecStart= is not closed, so systemd refuses the unit", command.line))
		}
		if i > 0 && !service.isOneshot {
			r.addExtraSettings(Setting{Name: "ExecStart", Form: Flag, Given: "ExecStart", Line: command.line, LaunchError: fmt.Sprintf(
				"systemd refuses a second ExecStart= after that of line %d, unless an empty ExecStart= comes before it", service.commands[0].line)})
		}
		if service.isOneshot || i == len(service.commands)-1 {
			r.readCommand(p, r.expandUnitCommand(command.Value, p))
		}
	}
	if !r.hasServer() && (len(service.commands) == 0 || entryPoint.MatchString(strings.Fields(service.commands[0].Value)[0])) {
		p.addUnseenSource("the command line that starts etcd")
		if r.addServerFromVariables(p); !r.hasServer() && len(r.extraSettings) > 0 {
			r.addServer(p, nil)
		}
	}
}

func (r *fileParser) applyDirective(d unitDirective, service *unitService) {
	followsEtcdCommand := service.followsEtcdCommand
	service.followsEtcdCommand = false
	text := strings.TrimSuffix(d.Name+"="+d.Value, "=")
	switch {
	case templateMarker.MatchString(d.Name):
		r.recordError(errTemplate)
	case strings.HasPrefix(d.Name, "-") && followsEtcdCommand:
		r.ignoreDetachedFlags(splitQuoted(text), d.line)
		service.followsEtcdCommand = true
	case d.Name == "Environment" && d.Section != "Service":
		r.ignoreAssignments(d.Value, d.line, "systemd reads Environment= only in the section [Service]")
	case d.Name != "Environment" && strings.EqualFold(d.Name, "Environment"):
		r.ignoreAssignments(d.Value, d.line, "the names of directives are case-sensitive, so systemd does not take this for Environment=")
	case hasEtcdPrefix(strings.TrimLeft(d.Name, `"'`)):
		r.ignoreAssignments(text, d.line, "systemd ignores this line, because it is not part of an Environment= directive")
	case d.Section != "Service":
	case d.Name == "Type":
		service.isOneshot = d.Value == "oneshot"
	case d.Name == "Environment" && d.Value == "":
		service.env = nil
	case d.Name == "Environment":
		r.applyEnvironment(d, service)
	case d.Name == "UnsetEnvironment":
		service.unset = append(service.unset, splitQuoted(d.Value)...)
	case d.Name == "EnvironmentFile" && d.Value == "":
		service.envFiles = nil
	case d.Name == "EnvironmentFile":
		service.envFiles = append(service.envFiles, d.Value)
	case d.Name == "PassEnvironment":
		service.addUnseenSource("variables from PassEnvironment=")
	case d.Name == "ExecStart" && d.Value == "":
		if len(service.commands) == 0 {
			service.addUnseenSource("variables from the unit that this drop-in overrides")
		}
		service.commands = nil
	case d.Name == "ExecStart":
		service.commands, service.followsEtcdCommand = append(service.commands, d), strings.Contains(d.Value, "etcd")
	}
}

func (r *fileParser) applyEnvironment(d unitDirective, service *unitService) {
	words := quotedWord.FindAllString(d.Value, -1)
	for i, word := range words {
		if hasUnclosedQuote(word) {
			r.ignoreAssignments(strings.Join(words[i:], " "), d.line, "a quote is not closed, so systemd ignores the rest of the directive")
			return
		}
		name, value, assigns := strings.Cut(splitQuoted(word)[0], "=")
		switch {
		case assigns && variableName.MatchString(name):
			service.setVariable(name, value, d.line)
		case isEtcdOnlyFlag(name):
			s := r.parseFlags([]string{name + "=" + value}, &processContext{line: d.line})[0]
			s.IgnoreReason = "Environment= splits at spaces, so a value with spaces needs quotes around the whole assignment"
			r.addExtraSettings(s)
		case isSettingVariable(name):
			r.ignoreAssignments(name, d.line, "Environment= takes NAME=value, with no space around =")
		}
	}
}

// ignoreAssignments records the ETCD_ variables in text as never reaching etcd.
func (r *fileParser) ignoreAssignments(text string, line int, reason string) {
	for _, pair := range splitQuoted(text) {
		if name, value, _ := strings.Cut(strings.TrimLeft(pair, `"'`), "="); hasEtcdPrefix(name) && variableName.MatchString(name) {
			s := r.newVariableSetting(name, variable{value, line})
			s.IgnoreReason = reason
			r.addExtraSettings(s)
		}
	}
}

func expandSpecifier(specifier string) string {
	if specifier == "%%" {
		return "%"
	}
	return newPlaceholder("specifier " + specifier)
}

// expandUnitCommand expands ExecStart=: ${NAME} within a word, and $NAME on its own into several.
func (r *fileParser) expandUnitCommand(line string, p processContext) []string {
	command := strings.TrimLeft(line, "-@+!:")
	prefixes := line[:len(line)-len(command)]
	words := splitQuoted(command)
	if strings.Contains(prefixes, "@") && len(words) > 1 {
		words = slices.Delete(words, 1, 2)
	}
	if strings.Contains(prefixes, ":") {
		return words
	}
	lookup := func(reference string) string {
		if reference == "$$" {
			return "$"
		}
		name := strings.Trim(reference, "${}")
		if v, isSet := p.env[name]; isSet || len(p.unseen) == 0 && !managerVariable.MatchString(name) {
			return r.countExpansion(v.value)
		}
		return newPlaceholder("$" + name)
	}
	var argv []string
	for _, word := range words {
		if unitSplitWord.MatchString(word) {
			argv = append(argv, splitQuoted(lookup(word))...)
		} else {
			argv = append(argv, unitReference.ReplaceAllStringFunc(word, lookup))
		}
	}
	return argv
}
