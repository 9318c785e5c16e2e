package resources

import (
	"encoding/json"
	"io/fs"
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
)

// reasonsByFamily lists the metrics that no spec checks.
var reasonsByFamily = map[string]string{
	"etcd_debugging_mvcc_range_total": "3.5 has it as a deprecated copy of etcd_mvcc_range_total",
}

var (
	optionsPattern  = regexp.MustCompile(`(?s)prometheus\.\w+Opts\{.*?\bName: +"\w+"`)
	namePartPattern = regexp.MustCompile(`\b(?:Namespace|Subsystem|Name): +"(\w+)"`)
)

func TestEveryMetricHasASpecOrAReason(t *testing.T) {
	specSource := readSource(t, ".") + readSource(t, "../bootstrap")
	for _, pin := range fixtures.ListPins() {
		for _, family := range listFamiliesInSource(t, pin.Newest) {
			isChecked := regexp.MustCompile(`"` + family + `(_count|_sum)?[" ]`).MatchString(specSource)
			assert.NotEqual(t, isChecked, reasonsByFamily[family] != "", "%s of etcd %s must have either a spec or a reason", family, pin.Newest)
		}
	}
}

// listFamiliesInSource returns the metrics that the server of a release defines.
func listFamiliesInSource(t *testing.T, version string) (families []string) {
	command := exec.CommandContext(t.Context(), "go", "mod", "download", "-json", "go.etcd.io/etcd/server/v3@v"+version)
	command.Dir = t.TempDir() // Outside the module, so that go.sum stays as it is.
	output, err := command.Output()
	require.NoError(t, err, "%s", output)
	var module struct{ Dir string }
	require.NoError(t, json.Unmarshal(output, &module))
	for _, options := range optionsPattern.FindAllString(readSource(t, module.Dir, "proxy", "v2http", "v2store"), -1) {
		var parts []string
		for _, match := range namePartPattern.FindAllStringSubmatch(options, -1) {
			parts = append(parts, match[1])
		}
		families = append(families, strings.Join(parts, "_"))
	}
	require.Contains(t, families, "etcd_server_has_leader", "the source of etcd %s", version)
	return families
}

// readSource concatenates the Go files under root, except tests and the directories with the names excludedDirectories.
func readSource(t *testing.T, root string, excludedDirectories ...string) string {
	var source strings.Builder
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && slices.Contains(excludedDirectories, entry.Name()) {
			return fs.SkipDir
		}
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
			return err
		}
		content, err := os.ReadFile(path)
		source.Write(content)
		return err
	}))
	return source.String()
}
