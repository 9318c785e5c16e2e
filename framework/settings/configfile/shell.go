package configfile

import (
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/etcdconform/etcdconform/framework/settings/internal/catalog"
)

const scriptKind = "shell script"

var (
	mentionsEtcd    = regexp.MustCompile(`(?i)\betcd(\s|"|$)`)
	execlineShebang = regexp.MustCompile(`^\s*#!.*\bexeclineb\b`)
)

type shellVariable struct {
	// values is nil if the variable is not set. It has one element, unless isArray is set.
	values            []string
	isArray, exported bool
	line              int
}

// shellInterpreter tracks a script's variables up to the command that starts etcd. It executes nothing.
type shellInterpreter struct {
	*fileParser
	processContext
	// firstLine is the line of the file at which the script starts.
	firstLine int
	variables map[string]shellVariable
	exportAll bool
	// previousValues holds the previous value of each variable that the innermost branch changed.
	previousValues map[string]shellVariable
	// shadowedValues holds the variables that the current function has declared local.
	shadowedValues map[string]shellVariable
	functions      map[string]*syntax.Stmt
	// hereDocuments holds those that the script writes to a file or passes to a command, by path or by position.
	hereDocuments map[string]source
	// followsServer is set while the last command was etcd, or a line of flags after it.
	followsServer bool
}

func (r *fileParser) newShellInterpreter(p processContext, firstLine int) *shellInterpreter {
	sh := &shellInterpreter{
		fileParser: r, processContext: p, firstLine: firstLine, variables: map[string]shellVariable{},
		previousValues: map[string]shellVariable{}, functions: map[string]*syntax.Stmt{}, hereDocuments: map[string]source{},
	}
	for name, v := range r.cloneEnvironment(p.env) {
		sh.variables[name] = shellVariable{values: []string{v.value}, exported: true, line: v.line}
	}
	return sh
}

// readScript looks for etcd in a script that another format holds. params begins with $0.
func (r *fileParser) readScript(src source, p processContext, params []string) {
	sh := r.newShellInterpreter(p, src.line)
	if len(params) > 0 {
		sh.variables["0"], sh.variables["@"] = shellVariable{values: params[:1]}, shellVariable{values: params[1:], isArray: true}
	}
	sh.interpretSource(src)
}

// readScriptFile reads a file that is a script. If that does not start etcd itself, it may still configure it.
func (r *fileParser) readScriptFile(src source) {
	if execlineShebang.MatchString(src.text) {
		r.readExeclineScript(src)
		return
	}
	sh := r.newShellInterpreter(processContext{kind: scriptKind}, src.line)
	sh.interpretSource(src)
	// An init system calls the functions of its scripts, or starts the program that their variables name.
	for _, name := range slices.Sorted(maps.Keys(sh.functions)) {
		if !r.hasServer() {
			sh.callFunction(name, []string{newPlaceholder("a function's arguments")})
		}
	}
	p := sh.buildChildProcess(nil)
	if command := sh.variables["command"]; !r.hasServer() && len(command.values) == 1 {
		p.addUnseenSource("variables from the service's file in conf.d")
		r.readCommand(p, append(command.values[:1:1], splitQuoted(strings.Join(sh.variables["command_args"].values, " "))...))
	}
	if !r.hasServer() {
		r.readEmbeddedSources(slices.SortedFunc(maps.Values(sh.hereDocuments), func(a, b source) int { return a.line - b.line }))
	}
	if !r.hasServer() && slices.ContainsFunc(slices.Collect(maps.Keys(p.env)), isSettingVariable) {
		p.kind, p.unexported = envFileKind, nil
		p.addUnseenSource("the command line that starts etcd")
		r.addServerFromVariables(p)
	}
}

// isSettingVariable reports whether name is the variable of a setting, and not a name that scripts commonly use otherwise.
func isSettingVariable(name string) bool {
	role := catalog.Lookup(convertVariableName(name)).Role
	return hasEtcdPrefix(name) && role != catalog.Unlisted && role != catalog.Retired && name != "ETCD_VERSION"
}

// interpretSource interprets a script, and reports whether it ends the shell.
func (sh *shellInterpreter) interpretSource(src source) (ends bool) {
	if !sh.checkScriptSize(src) {
		return false
	}
	parsed, err := syntax.NewParser().Parse(strings.NewReader(src.text), "")
	if err != nil {
		if mentionsEtcd.MatchString(src.text) {
			sh.recordError(newShellSyntaxError(err, src))
		}
		return false
	}
	outerLine := sh.firstLine
	sh.firstLine = src.line
	defer func() { sh.firstLine = outerLine }()
	return sh.interpretStatements(parsed.Stmts...)
}

// newShellSyntaxError omits the parser's own message, unless it is one that cannot quote the script.
func newShellSyntaxError(err error, src source) error {
	parseError, _ := errors.AsType[syntax.ParseError](err)
	cause := ""
	switch {
	case strings.Contains(parseError.Text, "nesting is deeper"):
		return limitError(fmt.Sprintf("a command is nested deeper than the limit of %d levels", maxDepth))
	case strings.HasPrefix(parseError.Text, "reached EOF without"):
		cause = ": " + parseError.Text
	}
	return fmt.Errorf("line %d: a shell script that mentions etcd has a syntax error%s", src.line+max(int(parseError.Pos.Line()), 1)-1, cause)
}

func (sh *shellInterpreter) getLineNumber(node syntax.Node) int {
	return sh.firstLine + int(node.Pos().Line()) - 1
}

