package kubernetes

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A newer k8s.io/apiserver may export more tests, and each needs a spec.
func TestEveryExportedStorageTestHasASpec(t *testing.T) {
	directory, err := exec.CommandContext(t.Context(), "go", "list", "-find", "-f", "{{.Dir}}", "k8s.io/apiserver/pkg/storage/testing").Output()
	if err != nil {
		t.Fatal(err)
	}
	exported := findNames(t, filepath.Join(strings.TrimSpace(string(directory)), "*_tests.go"), `(?m)^func (Run\w+)\(`)
	used := findNames(t, "storage_*.go", `\bupstream\.(Run\w+)`)
	if len(exported) == 0 {
		t.Fatal("no exported test was found")
	}
	for _, name := range exported {
		if !slices.Contains(used, name) {
			t.Errorf("no spec runs %s", name)
		}
	}
}

func findNames(t *testing.T, glob, pattern string) (names []string) {
	files, err := filepath.Glob(glob)
	if err != nil {
		t.Fatal(err)
	}
	for _, file := range files {
		source, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(source, -1) {
			names = append(names, string(match[1]))
		}
	}
	return names
}
