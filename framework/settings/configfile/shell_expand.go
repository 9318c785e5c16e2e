package configfile

import (
	"slices"
	"strconv"
	"strings"

	"mvdan.cc/sh/v3/expand"
	"mvdan.cc/sh/v3/syntax"
)

// The shell library expands words. Before that, each part that the file does not determine is replaced by a placeholder.
// The library gets no function that runs a command or reads a directory.

// shellEnvironment gives the library access to a script's variables.
type shellEnvironment struct{ sh *shellInterpreter }

func (e shellEnvironment) Get(name string) expand.Variable {
	v := e.sh.lookupVariable(name)
	switch {
	case v.isArray || v.values != nil && (name == "@" || name == "*"):
		return expand.Variable{Set: true, Kind: expand.Indexed, List: v.values}
	case v.values != nil:
		return expand.Variable{Set: true, Kind: expand.String, Str: v.values[0]}
	case name == "HOME" || strings.HasPrefix(name, "HOME "):
		// Otherwise the library would look up ~user on this machine.
		return expand.Variable{Set: true, Kind: expand.String, Str: newPlaceholder("a home directory")}
	}
	return expand.Variable{}
}

func (shellEnvironment) Each(func(string, expand.Variable) bool) {}

func (e shellEnvironment) Set(name string, v expand.Variable) error {
	e.sh.setVariable(name, shellVariable{values: []string{v.String()}, exported: e.sh.variables[name].exported || e.sh.exportAll})
	return nil
}

// lookupVariable returns a variable or a positional parameter. Its values are nil if the script has not set it.
func (sh *shellInterpreter) lookupVariable(name string) shellVariable {
	parameters := sh.variables["@"]
	switch index, err := strconv.Atoi(name); {
	case name == "*":
		return parameters
	case err != nil || index < 1 || parameters.values == nil:
		return sh.variables[name]
	case slices.ContainsFunc(parameters.values[:min(index, len(parameters.values))], hasPlaceholder):
		return shellVariable{values: []string{newPlaceholder("$" + name)}}
	case index <= len(parameters.values):
		return shellVariable{values: parameters.values[index-1 : index]}
	}
	return shellVariable{values: []string{""}}
}

// expandFields expands words as the arguments of a command.
func (sh *shellInterpreter) expandFields(words ...*syntax.Word) []string {
	fields := []string{}
	for _, word := range words {
		if word == nil || sh.err != nil {
			continue
		}
		for field, err := range expand.FieldsSeq(&expand.Config{Env: shellEnvironment{sh}}, sh.maskWord(word)) {
			if fields = append(fields, sh.acceptExpansion(field, err)); !sh.countShellStep() || err != nil {
				break
			}
		}
	}
	return fields
}

// expandWord expands a word without splitting it, with expand.AssignValue or expand.Document.
func (sh *shellInterpreter) expandWord(word *syntax.Word, expandFunction func(*expand.Config, *syntax.Word) (string, error)) string {
	if word == nil || sh.err != nil {
		return ""
	}
	return sh.acceptExpansion(expandFunction(&expand.Config{Env: shellEnvironment{sh}}, sh.maskWord(word)))
}

func (sh *shellInterpreter) acceptExpansion(text string, err error) string {
	if err != nil {
		// The library may have stopped at its own limit, so few such errors are allowed.
		sh.expandedBytes += maxExpandedBytes / 8
		text = newPlaceholder("a shell expression")
	}
	return sh.countExpansion(text)
}

// evaluateArithmetic evaluates a word of the form $((…)).
func (r *fileParser) evaluateArithmetic(text string, known map[string]variable) string {
	word, err := syntax.NewParser().Document(strings.NewReader(text))
	if err != nil {
		return newPlaceholder("a shell expression")
	}
	return r.newShellInterpreter(processContext{env: known}, 0).expandWord(word, expand.Document)
}

func (sh *shellInterpreter) maskWord(word *syntax.Word) *syntax.Word {
	if word == nil {
		return nil
	}
	return &syntax.Word{Parts: sh.maskParts(word.Parts)}
}

// maskParts returns a copy of parts with a placeholder for each that the file does not determine.
func (sh *shellInterpreter) maskParts(parts []syntax.WordPart) (masked []syntax.WordPart) {
	sh.runNested(func() {
		for _, part := range parts {
			switch typed := part.(type) {
			case *syntax.Lit, *syntax.SglQuoted:
			case *syntax.DblQuoted:
				part = &syntax.DblQuoted{Parts: sh.maskParts(typed.Parts)}
			case *syntax.ParamExp:
				part = sh.maskParameter(typed)
			case *syntax.CmdSubst:
				part = &syntax.Lit{Value: newPlaceholder("a command's output")}
			default:
				if _, isArithmetic := part.(*syntax.ArithmExp); !isArithmetic || !sh.isDetermined(part, true) {
					part = &syntax.Lit{Value: newPlaceholder("a shell expression")}
				}
			}
			masked = append(masked, part)
		}
	})
	return masked
}

func (sh *shellInterpreter) maskParameter(exp *syntax.ParamExp) syntax.WordPart {
	if exp.Param == nil {
		return &syntax.Lit{Value: newPlaceholder("a shell expression")}
	}
	index, _ := exp.Index.(*syntax.Word)
	isWholeValue := !exp.Excl && !exp.Length && exp.Slice == nil && exp.Repl == nil &&
		(exp.Index == nil || index != nil && (index.Lit() == "@" || index.Lit() == "*"))
	isSet := sh.lookupVariable(exp.Param.Value).values != nil
	masked := *exp
	switch {
	case isWholeValue && isSet && (exp.Exp == nil || exp.Exp.Op == syntax.ErrorUnset || exp.Exp.Op == syntax.ErrorUnsetOrNull):
		masked.Exp = nil
	case isWholeValue && hasDefault(exp) && (isSet || len(sh.unseen) == 0):
		// An unknown variable counts as unset only if the script has no external source of variables.
		masked.Exp = &syntax.Expansion{Op: exp.Exp.Op, Word: sh.maskWord(exp.Exp.Word)}
	case !sh.isDetermined(exp, exp.Index != nil || exp.Slice != nil):
		return &syntax.Lit{Value: newPlaceholder("$" + exp.Param.Value)}
	}
	return &masked
}

func hasDefault(exp *syntax.ParamExp) bool {
	return exp.Exp != nil &&
		slices.Contains([]syntax.ParExpOperator{syntax.DefaultUnset, syntax.DefaultUnsetOrNull, syntax.AssignUnset, syntax.AssignUnsetOrNull}, exp.Exp.Op)
}

// isDetermined reports whether node uses only variables with known values. In arithmetic, a bare name is a variable.
func (sh *shellInterpreter) isDetermined(node syntax.Node, isArithmetic bool) bool {
	isKnown := func(name string, hasDefault bool) bool {
		values := sh.lookupVariable(name).values
		return (values != nil || hasDefault && len(sh.unseen) == 0) && !slices.ContainsFunc(values, hasPlaceholder)
	}
	determined := true
	syntax.Walk(node, func(node syntax.Node) bool {
		switch node := node.(type) {
		case *syntax.CmdSubst, *syntax.ProcSubst:
			determined = false
		case *syntax.ParamExp:
			determined = determined && node.Param != nil && !node.Excl && isKnown(node.Param.Value, hasDefault(node))
		case *syntax.Word:
			determined = determined && (!isArithmetic || !syntax.ValidName(node.Lit()) || isKnown(node.Lit(), false))
		}
		return determined
	})
	return determined
}
