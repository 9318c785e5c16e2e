package etcdtest_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework/etcdtest"
)

// createUserModule copies testdata/user into a module of its own, which requires this one.
func createUserModule(t *testing.T) string {
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	dir := t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS("testdata/user")))
	for _, name := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(root, name))
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	const module = "github.com/etcdconform/etcdconform"
	output, err := exec.Command("go", "-C", dir, "mod", "edit", "-module=example.com/user",
		"-require="+module+"@v0.0.0", "-replace="+module+"="+root).CombinedOutput()
	require.NoError(t, err, string(output))
	return dir
}

func TestFromAnotherModule(t *testing.T) {
	etcdtest.Binary(t, "3.7")
	outputDirectory := t.TempDir()
	goTest := exec.Command("go", "-C", createUserModule(t), "test", "-v", "-artifacts", "-outputdir", outputDirectory, "-parallel=20", "-count=1")
	goTest.Env = append(os.Environ(), "GOWORK=off")
	printed, _ := goTest.CombinedOutput() // One of its tests fails on purpose.
	output := string(printed)

	require.Equal(t, 20, strings.Count(output, "--- PASS: TestEachTestHasItsOwnCluster/"), output)
	require.Contains(t, output, "--- FAIL: TestFailsOnPurpose")
	require.Equal(t, 1, strings.Count(output, "timeline of the cluster"), "only a failed test shows its timeline")

	_, failure, _ := strings.Cut(output, "timeline of the cluster")
	failure, _, _ = strings.Cut(failure, "--- FAIL")
	require.Regexp(t, `(?s)start m0.*fault m1: block clients.*kill m2.*m0 \(etcd`, failure)
	require.NotContains(t, failure, `{"level"`)
	require.Less(t, strings.Count(failure, "\n"), 30, failure)
	_, logDirectory, _ := strings.Cut(failure, "the full logs are in ")
	logDirectory, _, _ = strings.Cut(logDirectory, "\n")
	require.Contains(t, logDirectory, outputDirectory)
	require.FileExists(t, filepath.Join(logDirectory, "m2.log"))
}