func (sh *shellInterpreter) countShellStep() bool {
	sh.shellStepCount++
	return sh.checkLimit(sh.shellStepCount <= maxShellSteps, "scripts have more commands and words after expansion than the limit of %d", maxShellSteps)
}

// interpretStatements interprets statements in order, and reports whether they end the script.
func (sh *shellInterpreter) interpretStatements(statements ...*syntax.Stmt) (ends bool) {
	sh.runNested(func() {
		ends = slices.ContainsFunc(statements, func(s *syntax.Stmt) bool {
			isDetached := sh.followsServer && isFlagLine(s)
			if ends && !isDetached || !sh.countShellStep() {
				return true
			}
			// The lines of flags after "exec etcd" are never reached, but must still be reported.
			ends = sh.interpretStatement(s) || ends
			return false
		}) || ends
	})
	return ends
}

func isFlagLine(statement *syntax.Stmt) bool {
	if binary, isBinary := statement.Cmd.(*syntax.BinaryCmd); isBinary {
		return isFlagLine(binary.X)
	}
	call, isCall := statement.Cmd.(*syntax.CallExpr)
	if !isCall || len(call.Args) == 0 {
		return false
	}
	literal, isLiteral := call.Args[0].Parts[0].(*syntax.Lit)
	return isLiteral && flagWord.MatchString(literal.Value)
}

func (sh *shellInterpreter) interpretStatement(statement *syntax.Stmt) (ends bool) {
	sh.line = sh.getLineNumber(statement)
	switch cmd := statement.Cmd.(type) {
	case *syntax.CallExpr:
		return sh.interpretCall(cmd, statement.Redirs) && !statement.Background
	case *syntax.DeclClause:
		sh.interpretDeclaration(cmd)
	case *syntax.ArithmCmd, *syntax.LetClause:
		syntax.Walk(cmd, func(node syntax.Node) bool {
			if word, isWord := node.(*syntax.Word); isWord && syntax.ValidName(word.Lit()) {
				sh.markUndetermined(word.Lit(), "an arithmetic command")
			}
			return true
		})
	case *syntax.Block:
		return sh.interpretStatements(cmd.Stmts...)
	case *syntax.Subshell:
		sh.interpretBranch(false, cmd.Stmts...)
	case *syntax.TimeClause:
		if cmd.Stmt != nil {
			sh.interpretStatements(cmd.Stmt)
		}
	case *syntax.BinaryCmd:
		if cmd.Op != syntax.AndStmt && cmd.Op != syntax.OrStmt {
			sh.interpretPipeline(cmd)
		} else if ends = sh.interpretStatements(cmd.X); !ends {
			sh.interpretBranch(true, cmd.Y)
		}
	case *syntax.IfClause:
		for ; cmd != nil; cmd = cmd.Else {
			sh.interpretBranch(true, slices.Concat(cmd.Cond, cmd.Then)...)
		}
	case *syntax.CaseClause:
		for _, item := range cmd.Items {
			sh.interpretBranch(true, item.Stmts...)
		}
	case *syntax.WhileClause:
		sh.interpretBranch(true, slices.Concat(cmd.Cond, cmd.Do)...)
	case *syntax.ForClause:
		if loop, overWords := cmd.Loop.(*syntax.WordIter); overWords {
			sh.markUndetermined(loop.Name.Value, "a loop variable")
		}
		sh.interpretBranch(true, cmd.Do...)
	case *syntax.FuncDecl:
		if cmd.Name != nil {
			sh.functions[cmd.Name.Value] = cmd.Body
		}
	}
	return ends
}

// interpretPipeline interprets both sides. In "cat <<EOF | tee FILE", the right side gets the here-document.
func (sh *shellInterpreter) interpretPipeline(pipeline *syntax.BinaryCmd) {
	left, right := *pipeline.X, *pipeline.Y
	if call, isCall := left.Cmd.(*syntax.CallExpr); isCall && len(call.Args) > 0 && call.Args[0].Lit() == "cat" {
		left.Redirs, right.Redirs = nil, slices.Concat(left.Redirs, right.Redirs)
	}
	sh.interpretBranch(false, &left)
	sh.interpretBranch(false, &right)
}

// interpretBranch interprets statements that may not run. Afterwards, the variables that they assign are undetermined if
// sharesScope is set, and otherwise restored.
func (sh *shellInterpreter) interpretBranch(sharesScope bool, statements ...*syntax.Stmt) {
	outer := sh.previousValues
	sh.previousValues = map[string]shellVariable{}
	ends := sh.interpretStatements(statements...)
	changed := sh.previousValues
	sh.previousValues = outer
	for name, before := range changed {
		after := sh.variables[name]
		sh.variables[name] = before
		if sharesScope && !ends && (after.exported != before.exported || !slices.Equal(after.values, before.values)) {
			sh.setVariable(name, mergeBranchValues(name, before, after))
		}
	}
}

// mergeBranchValues returns a variable that may have either value. If the branch only appended words, the earlier words stay.
func mergeBranchValues(name string, before, after shellVariable) shellVariable {
	placeholder := newPlaceholder("$" + name + " (set under a condition)")
	merged := shellVariable{values: []string{placeholder}, exported: before.exported || after.exported, line: after.line}
	prefix := strings.Join(before.values, " ") + " "
	switch {
	case prefix == " " || !strings.HasPrefix(strings.Join(after.values, " "), prefix):
	case after.isArray:
		merged.values, merged.isArray = append(slices.Clip(before.values), placeholder), true
	default:
		merged.values[0] = prefix + placeholder
	}
	return merged
}
