package framework_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const module = "github.com/etcdconform/etcdconform/"

func runGoList(t *testing.T, args ...string) []string {
	output, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	require.NoError(t, err)
	require.NotEmpty(t, output)
	return strings.Split(strings.TrimSpace(string(output)), "\n")
}

func TestLibraryHasNoLargeDependencies(t *testing.T) {
	for _, dependency := range runGoList(t, "-deps", module+"framework", module+"framework/etcdtest") {
		for _, forbidden := range []string{"github.com/onsi/", "k8s.io/", "github.com/testcontainers/", "go.etcd.io/etcd/server/"} {
			require.False(t, strings.HasPrefix(dependency, forbidden), "the library compiles in %s", dependency)
		}
	}
}

func TestImportsFollowLayerOrder(t *testing.T) {
	layers := []string{"fixtures", "internal", "framework", "runner", "suites", "runner/cmd", "scripts"}
	layer := func(path string) int {
		if strings.HasPrefix(path, module+"runner/cmd/") {
			return slices.Index(layers, "runner/cmd")
		}
		top, _, _ := strings.Cut(strings.TrimPrefix(path, module), "/")
		return slices.Index(layers, top)
	}
	for _, line := range runGoList(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...") {
		paths := strings.Fields(line)
		require.NotEqual(t, -1, layer(paths[0]), "%s belongs to no layer", paths[0])
		for _, imported := range paths[1:] {
			if strings.HasPrefix(imported, module) {
				require.LessOrEqual(t, layer(imported), layer(paths[0]), "%s imports %s", paths[0], imported)
			}
			if strings.HasPrefix(imported, "github.com/testcontainers/") {
				require.True(t, strings.HasPrefix(paths[0], module+"framework/container"), "%s imports %s", paths[0], imported)
			}
		}
	}
}
