package migrate

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

func mustParseVersionFile(t *testing.T, text string) VersionFile {
	if text == "" {
		return VersionFile{}
	}
	parsed, err := parseVersionFile(text)
	require.NoError(t, err)
	return parsed
}

func TestPlan(t *testing.T) {
	bundled := []binaries.Version{{Major: 3, Minor: 4, Patch: 1}, {Major: 3, Minor: 5, Patch: 2}, {Major: 3, Minor: 6, Patch: 3}, {Major: 3, Minor: 7, Patch: 4}}
	for _, row := range []struct{ from, to, steps, refusal string }{
		{from: "", to: "3.6.3/etcd3", steps: "[record 3.6.3]"},
		{from: "3.6.9/etcd3", to: "3.6.3/etcd3", steps: "[record 3.6.3]"},
		{from: "3.5.0/etcd3", to: "3.6.3/etcd3", steps: "[record 3.6.3]"},
		{from: "3.3.0/etcd3", to: "3.4.1/etcd3", steps: "[record 3.4.1]"},
		{from: "3.4.0/etcd3", to: "3.7.4/etcd3", steps: "[pass through 3.5.2 pass through 3.6.3 record 3.7.4]"},
		{from: "3.7.0/etcd3", to: "3.6.3/etcd3", steps: "[roll back to 3.6.3]"},
		{from: "3.7.4/etcd3", to: "3.5.2/etcd3", refusal: "one minor at most"},
		{from: "3.8.0/etcd3", to: "3.7.4/etcd3", refusal: "no etcd 3.8 is bundled"},
		{from: "3.2.0/etcd3", to: "3.5.2/etcd3", refusal: "no etcd 3.3 is bundled"},
		{from: "3.4.1/etcd2", to: "3.4.1/etcd3", refusal: "etcd3 storage"},
		{from: "2.3.7/etcd3", to: "3.4.1/etcd3", refusal: "only etcd 3"},
		{from: "3.4.1/etcd3", to: "2.3.7/etcd2", refusal: "not etcd 3"},
		{from: "", to: "3.6.4/etcd3", refusal: "not among the bundled"},
	} {
		steps, err := planSteps(mustParseVersionFile(t, row.from), mustParseVersionFile(t, row.to), bundled)
		if row.refusal == "" {
			require.NoError(t, err, "%+v", row)
			require.Equal(t, row.steps, fmt.Sprint(steps), "%+v", row)
		} else {
			require.ErrorIs(t, err, ErrRefused, "%+v", row)
			require.ErrorContains(t, err, row.refusal, "%+v", row)
		}
	}
}

func TestEveryPlanMovesOneMinorAtATimeToTheTarget(t *testing.T) {
	versions := rapid.Custom(func(t *rapid.T) binaries.Version {
		return binaries.Version{
			Major: 3, Minor: rapid.IntRange(0, 5).Draw(t, "minor"), Patch: rapid.IntRange(0, 40).Draw(t, "patch"),
			Suffix: rapid.SampledFrom([]string{"", "-alpha.0"}).Draw(t, "suffix"),
		}
	})
	planCount := 0
	rapid.Check(t, func(t *rapid.T) {
		bundled, current := rapid.SliceOfN(versions, 1, 8).Draw(t, "bundled"), versions.Draw(t, "current")
		target := VersionFile{bundled[0], Etcd3}
		parsed, err := parseVersionFile(target.String())
		require.NoError(t, err)
		require.Equal(t, target, parsed)
		steps, err := planSteps(VersionFile{current, Etcd3}, target, bundled)
		if err != nil {
			require.ErrorIs(t, err, ErrRefused)
			return
		}
		planCount++
		for _, step := range steps {
			require.Contains(t, bundled, step.Version)
			require.Contains(t, map[Action][]int{Record: {0, 1}, PassThrough: {1}, RollBack: {-1}}[step.Action], step.Version.Minor-current.Minor)
			current = step.Version
		}
		require.Equal(t, target.Version, current)
	})
	require.Positive(t, planCount)
}

func TestReadVersionFile(t *testing.T) {
	read := func(name, content string) (VersionFile, error) {
		dir := t.TempDir()
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
		return ReadVersionFile(dir)
	}
	const clean = "3.5.15/etcd3"
	utf16 := "\xff\xfe" + strings.Join(strings.Split(clean+"\r\n", ""), "\x00") + "\x00"
	for _, content := range []string{clean, clean + "\n", "\ufeff" + clean + "\r\n", "\n  v" + clean + "\t\n\n", utf16} {
		actual, err := read(VersionFileName, content)
		require.NoError(t, err, "%q", content)
		require.Equal(t, clean, actual.String())
	}
	for _, content := range []string{"", "3.5.15", "3.5/etcd3", "3.5.15/etcd4", `"` + clean + `"`, clean + "\n3.6.0/etcd3", "# note\n" + clean} {
		_, err := read(VersionFileName, content)
		require.ErrorIs(t, err, ErrRefused, "%q", content)
		require.ErrorContains(t, err, "such as 3.5.15/etcd3", "%q", content)
	}
	_, err := read(VersionFileName, clean+strings.Repeat(" ", maxVersionFileBytes))
	require.ErrorContains(t, err, "limit")
	_, err = read("member", "")
	require.ErrorContains(t, err, "holds data but no version.txt")
	for _, dir := range []string{t.TempDir(), filepath.Join(t.TempDir(), "missing")} {
		actual, err := ReadVersionFile(dir)
		require.NoError(t, err)
		require.Zero(t, actual)
	}
}
