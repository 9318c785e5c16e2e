package configfile

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/framework/settings/internal/catalog"
)

var (
	flagWord     = regexp.MustCompile(`^--?([A-Za-z0-9][\w.-]*)`)
	embeddedFlag = regexp.MustCompile(`(?:^|[^-])--([a-z][a-z0-9-]+)(?:[=\s]|$)`)
	booleanWord  = regexp.MustCompile(`^(?i:true|false|yes|no|on|off|[01tf])$`)
	unitSyntax   = regexp.MustCompile(`^(?:[A-Z][a-z]\w*=|\[\w+\]$)`)
	shellSyntax  = regexp.MustCompile(`^(?:\d?>|[&|#<])`)
)

// parseFlags parses a command line as Go's flag package does in etcd.
func (r *fileParser) parseFlags(args []string, p *processContext) []Setting {
	var found []Setting
	line := p.line
	for i := 0; i < len(args) && r.checkSettingCount(len(found)); i++ {
		word := flagWord.FindStringSubmatch(args[i])
		if word == nil {
			word = []string{"", ""}
		}
		rest := args[i][len(word[0]):]
		s := Setting{Name: word[1], Form: Flag, Given: "--" + word[1], Value: "true", Line: r.lines.locateText(args[i], line)}
		if slices.ContainsFunc(found, func(have Setting) bool { return have.Name == s.Name && have.Line == s.Line }) {
			s.Line = r.lines.locateText(args[i], s.Line+1)
		}
		entry := catalog.Lookup(s.Name)
		hasNext := i+1 < len(args)
		switch {
		case strings.HasPrefix(strings.TrimLeft(rest, "-"), placeholderStart):
			_, description := formatPlaceholders(rest)
			p.addUnseenSource("arguments from " + description)
			continue
		case args[i] == "--" && !hasNext:
			continue
		case templateMarker.MatchString(args[i]) && !strings.HasPrefix(rest, "="):
			s.Value = args[i]
		case s.Name == "" && booleanWord.MatchString(args[i]) && len(found) > 0 && strings.TrimLeft(args[i-1], "-") == found[len(found)-1].Name:
			previous := &found[len(found)-1]
			previous.SyntaxError = "a Boolean flag takes its value after =, so the next word is a stray argument"
			if (Setting{Value: args[i]}).IsTrue() || strings.EqualFold(args[i], "false") {
				previous.SyntaxError += "; write " + previous.Given + "=" + strings.ToLower(args[i])
			}
			continue
		case s.Name == "":
			s = r.newStrayArgument(args[i], i, line)
		case strings.HasPrefix(rest, "="):
			s.Value = rest[1:]
		case rest != "":
			s.Value, s.SyntaxError = "", "the name and the value are one argument without = between them"
		case entry.Kind == catalog.Boolean:
		case entry.Role == catalog.Unlisted && (!hasNext || strings.HasPrefix(args[i+1], "-")):
		case !hasNext:
			s.Value, s.SyntaxError = "", "it needs a value"
		default:
			i++
			s.Value = args[i]
		}
		s.Value, s.Unresolved = formatPlaceholders(s.Value)
		found, line = append(found, s), max(line, s.Line)
	}
	return found
}

// newStrayArgument describes an argument that is not a flag. It omits the argument's text, which may be a secret.
func (r *fileParser) newStrayArgument(text string, index, previousLine int) Setting {
	s := Setting{Name: fmt.Sprintf("argument-%d", index+1), Form: Flag, Line: max(previousLine, r.lines.locateText(text, previousLine))}
	s.Given, s.SyntaxError = s.Name, "it is not a flag, and etcd takes nothing else"
	if strings.TrimSpace(text) == "" && r.lines.describeConfusableCharacter(s.Line) == "" && r.lines.describeConfusableCharacter(s.Line+1) != "" {
		s.Line++
	}
	switch {
	case text == "":
		s.SyntaxError = "it is an empty argument, as results from a variable that is not set"
	case text == `\` && strings.HasSuffix(r.lines.getLine(s.Line), `\\`):
		s.SyntaxError = "two backslashes do not continue a line, so one becomes an argument"
	case text == `\` || text[0] == ' ' && strings.Contains(r.lines.getLine(s.Line), `\`):
		s.SyntaxError = "this backslash does not continue the line, as when a space follows it, so it makes an argument"
	case unitSyntax.MatchString(text) && s.Line > previousLine:
		s.SyntaxError = fmt.Sprintf("the backslash at the end of line %d makes the next line an argument", r.lines.findPreviousLine(s.Line))
	case shellSyntax.MatchString(text):
		s.SyntaxError = "no shell reads this command, so a comment, a redirection or an operator becomes an argument"
	}
	return s
}

// listSwallowedFlags returns the flags that a missing value, quote or space has made part of the value of a setting.
func listSwallowedFlags(found []Setting) (swallowed []Setting) {
	for _, s := range found {
		if entry := catalog.Lookup(s.Name); entry.Role == catalog.Unlisted || s.Form == Variable && s.Name == s.Given {
			continue
		}
		for _, match := range embeddedFlag.FindAllStringSubmatch(strings.ReplaceAll(s.Value, " ", "  "), maxSettings) {
			if isEtcdOnlyName(match[1]) || catalog.Lookup(match[1]).Role != catalog.Unlisted && strings.HasPrefix(s.Value, "--"+match[1]) {
				swallowed = append(swallowed, Setting{
					Name: match[1], Form: Flag, Given: "--" + match[1], Line: s.Line,
					IgnoreReason: "etcd takes it as part of the value of " + s.Given,
				})
			}
		}
	}
	return swallowed
}

// ignoreDetachedFlags records the flags of a line that was meant to continue etcd's command.
func (r *fileParser) ignoreDetachedFlags(args []string, line int) {
	for _, s := range r.parseFlags(args, &processContext{line: line}) {
		if strings.HasPrefix(s.Given, "--") {
			s.SyntaxError, s.IgnoreReason = "", r.lines.describeBrokenContinuation(r.lines.locateText(args[0], line))
			r.addExtraSettings(s)
		}
	}
}
