package configfile

import (
	"regexp"
	"slices"
	"strings"
)

var (
	// iniEntry matches a heading or an option with its indented continuation lines, as Python's configparser reads them.
	iniEntry            = regexp.MustCompile(`(?m)^\S.*(?:\n(?:[ \t].*|[#;].*|$))*`)
	iniComment          = regexp.MustCompile(`(?m)(?:^|[ \t])[;#].*`)
	iniOption           = regexp.MustCompile(`(?s)^(\w+)[ \t]*[=:](.*)`)
	supervisordFormat   = regexp.MustCompile(`%%|%\(\w+\)\d*[sd]`)
	supervisordVariable = regexp.MustCompile(`(\w+)\s*=\s*("[^"]*"|'[^']*'|[^,\s]*)`)
	execlineComment     = regexp.MustCompile(`(?m)(?:^|[ \t])#.*`)
)

// readSupervisordConfig reads the [program:NAME] sections of a configuration of supervisord.
func (r *fileParser) readSupervisordConfig(src source) {
	if !r.checkScriptSize(src) {
		return
	}
	shared := processContext{kind: "supervisord program"}
	var program processContext
	var argv []string
	section, line, offset := "", src.line, 0
	text := iniComment.ReplaceAllString(src.text, "")
	for _, span := range iniEntry.FindAllStringIndex(text, -1) {
		line, offset = line+strings.Count(text[offset:span[0]], "\n"), span[0]
		entry := supervisordFormat.ReplaceAllStringFunc(text[span[0]:span[1]], expandSpecifier)
		switch option := iniOption.FindStringSubmatch(entry); {
		case strings.HasPrefix(entry, "["):
			r.readCommand(program, argv)
			section, program, argv = strings.TrimSpace(entry), shared, nil
			program.env = r.cloneEnvironment(shared.env)
		case option == nil && slices.ContainsFunc(argv, isEtcdProgram):
			for _, s := range r.parseFlags(splitQuoted(entry), &processContext{line: line}) {
				s.SyntaxError, s.IgnoreReason = "", "supervisord continues a command only on lines that are indented"
				r.addExtraSettings(s)
			}
		case option == nil:
		case option[1] == "command" && strings.HasPrefix(section, "[program:"):
			argv, program.line = splitQuoted(option[2]), line
		case option[1] == "environment":
			for _, pair := range supervisordVariable.FindAllStringSubmatch(option[2], -1) {
				program.setVariable(pair[1], strings.Trim(pair[2], `"'`), line)
			}
			if section == "[supervisord]" {
				shared.env = program.env
			}
		}
	}
	r.readCommand(program, argv)
}

// readExeclineScript reads a run script of s6. It is one command line, in which each program runs the rest.
func (r *fileParser) readExeclineScript(src source) {
	if !r.checkScriptSize(src) {
		return
	}
	p := processContext{kind: "execline script", line: src.line}
	words := splitQuoted(strings.ReplaceAll(execlineComment.ReplaceAllString(src.text, ""), "\\\n", ""))
	// Only a substitution, which is not evaluated here, gives $NAME a meaning.
	for i, word := range words {
		words[i] = r.expandVariables(word, &p, nil)
	}
	for depth := 0; len(words) > 0 && (depth > 0 || !isEtcdProgram(words[0])); {
		w, wraps := wrappers[getProgramName(words[0])]
		switch {
		case words[0] == "{":
			depth++
		case words[0] == "}":
			depth--
		case depth > 0:
		case words[0] == "export" && len(words) > 2:
			p.setVariable(words[1], words[2], src.line)
			words = words[2:]
		case wraps:
			words = w.unwrapCommand(getProgramName(words[0]), words[1:], &p)
			continue
		case (words[0] == "cd" || words[0] == "umask") && len(words) > 1:
			words = words[1:]
		}
		words = words[1:]
	}
	r.readCommand(p, words)
}
