//go:build linux

package main

import (
	"fmt"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/scripts/internal/servercopy"
)

const sampleProgram = `package main

import (
	"fmt"
	"log"
)

const limit = 3

func main() {
	var state struct{ sum int }
	var err error
	for i := 0; i < limit+1; i++ {
		if i+1 >= 2 {
			state.sum += i
		}
	}
	if err != nil {
		panic(err)
	}
	if state.sum > 100 {
		log.Print("large")
	}
	fmt.Fprint(output{}, state.sum)
}

type output struct{}

func (output) Write(p []byte) (int, error) { return fmt.Printf("%s", p) }
`

func TestEachMutantChangesOnlyItsOwnRun(t *testing.T) {
	fileSet := token.NewFileSet()
	syntax, err := parser.ParseFile(fileSet, "main.go", sampleProgram, 0)
	require.NoError(t, err)
	file := servercopy.SourceFile{Path: "main.go", Content: []byte(sampleProgram), Syntax: syntax, Positions: fileSet.File(syntax.Pos())}
	content, mutants := instrumentFile(file, listConstants([]servercopy.SourceFile{file}), nil)

	module := servercopy.Copy{Directory: t.TempDir()}
	require.NoError(t, module.WriteFile("go.mod", []byte("module "+servercopy.ModulePath+"\ngo 1.27\n")))
	require.NoError(t, module.WriteFile("main.go", content))
	require.NoError(t, module.WriteFile(switchPackage+"/switch.go", switchSource))
	_, err = servercopy.RunGo(t.Context(), module.Directory, "build", "-o", "sample", ".")
	require.NoError(t, err)

	outputs := map[string]string{}
	for _, m := range append(mutants, mutant{Operator: "no", Source: "mutant"}) {
		cmd := exec.Command(filepath.Join(module.Directory, "sample"))
		cmd.Env = append(os.Environ(), fmt.Sprint("MUTATE_ACTIVE=", m.ID))
		output, err := cmd.Output()
		require.NoError(t, err)
		outputs[m.Operator+" "+m.Source] = string(output)
	}
	require.Equal(t, map[string]string{
		"no mutant":                            "6",
		"toggle equality in i < limit+1":       "10",
		"negate i+1 >= 2":                      "0",
		"toggle equality in i+1 >= 2":          "5",
		"drop the 1 in i+1":                    "5",
		"drop state.sum += i":                  "0",
		"drop fmt.Fprint(output{}, state.sum)": "",
	}, outputs)
}

func TestSampleDependsOnlyOnTheSeed(t *testing.T) {
	mutants := make([]mutant, 100)
	for i := range mutants {
		mutants[i].ID = i + 1
	}
	require.Equal(t, selectMutants(mutants, 1, 10), selectMutants(mutants, 1, 20)[:10])
	require.NotEqual(t, selectMutants(mutants, 1, 10), selectMutants(mutants, 2, 10))
	require.ElementsMatch(t, mutants, selectMutants(mutants, 1, 1000))
}

func TestSpecsThatReachRareCodeRankFirst(t *testing.T) {
	mutants := []mutant{{ID: 1}, {ID: 2}, {ID: 3, File: "other.go"}}
	ranked := rankSpecs(mutants[0], mutants, []trace{
		{Spec: "common", Reached: []byte{0, 1, 0, 1}}, {Spec: "elsewhere", Reached: []byte{0, 0, 1, 1}},
		{Spec: "specific", Reached: []byte{0, 1, 1, 0}}, {Spec: "skipped"},
	})
	require.Len(t, ranked, 2)
	require.Equal(t, "specific", ranked[0].Spec)
}

func TestSpecsThatShareWordsRankNext(t *testing.T) {
	m := mutant{ID: 1, Function: "sendSnapshot", Source: "sentCount.Inc()"}
	var traces []trace
	for _, id := range []string{"a.first", "a.second", "a.snapshots", "a.metrics"} {
		traces = append(traces, trace{Spec: id, Reached: []byte{0, 1}, words: splitWords(id)})
	}
	var ids []string
	for _, ranked := range rankSpecs(m, []mutant{m}, traces) {
		ids = append(ids, ranked.Spec)
	}
	require.Equal(t, []string{"a.first", "a.metrics", "a.second", "a.snapshots"}, ids)
}
