package main

import (
	"fmt"
	"go/ast"
	"go/types"
	"io"
	"slices"
	"strings"

	"golang.org/x/tools/cover"

	"github.com/etcdconform/etcdconform/scripts/internal/servercopy"
)

// printCoverage prints each function of files that the profile did not reach, and then the totals. A function with no
// statement does not count.
func printCoverage(out io.Writer, files []servercopy.SourceFile, profile string) error {
	profiles, err := cover.ParseProfilesFromReader(strings.NewReader(profile))
	if err != nil {
		return err
	}
	blocksByPath := map[string][]cover.ProfileBlock{}
	for _, p := range profiles {
		blocksByPath[strings.TrimPrefix(p.FileName, servercopy.ModulePath+"/")] = p.Blocks
	}
	var functions, statements ratio
	for _, file := range files {
		blocks := blocksByPath[file.Path]
		for _, block := range blocks {
			statements.add(block.NumStmt, block.Count > 0)
		}
		for _, declaration := range file.Syntax.Decls {
			function, ok := declaration.(*ast.FuncDecl)
			if !ok || function.Body == nil || len(function.Body.List) == 0 {
				continue
			}
			first, last := file.Positions.Line(function.Pos()), file.Positions.Line(function.End())
			isReached := slices.ContainsFunc(blocks, func(b cover.ProfileBlock) bool {
				return b.Count > 0 && first <= b.StartLine && b.StartLine <= last
			})
			functions.add(1, isReached)
			if !isReached {
				fmt.Fprintf(out, "%s:%d %s\n", file.Path, first, formatName(function))
			}
		}
	}
	_, err = fmt.Fprintf(out, "coverage: %s functions, %s statements\n", functions, statements)
	return err
}

func formatName(function *ast.FuncDecl) string {
	if function.Recv == nil {
		return function.Name.Name
	}
	return fmt.Sprintf("(%s).%s", types.ExprString(function.Recv.List[0].Type), function.Name.Name)
}

type ratio struct{ reached, total int }

func (r *ratio) add(count int, isReached bool) {
	r.total += count
	if isReached {
		r.reached += count
	}
}

func (r ratio) String() string {
	return fmt.Sprintf("%d of %d (%.1f%%)", r.reached, r.total, 100*float64(r.reached)/float64(r.total))
}
