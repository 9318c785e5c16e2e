package configfile

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

func (sh *shellInterpreter) setVariable(name string, v shellVariable) {
	if _, noted := sh.previousValues[name]; !noted {
		sh.previousValues[name] = sh.variables[name]
	}
	sh.variables[name] = v
	if len(v.values) == 1 && len(sh.secrets) < maxSettings && isSecret(name) && !hasPlaceholder(v.values[0]) {
		sh.secrets = append(sh.secrets, v.values[0])
	}
}

func (sh *shellInterpreter) markUndetermined(name, description string) {
	sh.setVariable(name, shellVariable{values: []string{newPlaceholder(description)}, exported: sh.variables[name].exported, line: sh.line})
}

func (sh *shellInterpreter) interpretAssignment(a *syntax.Assign, export bool) {
	v := sh.variables[a.Name.Value]
	v.exported = v.exported || export || sh.exportAll
	switch {
	case a.Naked && v.values == nil && export && isSettingVariable(a.Name.Value):
		v.values = []string{newPlaceholder("$" + a.Name.Value)}
	case a.Naked:
	case a.Index != nil:
		v.values, v.isArray = []string{newPlaceholder("an array that is set by index")}, false
	case a.Array != nil:
		values := []string{}
		if a.Append {
			sh.countExpansion(strings.Join(v.values, " "))
			values = append(values, v.values...)
		}
		for _, element := range a.Array.Elems {
			values = append(values, sh.expandFields(element.Value)...)
		}
		v.values, v.isArray = values, true
	case a.Append:
		v.values, v.isArray = []string{sh.countExpansion(strings.Join(v.values, " ")) + sh.expandWord(a.Value, expand.AssignValue)}, false
	default:
		v.values, v.isArray = []string{sh.expandWord(a.Value, expand.AssignValue)}, false
	}
	if !a.Naked {
		v.line = sh.getLineNumber(a)
	}
	sh.setVariable(a.Name.Value, v)
}

func (sh *shellInterpreter) interpretDeclaration(decl *syntax.DeclClause) {
	export := decl.Variant.Value == "export"
	for _, a := range decl.Args {
		if a.Name != nil {
			if _, isShadowed := sh.shadowedValues[a.Name.Value]; decl.Variant.Value == "local" && sh.shadowedValues != nil && !isShadowed {
				sh.shadowedValues[a.Name.Value] = sh.variables[a.Name.Value]
			}
			sh.interpretAssignment(a, export)
			continue
		}
		word := sh.expandWord(a.Value, expand.AssignValue)
		switch name, value, assigns := strings.Cut(word, "="); {
		case strings.HasPrefix(word, "-"):
			export = export || strings.Contains(word, "x")
		case assigns && variableName.MatchString(name):
			sh.setVariable(name, shellVariable{values: []string{value}, exported: export || sh.variables[name].exported, line: sh.line})
		default:
			sh.addUnseenSource("variables that the script exports under computed names")
		}
	}
}

func (sh *shellInterpreter) interpretCall(call *syntax.CallExpr, redirects []*syntax.Redirect) (ends bool) {
	argv := sh.expandFields(call.Args...)
	if len(argv) == 0 {
		for _, a := range call.Assigns {
			sh.interpretAssignment(a, false)
		}
		return false
	}
	if sh.followsServer && flagWord.MatchString(argv[0]) {
		sh.ignoreDetachedFlags(argv, sh.line)
		return false
	}
	sh.followsServer = false
	sh.trackWrittenFiles(argv, redirects)
	switch name, args := argv[0], argv[1:]; {
	case templateMarker.MatchString(name):
		sh.recordError(errTemplate)
	case sh.functions[name] != nil:
		sh.callFunction(name, args)
	case name == "exit":
		return true
	case name == "." || name == "source" || name == "eval":
		return sh.includeScript(name, args)
	case name == "set":
		sh.setOptions(args)
	case name == "shift":
		sh.markUndetermined("@", "shifted arguments")
	case name == "unset":
		for _, variableName := range args {
			sh.setVariable(variableName, shellVariable{})
		}
	case name == "read" || name == "mapfile" || name == "readarray" || name == "printf" && slices.Contains(args, "-v"):
		for _, variableName := range args {
			sh.markUndetermined(variableName, "input that the script reads")
		}
	default:
		serverCount := len(sh.servers)
		sh.readCommand(sh.buildChildProcess(call.Assigns), argv)
		sh.followsServer = len(sh.servers) > serverCount
		return name == "exec" && len(args) > 0
	}
	return false
}

// includeScript interprets the text of eval or a sourced file, if the input determines it.
func (sh *shellInterpreter) includeScript(command string, args []string) (ends bool) {
	src, isKnown := source{strings.Join(args, " "), sh.line}, len(args) > 0 && !strings.HasPrefix(args[0], placeholderStart)
	if isKnown && command != "eval" {
		src, isKnown = sh.findFile(sh.processContext, args[0])
	}
	if !isKnown {
		sh.addUnseenSource("whatever the script takes in with `" + command + "`")
		return false
	}
	return sh.interpretSource(src) && command == "eval"
}

