package configfile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const envFileKind = "env file"

var (
	variableName     = regexp.MustCompile(`^[A-Za-z_][\w.-]*$`)
	assignment       = regexp.MustCompile(`^[ \t]*(export[ \t]+)?([A-Za-z_][\w.-]*)[ \t]*=`)
	nextAssignment   = regexp.MustCompile(`[ \t;]ETCD_\w+=`)
	flagWithoutValue = regexp.MustCompile(`^--?[a-z][\w-]*$`)
	// valueText matches the text of a value: quoted parts, which may span lines, and then the rest of the continued line.
	valueText       = regexp.MustCompile(`^((?:[ \t]*(?:"(?s:[^"\\]|\\.)*"|'[^']*'))*)((?:\\(?s:.)|.)*)`)
	quotedValue     = regexp.MustCompile(`"(?s:[^"\\]|\\.)*"|'[^']*'`)
	trailingComment = regexp.MustCompile(`[ \t]+(#.*)?$`)
	escapeSequence  = regexp.MustCompile(`(?s)\\(.)`)
	reference       = regexp.MustCompile(`\$(?:\$|\w+|\{(\w+)(?:(:?[-?+])((?:[^{}]|\{[^{}]*\})*))?\}|\(\([^()]*\)\)|\([^()]*\))|` + "`[^`]*`")
)

// readEnvFileOrScript reads a file that begins with NAME=value. It is a script if the shell's rules start etcd.
func (r *fileParser) readEnvFileOrScript(src source) {
	script := r.tryReading(func(attempt *fileParser) { attempt.readScriptFile(src) })
	envFile := r.tryReading(func(attempt *fileParser) { attempt.readEnvFile(src, AutoDetect) })
	startsEtcd := len(script.servers) > 0 && script.servers[0].Kind != envFileKind
	switch {
	case startsEtcd && envFile.err == nil && envFile.hasServer() && script.hasUnusualAssignment():
		r.recordError(fmt.Errorf("the file from line %d on is valid both as an env file and as a script that starts etcd, with different settings: "+
			"give --format %s or --format %s", src.line, Env, Shell))
	case startsEtcd || envFile.err != nil && (script.hasServer() || hereDocument.MatchString(src.text) || script.err != nil && startsEtcdLine.MatchString(src.text)):
		r.adoptReading(script)
	default:
		r.adoptReading(envFile)
	}
}

// hasUnusualAssignment reports whether a script gives etcd nothing, loses a variable, or sets one
// to a flag as in "ETCD_OPTS=--name etcd".
func (r *fileParser) hasUnusualAssignment() bool {
	hasSetting := slices.ContainsFunc(r.servers[0].Settings, func(s Setting) bool { return s.Name != s.Given })
	return !hasSetting || slices.ContainsFunc(slices.Concat(r.servers[0].Settings, r.extraSettings), func(s Setting) bool {
		return s.Form == Variable && (s.IgnoreReason != "" || flagWithoutValue.MatchString(s.Value))
	})
}

// readEnvFile reads an env file. With AutoDetect, it applies the rules of Env and reports where systemd's differ.
func (r *fileParser) readEnvFile(src source, format Format) {
	p := processContext{kind: envFileKind, line: src.line}
	if format == AutoDetect && exportLine.MatchString(src.text) {
		format = Env // systemd does not accept export.
	}
	r.applyEnvFile(src, format, &p)
	r.addServerFromVariables(p)
}

// applyEnvFile sets the variables of an env file in p.
func (r *fileParser) applyEnvFile(src source, format Format, p *processContext) {
	for rest, line := src.text, src.line; rest != "" && r.checkSettingCount(len(p.env)); {
		entry, _, _ := strings.Cut(rest, "\n")
		start := assignment.FindStringSubmatch(entry)
		switch {
		case strings.TrimSpace(entry) == "" || isComment(entry) || sectionHeading.MatchString(entry):
		case start == nil && format == SystemdEnv && argumentsStart.MatchString(entry):
			r.ignoreDetachedFlags(splitQuoted(entry), line)
		case start == nil:
			r.recordError(fmt.Errorf("line %d is not NAME=value, and the file is not a script that starts etcd", line))
		case format == DockerEnv && start[1] == "":
			p.setVariable(start[2], entry[len(start[0]):], line)
		default:
			parts := valueText.FindStringSubmatch(rest[len(start[0]):])
			entry = start[0] + parts[0]
			r.applyAssignment(envAssignment{name: start[2], isExported: start[1] != "", quoted: parts[1], bare: parts[2], line: line}, format, p)
		}
		rest, line = strings.TrimPrefix(rest[len(entry):], "\n"), line+1+strings.Count(entry, "\n")
	}
}

