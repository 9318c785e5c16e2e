package tools

import (
	"go/scanner"
	"go/token"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

// untested gives the reason for each subcommand or flag in the tools' help that no spec uses.
var untested = map[string]string{
	"etcdctl check perf --auto-compact":             "the check runs for 60 s, and its result depends on the machine's speed",
	"etcdctl check perf --auto-defrag":              "the check runs for 60 s, and its result depends on the machine's speed",
	"etcdctl check datascale --auto-compact":        "the check writes 10,000 keys, and its result depends on the machine's memory use",
	"etcdctl check datascale --auto-defrag":         "the check writes 10,000 keys, and its result depends on the machine's memory use",
	"etcdctl make-mirror --dest-insecure-transport": "the destination's URL and certificate flags already select TLS",
	"etcdctl --debug":                               "it changes only the log",
	"etcdctl --discovery-srv":                       "it needs a DNS server",
	"etcdctl --discovery-srv-name":                  "it needs a DNS server",
	"etcdctl --insecure-discovery":                  "it needs a DNS server",
	"etcdctl --insecure-transport":                  "the endpoint's URL and the certificate flags already select TLS",
	"etcdctl --keepalive-time":                      "gRPC sends no ping sooner than after 10 s",

	"etcdutl snapshot restore --initial-memory-map-size": "it changes only how memory is mapped",
	"etcdutl --timeout": "it bounds only the wait for a database that is in use",
}

// listLiterals returns the string literals of each of the package's files, other than tests.
func listLiterals(t *testing.T) (files [][]string) {
	paths, err := filepath.Glob("*.go")
	require.NoError(t, err)
	for _, path := range slices.DeleteFunc(paths, func(path string) bool { return strings.HasSuffix(path, "_test.go") }) {
		source, err := os.ReadFile(path)
		require.NoError(t, err)
		var s scanner.Scanner
		s.Init(token.NewFileSet().AddFile(path, -1, len(source)), source, nil, 0)
		var literals []string
		for _, kind, text := s.Scan(); kind != token.EOF; _, kind, text = s.Scan() {
			if literal, err := strconv.Unquote(text); kind == token.STRING && err == nil {
				literals = append(literals, literal+" ")
			}
		}
		files = append(files, literals)
	}
	return files
}

var (
	commandSectionPattern = regexp.MustCompile(`(?m)^(?:.* commands|Available Commands:)\n((?:  .*\n)+)`)
	commandPattern        = regexp.MustCompile(`(?m)^  (\S+)`)
	flagSectionPattern    = regexp.MustCompile(`(?m)^Flags:\n(?:  .*\n)+`)
	flagPattern           = regexp.MustCompile(`(?m)^ +(?:-\w, )?--([\w-]+)`)
)

// listUsage maps each subcommand under path that has none of its own to its flags, and the empty path to the global flags.
func listUsage(t *testing.T, tool binaries.Binary, path string) map[string][]string {
	readOutput := func(line string) string {
		output, err := tool.Command(t.Context(), strings.Fields(line)...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	help, usage := readOutput(path+" --help"), map[string][]string{}
	for _, section := range commandSectionPattern.FindAllStringSubmatch(help, -1) {
		for _, match := range commandPattern.FindAllStringSubmatch(section[1], -1) {
			maps.Copy(usage, listUsage(t, tool, strings.TrimSpace(path+" "+match[1])))
		}
	}
	flags := flagSectionPattern.FindString(help)
	if _, hasOptions := usage["options"]; hasOptions {
		flags = readOutput("options")
	}
	if len(usage) == 0 || path == "" {
		usage[path] = nil
		for _, match := range flagPattern.FindAllStringSubmatch(flags, -1) {
			usage[path] = append(usage[path], match[1])
		}
	}
	return usage
}

// A subcommand counts as used if a string literal begins with it, and a flag if it occurs in a file that uses its subcommand.
func TestEveryCommandAndFlagIsUsedOrHasAReason(t *testing.T) {
	resolver, files := binaries.FromEnvironment(), listLiterals(t)
	server, err := resolver.Resolve(t.Context(), "embedded")
	require.NoError(t, err)
	var unused []string
	for _, name := range []string{"etcdctl", "etcdutl"} {
		tool, err := resolver.Tool(t.Context(), server, name)
		require.NoError(t, err)
		usage := listUsage(t, tool, "")
		require.Contains(t, usage, "version", "the help of %s was not parsed", name)
		for path, flags := range usage {
			var text strings.Builder
			for _, literals := range files {
				if path == "" || slices.ContainsFunc(literals, func(literal string) bool { return strings.HasPrefix(literal, path+" ") }) {
					text.WriteString(" " + strings.Join(literals, " "))
				}
			}
			command := strings.TrimSpace(name + " " + path)
			if text.Len() == 0 {
				unused = append(unused, command)
			}
			dashes := "--"
			if path == "" {
				dashes = "(--| )" // A global flag can also be a key of tool.flags.
			}
			for _, flag := range flags {
				if flag != "help" && !regexp.MustCompile(dashes+flag+`[ =]`).MatchString(text.String()) {
					unused = append(unused, command+" --"+flag)
				}
			}
		}
	}
	require.ElementsMatch(t, slices.Collect(maps.Keys(untested)), unused, "list A has a reason, and list B has no spec")
}
