package main

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/token"
	"regexp"
	"slices"
	"strings"

	"github.com/etcdconform/etcdconform/scripts/internal/servercopy"
)

const switchPackage = "mutantswitch"

// mutant is one fault. Its ID, from 1, selects it at run time.
type mutant struct {
	ID             int
	File, Function string
	Line           int
	// Operator names the change, and Source is the first line of the code that it changes.
	Operator, Source string
}

func (m mutant) String() string {
	return fmt.Sprintf("%5d %s:%d %s: %s `%s`", m.ID, m.File, m.Line, m.Function, m.Operator, m.Source)
}

// edit replaces the bytes from start to end.
type edit struct {
	start, end int
	text       string
}

// instrumenter puts every mutant of a file behind the switch.
type instrumenter struct {
	file      servercopy.SourceFile
	constants map[string]bool
	function  string
	mutants   []mutant
	edits     []edit
}

var (
	// Logging and tracing are not guarantees.
	loggingPattern = regexp.MustCompile(`\.(Debug|Info|Warn|Warning|Print|Error)(f|ln)?$|^ce\.Write$|(?i:trace|span)\w*\.|^verify\.`)
	// Without one of these calls, the code would not compile, or would deadlock or crash in every spec.
	requiredCallPattern = regexp.MustCompile(`^panic$|\.(R?Lock\w*|R?Unlock|Panicf?|Fatalf?|Exit)$|(?i:wg)\.(Add|Done)$`)
	// Negating an error check fails every successful call, which would inflate the score.
	errorCheckPattern = regexp.MustCompile(`(?i)^\w*err\w* [!=]= nil$`)
)

// listConstants returns the names that files declare as constants. An untyped one would get a type from the switch.
func listConstants(files []servercopy.SourceFile) map[string]bool {
	names := map[string]bool{}
	for _, file := range files {
		for node := range ast.Preorder(file.Syntax) {
			if declaration, ok := node.(*ast.GenDecl); ok && declaration.Tok == token.CONST {
				for _, spec := range declaration.Specs {
					for _, name := range spec.(*ast.ValueSpec).Names {
						names[name.Name] = true
					}
				}
			}
		}
	}
	return names
}

// instrumentFile returns the file's new content, and appends its mutants to mutants. No line number changes.
func instrumentFile(file servercopy.SourceFile, constants map[string]bool, mutants []mutant) ([]byte, []mutant) {
	in := &instrumenter{file: file, constants: constants, mutants: mutants}
	for _, declaration := range file.Syntax.Decls {
		if function, ok := declaration.(*ast.FuncDecl); ok && function.Body != nil && function.Name.Name != "init" {
			in.function = function.Name.Name
			ast.PreorderStack(function.Body, nil, in.visitNode)
		}
	}
	if len(in.edits) == 0 {
		return file.Content, mutants
	}
	in.insertText(file.Syntax.Name.End(), fmt.Sprintf("; import %q", servercopy.ModulePath+"/"+switchPackage))
	return applyEdits(file.Content, in.edits), in.mutants
}

func (in *instrumenter) visitNode(node ast.Node, ancestors []ast.Node) bool {
	switch node := node.(type) {
	case *ast.GenDecl:
		return node.Tok == token.VAR
	case *ast.CallExpr:
		return !in.isLogging(&ast.ExprStmt{X: node})
	case *ast.IfStmt:
		if in.isLogging(node) {
			return false
		}
		if !errorCheckPattern.MatchString(in.getSource(node.Cond)) {
			in.wrapNode(node.Cond, "negate", switchPackage+".IsActive(%d) != bool(", ")")
		}
	case *ast.BinaryExpr:
		in.shiftBound(node)
	case ast.Stmt:
		if isInStatementList(node, ancestors) && in.canDrop(node) {
			in.wrapNode(node, "drop", "if !"+switchPackage+".IsActive(%d) { ", " }")
		}
	}
	return true
}