// envAssignment is one NAME=value of an env file, whose value is split into its quoted start and its remainder.
type envAssignment struct {
	name, quoted, bare string
	isExported         bool
	line               int
}

func (r *fileParser) applyAssignment(a envAssignment, format Format, p *processContext) {
	uncommented := trailingComment.ReplaceAllString(strings.ReplaceAll(a.bare, "\\\n", " "), "")
	switch {
	case nextAssignment.MatchString(uncommented):
		r.recordError(fmt.Errorf("line %d: the value of %s contains another assignment: put each variable on its own line, "+
			"without a backslash at the end", a.line, a.name))
	case strings.Count(uncommented, `"`)%2 == 1 || strings.HasPrefix(strings.TrimSpace(uncommented), "'") || nextAssignmentLine.MatchString(a.quoted):
		r.recordError(fmt.Errorf("line %d: the quotes around the value of %s do not close at its end", a.line, a.name))
	case a.isExported && (format == SystemdEnv || format == DockerEnv):
		s := r.newVariableSetting(a.name, variable{a.decodeForSystemd(), a.line})
		s.IgnoreReason = "only a shell and Compose accept the word export in an env file"
		r.addExtraSettings(s)
	case format == SystemdEnv:
		p.setVariable(a.name, a.decodeForSystemd(), a.line)
	default:
		value := r.decodeForCompose(a, p)
		p.setVariable(a.name, value, a.line)
		if format == AutoDetect && isSettingVariable(a.name) && value != a.decodeForSystemd() && !slices.ContainsFunc(p.unseen, isDialectWarning) {
			p.addUnseenSource(fmt.Sprintf("%s. Line %d is read as a shell or Compose would, but systemd expands no $NAME "+
				"and takes a comment as part of the value; give --format %s or --format %s", dialectWarning, a.line, SystemdEnv, Env))
		}
	}
}

const dialectWarning = "which program reads this file"

var (
	exportLine         = regexp.MustCompile(`(?m)^[ \t]*export[ \t]`)
	nextAssignmentLine = regexp.MustCompile(`\n(?:export )?ETCD_\w+=`)
	startsEtcdLine     = regexp.MustCompile(`(?m)^[ \t]*(?:exec |nohup )?(?:\S*/)?etcd[ \t]`)
)

func isDialectWarning(description string) bool { return strings.HasPrefix(description, dialectWarning) }

// decodeForSystemd returns the value by the rules of EnvironmentFile=, which has neither expansion nor trailing comments.
func (a envAssignment) decodeForSystemd() string {
	var value strings.Builder
	for _, part := range quotedValue.FindAllString(strings.ReplaceAll(a.quoted, "\\\n", ""), -1) {
		value.WriteString(unquote(part))
	}
	return value.String() + escapeSequence.ReplaceAllString(strings.Trim(strings.ReplaceAll(a.bare, "\\\n", ""), " \t"), "$1")
}

// decodeForCompose returns the value by the rules of Compose, which include what env files use of the shell's.
func (r *fileParser) decodeForCompose(a envAssignment, p *processContext) string {
	var value strings.Builder
	for _, part := range quotedValue.FindAllString(strings.ReplaceAll(a.quoted, "\\\n", ""), -1) {
		if part[0] == '"' {
			value.WriteString(r.expandVariables(unquote(part), p, p.env))
		} else {
			value.WriteString(unquote(part))
		}
	}
	bare := strings.TrimLeft(trailingComment.ReplaceAllString(strings.ReplaceAll(a.bare, "\\\n", ""), ""), " \t")
	if a.quoted != "" && strings.HasPrefix(bare, "#") {
		bare = ""
	}
	return value.String() + r.expandVariables(bare, p, p.env)
}

// expandVariables expands $NAME, ${NAME} and ${NAME:-default} from known, as Compose and Docker do.
func (r *fileParser) expandVariables(text string, p *processContext, known map[string]variable) string {
	return reference.ReplaceAllStringFunc(text, func(whole string) string {
		parts := reference.FindStringSubmatch(whole)
		name, operator, fallback := parts[1], parts[2], parts[3]
		switch {
		case whole == "$$":
			return "$"
		case strings.HasPrefix(whole, "$(("):
			return r.evaluateArithmetic(whole, known)
		case whole[0] == '`' || whole[1] == '(':
			return newPlaceholder("a command's output")
		case name == "":
			name = whole[1:]
		}
		v, isSet := known[name]
		switch {
		case strings.HasSuffix(operator, "-") && (!isSet || v.value == "" && operator == ":-"):
			p.addUnseenSource("$" + name + " in the host's environment; the file's default stands in for it")
			return r.expandVariables(fallback, p, known)
		case !isSet || strings.HasSuffix(operator, "+"):
			return newPlaceholder("$" + name)
		}
		return r.countExpansion(v.value)
	})
}
