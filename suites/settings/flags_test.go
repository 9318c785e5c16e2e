package settings

import (
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework/binaries"
)

// manualPath is the only list of which spec covers which setting, so it cannot differ from what the test checks.
const manualPath = "../../docs/settings-suite.md"

var (
	codeSpanPattern = regexp.MustCompile("`([^`]+)`")
	specIDPattern   = regexp.MustCompile(`\bID\("([^"]+)"\)`)
	// helpEntryPattern matches a flag or a feature gate at the start of a line of --help.
	helpEntryPattern = regexp.MustCompile(`(?m)^ +(?:(--[a-z0-9-]+)|(\w+)=true\|false)`)
)

func TestEverySettingHasASpecOrAReason(t *testing.T) {
	specsBySetting, reasonsBySetting := readManualTable(t, "Settings with a spec"), readManualTable(t, "Settings without a spec")
	specIDs := listSpecIDs(t)
	for setting, cell := range specsBySetting {
		assert.NotContains(t, reasonsBySetting, setting, "a setting is in both tables")
		assert.NotEmpty(t, findSubmatches(codeSpanPattern, cell), "%s names no spec", setting)
		for _, id := range findSubmatches(codeSpanPattern, cell) {
			assert.True(t, slices.Contains(specIDs, id), "%s names the spec %s, which does not exist", setting, id)
		}
	}

	unusedRows := maps.Clone(specsBySetting)
	maps.Copy(unusedRows, reasonsBySetting)
	for _, pin := range fixtures.ListPins() {
		for _, setting := range slices.Concat(listSettingsInHelp(t, pin.Newest), listFlagsInSource(t, pin.Newest)) {
			// One row covers a flag under its experimental and its final name.
			setting = strings.Replace(setting, "--experimental-", "--", 1)
			assert.True(t, specsBySetting[setting] != "" || reasonsBySetting[setting] != "", "%s of etcd %s has neither a spec nor a reason in %s", setting, pin.Newest, manualPath)
			delete(unusedRows, setting)
		}
	}
	assert.Empty(t, unusedRows, "%s lists settings that no pinned release has", manualPath)
}

// readManualTable returns the table under a heading: each setting in its first column, with the second column.
func readManualTable(t *testing.T, heading string) map[string]string {
	content, err := os.ReadFile(manualPath)
	require.NoError(t, err)
	_, section, isFound := strings.Cut(string(content), "\n## "+heading)
	require.True(t, isFound, "%s has no section %q", manualPath, heading)
	section, _, _ = strings.Cut(section, "\n## ")
	table := map[string]string{}
	for line := range strings.Lines(section) {
		if cells := strings.Split(line, "|"); len(cells) == 4 {
			for _, setting := range findSubmatches(codeSpanPattern, cells[1]) {
				assert.NotContains(t, table, setting, "a setting has two rows")
				table[strings.Replace(setting, "--experimental-", "--", 1)] = strings.TrimSpace(cells[2])
			}
		}
	}
	return table
}

// listSpecIDs returns the ids that the built-in suites give as literals.
func listSpecIDs(t *testing.T) (ids []string) {
	paths, err := filepath.Glob("../*/*.go")
	require.NoError(t, err)
	for _, path := range paths {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		ids = append(ids, findSubmatches(specIDPattern, string(content))...)
	}
	return ids
}

// listSettingsInHelp returns the flags and feature gates in a release's --help. It builds the release if necessary.
func listSettingsInHelp(t *testing.T, version string) []string {
	resolver := binaries.Resolver{Policy: binaries.PolicyModule, Cache: binaries.FromEnvironment().Cache}
	binary, err := resolver.Resolve(t.Context(), version)
	require.NoError(t, err)
	help, err := binary.Command(t.Context(), "--help").CombinedOutput()
	require.NoError(t, err)
	settings := findSubmatches(helpEntryPattern, string(help))
	require.Contains(t, settings, "--data-dir", "the help of etcd %s", version)
	return settings
}

// listFlagsInSource returns the flags that a release defines, which include some that its --help leaves out.
func listFlagsInSource(t *testing.T, version string) (flags []string) {
	command := exec.CommandContext(t.Context(), "go", "mod", "download", "-json", "go.etcd.io/etcd/server/v3@v"+version)
	command.Dir = t.TempDir() // Outside the module, so that go.sum stays as it is.
	output, err := command.Output()
	require.NoError(t, err, "%s", output)
	var module struct{ Dir string }
	require.NoError(t, json.Unmarshal(output, &module))
	for _, path := range []string{"embed/config.go", "etcdmain/config.go"} {
		file, err := parser.ParseFile(token.NewFileSet(), filepath.Join(module.Dir, path), nil, 0)
		require.NoError(t, err)
		for node := range ast.Preorder(file) {
			// The name of a flag is the second argument of FlagSet.Var, FlagSet.BoolVar and the like.
			if call, isCall := node.(*ast.CallExpr); isCall && len(call.Args) >= 3 {
				method, isMethod := call.Fun.(*ast.SelectorExpr)
				if name, isLiteral := call.Args[1].(*ast.BasicLit); isMethod && isLiteral && strings.HasSuffix(method.Sel.Name, "Var") {
					flags = append(flags, "--"+strings.Trim(name.Value, `"`))
				}
			}
		}
	}
	require.Contains(t, flags, "--data-dir", "the source of etcd %s", version)
	return flags
}

// findSubmatches returns the concatenated groups of each match.
func findSubmatches(pattern *regexp.Regexp, text string) (results []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		results = append(results, strings.Join(match[1:], ""))
	}
	return results
}