func (in *instrumenter) shiftBound(node *ast.BinaryExpr) {
	switch node.Op {
	case token.LSS, token.LEQ, token.GTR, token.GEQ:
		isLess, includesEqual := node.Op == token.LSS || node.Op == token.LEQ, node.Op == token.LEQ || node.Op == token.GEQ
		in.wrapNode(node, "toggle equality in", fmt.Sprintf("%s.Compare(%%d, %t, %t, ", switchPackage, isLess, includesEqual), ")")
		in.replaceText(node.OpPos, node.OpPos+token.Pos(len(node.Op.String())), ",")
	case token.ADD, token.SUB:
		if in.getSource(node.Y) == "1" && !in.isConstant(node.X) {
			in.wrapNode(node, "drop the 1 in", fmt.Sprintf("%s.Offset(%%d, %t, ", switchPackage, node.Op == token.ADD), ")")
			in.replaceText(node.OpPos, node.Y.End(), "")
		}
	}
}

func (in *instrumenter) isConstant(expression ast.Expr) bool {
	switch expression := ast.Unparen(expression).(type) {
	case *ast.BasicLit:
		return true
	case *ast.Ident:
		return in.constants[expression.Name]
	case *ast.BinaryExpr:
		return in.isConstant(expression.X) && in.isConstant(expression.Y)
	}
	return false
}

func isInStatementList(statement ast.Stmt, ancestors []ast.Node) bool {
	if len(ancestors) == 0 {
		return false
	}
	switch parent := ancestors[len(ancestors)-1].(type) {
	case *ast.BlockStmt, *ast.CaseClause:
		return true
	case *ast.CommClause:
		return parent.Comm != statement
	}
	return false
}

// canDrop reports whether statement is a call, or an update of a field or an element.
func (in *instrumenter) canDrop(statement ast.Stmt) bool {
	isStored := func(target ast.Expr) bool { _, isVariable := target.(*ast.Ident); return !isVariable }
	switch statement := statement.(type) {
	case *ast.ExprStmt:
		call, isCall := statement.X.(*ast.CallExpr)
		return isCall && !in.isLogging(statement) && !requiredCallPattern.MatchString(in.getSource(call.Fun))
	case *ast.AssignStmt:
		return len(statement.Lhs) == 1 && isStored(statement.Lhs[0])
	case *ast.IncDecStmt:
		return isStored(statement.X)
	}
	return false
}

// isLogging reports whether statement does nothing but log.
func (in *instrumenter) isLogging(statement ast.Stmt) bool {
	switch statement := statement.(type) {
	case *ast.ExprStmt:
		call, isCall := statement.X.(*ast.CallExpr)
		return isCall && loggingPattern.MatchString(in.getSource(call.Fun))
	case *ast.BlockStmt:
		return !slices.ContainsFunc(statement.List, func(s ast.Stmt) bool { return !in.isLogging(s) })
	case *ast.IfStmt:
		return in.isLogging(statement.Body) && (statement.Else == nil || in.isLogging(statement.Else))
	}
	return false
}

// wrapNode adds a mutant. prefix has a verb for its ID.
func (in *instrumenter) wrapNode(node ast.Node, operator, prefix, suffix string) {
	source, _, _ := strings.Cut(in.getSource(node), "\n")
	m := mutant{
		ID: len(in.mutants) + 1, File: in.file.Path, Function: in.function, Line: in.file.Positions.Line(node.Pos()),
		Operator: operator, Source: source,
	}
	in.mutants = append(in.mutants, m)
	in.insertText(node.Pos(), fmt.Sprintf(prefix, m.ID))
	// Outer nodes are visited first, so their suffixes must follow those that are added later at the same offset.
	in.edits = slices.Insert(in.edits, 0, in.newEdit(node.End(), node.End(), suffix))
}

func (in *instrumenter) insertText(position token.Pos, text string) {
	in.replaceText(position, position, text)
}

func (in *instrumenter) replaceText(start, end token.Pos, text string) {
	in.edits = append(in.edits, in.newEdit(start, end, text))
}

func (in *instrumenter) newEdit(start, end token.Pos, text string) edit {
	return edit{in.file.Positions.Offset(start), in.file.Positions.Offset(end), text}
}

func (in *instrumenter) getSource(node ast.Node) string {
	span := in.newEdit(node.Pos(), node.End(), "")
	return string(in.file.Content[span.start:span.end])
}

// applyEdits applies edits that do not overlap. Those at one offset keep their order.
func applyEdits(content []byte, edits []edit) (result []byte) {
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Compare(a.start, b.start) })
	copied := 0
	for _, e := range edits {
		result = append(append(result, content[copied:e.start]...), e.text...)
		copied = e.end
	}
	return append(result, content[copied:]...)
}