// callFunction interprets the body of a function. A recursive call is skipped.
func (sh *shellInterpreter) callFunction(name string, args []string) {
	body, outerShadowed := sh.functions[name], sh.shadowedValues
	sh.expandedBytes += int(body.End().Offset() - body.Pos().Offset())
	delete(sh.functions, name)
	sh.shadowedValues = map[string]shellVariable{"@": sh.variables["@"]}
	sh.setVariable("@", shellVariable{values: append([]string{}, args...), isArray: true})
	if hasReturnCommand(body) {
		sh.interpretBranch(true, body)
	} else {
		sh.interpretStatements(body)
	}
	for variableName, v := range sh.shadowedValues {
		sh.setVariable(variableName, v)
	}
	sh.functions[name], sh.shadowedValues = body, outerShadowed
}

// hasReturnCommand reports whether a function may end early, which makes its assignments conditional.
func hasReturnCommand(body *syntax.Stmt) (found bool) {
	syntax.Walk(body, func(node syntax.Node) bool {
		call, isCall := node.(*syntax.CallExpr)
		found = found || isCall && len(call.Args) > 0 && call.Args[0].Lit() == "return"
		return !found
	})
	return found
}

func (sh *shellInterpreter) setOptions(args []string) {
	for i, arg := range args {
		switch {
		case arg == "--" || i == 0 && !strings.ContainsAny(arg[:min(1, len(arg))], "+-"):
			sh.setVariable("@", shellVariable{values: slices.DeleteFunc(args[i:], func(a string) bool { return a == "--" }), isArray: true})
			return
		case arg == "allexport":
			sh.exportAll = strings.HasPrefix(args[i-1], "-")
		case strings.Contains(arg, "a") && strings.ContainsAny(arg[:1], "+-"):
			sh.exportAll = arg[0] == '-'
		}
	}
}

// trackWrittenFiles records a command's here-document, and the file that it is written to. It forgets a file that the
// command changes in another way, since its content is then unknown.
func (sh *shellInterpreter) trackWrittenFiles(argv []string, redirects []*syntax.Redirect) {
	var document source
	key, appends := fmt.Sprint("line ", sh.line), false
	command := slices.DeleteFunc(slices.Clone(argv), func(word string) bool { return word == "sudo" || strings.HasPrefix(word, "-") })
	if len(command) == 0 {
		return
	}
	for _, redirect := range redirects {
		switch {
		case redirect.Hdoc != nil:
			document = source{sh.expandHereDocument(redirect), sh.getLineNumber(redirect.Hdoc)}
		case (redirect.Op == syntax.RdrOut || redirect.Op == syntax.AppOut) && redirect.N == nil:
			key, appends = path.Clean(sh.expandWord(redirect.Word, expand.AssignValue)), redirect.Op == syntax.AppOut
		}
	}
	if len(command) > 1 && (command[0] == "tee" || command[0] == "sed") {
		key, appends = path.Clean(command[len(command)-1]), slices.Contains(argv, "-a")
	}
	previous, wasWritten := sh.writtenFiles[key]
	delete(sh.writtenFiles, key)
	delete(sh.hereDocuments, key)
	switch {
	case document.text == "":
	case command[0] != "cat" && command[0] != "tee":
		sh.hereDocuments[key] = document
	case appends && wasWritten:
		document = source{sh.countExpansion(previous.text) + document.text, previous.line}
		sh.hereDocuments[key], sh.writtenFiles[key] = document, document
	case appends:
		sh.hereDocuments[key] = document
	default:
		sh.hereDocuments[key], sh.writtenFiles[key] = document, document
	}
}

func (sh *shellInterpreter) expandHereDocument(redirect *syntax.Redirect) string {
	text := redirect.Hdoc.Lit()
	if delimiter := redirect.Word.Lit(); delimiter != "" && !strings.Contains(delimiter, `\`) {
		text = sh.expandWord(redirect.Hdoc, expand.Document)
	}
	if redirect.Op == syntax.DashHdoc {
		text = leadingTabs.ReplaceAllString(text, "")
	}
	delimiter := strings.Join(sh.expandFields(redirect.Word), "")
	for line := range strings.SplitSeq(text, "\n") {
		if line != delimiter && strings.TrimRight(line, " \t") == delimiter {
			sh.recordError(fmt.Errorf("line %d: a space follows the delimiter of the here-document that starts here, so it does not end", sh.line))
		}
	}
	return sh.countExpansion(text)
}

// buildChildProcess returns the process of a command that is prefixed with these assignments.
func (sh *shellInterpreter) buildChildProcess(assigns []*syntax.Assign) processContext {
	p := sh.processContext
	p.env, p.unexported = nil, nil
	for _, name := range slices.Sorted(maps.Keys(sh.variables)) {
		sh.countExpansion(name)
		switch v := sh.variables[name]; {
		case len(v.values) == 0:
		case v.exported:
			p.setVariable(name, v.values[0], v.line)
		case isSettingVariable(name) && !sh.lines.isReferenced[name] && len(sh.unseen) == 0:
			s := sh.newVariableSetting(name, variable{v.values[0], v.line})
			s.IgnoreReason = "the script does not export this variable, so etcd does not inherit it"
			p.unexported = append(p.unexported, s)
		}
	}
	for _, a := range assigns {
		p.setVariable(a.Name.Value, sh.expandWord(a.Value, expand.AssignValue), sh.getLineNumber(a))
	}
	return p
}
