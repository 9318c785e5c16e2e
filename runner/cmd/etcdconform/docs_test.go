package main

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/labels"
	"github.com/etcdconform/etcdconform/suites"
)

var update = flag.Bool("update", false, "rewrite the generated parts of the docs")

// generatedMark ends the written part of a page.
const generatedMark = "<!-- `make docs` writes the rest. -->\n"

func TestDocsAreCurrent(t *testing.T) {
	specs := loadBuiltinSpecs(t)
	for path, generated := range map[string]string{
		"../../../docs/catalogue.md": formatCatalogPage(specs),
		"../../../docs/defects.md":   formatDefectTable(),
	} {
		page, err := os.ReadFile(path)
		require.NoError(t, err)
		written, current, marked := strings.Cut(strings.ReplaceAll(string(page), "\r\n", "\n"), generatedMark)
		require.True(t, marked, "%s lacks the mark", path)
		if *update {
			require.NoError(t, os.WriteFile(path, []byte(written+generatedMark+generated), 0o644))
		} else {
			require.True(t, current == generated, "%s is out of date: run make docs", path)
		}
	}
	readme, err := os.ReadFile("../../../README.md")
	require.NoError(t, err)
	count := fmt.Sprintf("%d defects", len(defects.ListDetected()))
	require.True(t, strings.Contains(string(readme), count), "README.md should say %q", count)
}

var escapeCell = strings.NewReplacer("|", `\|`, "<", `\<`, "*", `\*`, "_", `\_`).Replace

func formatCatalogPage(specs []catalog.Spec) string {
	var page strings.Builder
	for _, builtin := range suites.ListBuiltin() {
		suite := builtin.Name
		own := slices.DeleteFunc(slices.Clone(specs), func(s catalog.Spec) bool { return s.Suite != suite || len(s.Labels.Values(labels.Proxy)) > 0 })
		fmt.Fprintf(&page, "\n## %s\n\n%d specs.\n\n| Spec | Guarantee | Labels |\n|---|---|---|\n", suite, len(own))
		for _, spec := range own {
			shown := slices.DeleteFunc([]string{labels.Smoke, labels.Release, labels.ClientSide, labels.Disposable},
				func(label string) bool { return !slices.Contains(spec.Labels, label) })
			fmt.Fprintf(&page, "| `%s` | %s | %s |\n", spec.ID, escapeCell(spec.Guarantee), strings.Join(shown, ", "))
		}
	}
	return page.String()
}

func formatDefectTable() string {
	releases := func(r defects.Releases) string {
		return strings.TrimSuffix(strings.TrimPrefix(r.From+" → "+r.Etcd+" → "+r.To, " → "), " → ")
	}
	describeRange := func(d defects.Defect) string {
		return fmt.Sprintf("%s | %s", cmp.Or(d.Since, "any"), cmp.Or(strings.Join(d.FixedIn, ", "), "none"))
	}
	database := defects.NewDatabase(listKnownDefects()...)
	var table strings.Builder
	table.WriteString("\n### Detected defects\n\n| Defect | Guarantee | Spec | Since | First fixed releases | Seen to fail, and to pass |\n|---|---|---|---|---|---|\n")
	detected := map[string]bool{}
	for _, row := range defects.ListDetected() {
		d, _ := database.Find(row.Defect)
		detected[d.ID] = true
		fmt.Fprintf(&table, "| [%s](%s) | %s | `%s` | %s | %s, %s |\n",
			d.ID, d.Link, escapeCell(row.Guarantee), row.Spec, describeRange(d), releases(row.Broken), releases(row.Fixed))
	}
	table.WriteString("\n### Other known defects\n\n| Defect | Symptom | Since | First fixed releases |\n|---|---|---|---|\n")
	for _, d := range database {
		if !detected[d.ID] {
			fmt.Fprintf(&table, "| [%s](%s) | %s | %s |\n", d.ID, d.Link, escapeCell(d.Summary), describeRange(d))
		}
	}
	return table.String()
}

func listKnownDefects() (known []defects.Known) {
	for _, suite := range suites.ListBuiltin() {
		known = append(known, suite.KnownDefects...)
	}
	return append(known, defects.ListShared()...)
}

func TestAKnownDefectHasOneRange(t *testing.T) {
	database := defects.NewDatabase(listKnownDefects()...)
	for _, known := range listKnownDefects() {
		d, _ := database.Find(known.ID)
		require.Equal(t, d.Since, known.Since, known.ID)
		require.ElementsMatch(t, d.FixedIn, known.FixedIn, known.ID)
	}
}
