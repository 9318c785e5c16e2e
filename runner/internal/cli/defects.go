package cli

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/fixtures/defects"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/console"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

func newDefectsCommand(suites []catalog.Suite) *cobra.Command {
	var etcd, to string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "defects --etcd VERSION [--to VERSION]",
		Short: "List the defects that a release has, or that an upgrade meets",
		Long: `List the defects that a release has, each with its first fixed release. It reads the built-in database and starts no etcd.

With --to, it lists the defects that the upgrade itself can meet, and those that only the newer release has.`,
		Example: `  etcdconform defects --etcd 3.5.21
  etcdconform defects --etcd 3.5.16 --to 3.6 --json`,
		Args: withUsageError(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			database, err := loadDefectDatabase(suites)
			if err != nil {
				return err
			}
			listed, title, err := selectDefects(database, etcd, to)
			if err != nil {
				return err
			}
			if asJSON {
				return printJSON(cmd.OutOrStdout(), listed)
			}
			printDefects(cmd.OutOrStdout(), title, listed)
			return nil
		},
	}
	cmd.Flags().StringVar(&etcd, "etcd", "", "`VERSION` of the release, such as 3.5.21, or 3.6 for the pinned patch")
	cmd.Flags().StringVar(&to, "to", "", "`VERSION` to upgrade to")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	cobra.CheckErr(cmd.MarkFlagRequired("etcd"))
	return cmd
}

// loadDefectDatabase includes the suites' known defects, each with the guarantee of its first spec.
func loadDefectDatabase(suites []catalog.Suite) (defects.Database, error) {
	specs, err := catalog.Load(suites)
	var known []defects.Known
	for _, suite := range suites {
		known = append(known, suite.KnownDefects...)
	}
	database := defects.NewDatabase(known...)
	for i, defect := range database {
		if index := slices.IndexFunc(specs, func(spec catalog.Spec) bool { return slices.Contains(defect.Specs, spec.ID) }); index >= 0 {
			database[i].Guarantee = cmp.Or(defect.Guarantee, specs[index].Guarantee)
		}
	}
	return database, err
}

// selectDefects returns the defects of a release or, if toText is not empty, of an upgrade. Fixed defects come first.
func selectDefects(database defects.Database, fromText, toText string) (listed []defects.Assessment, title string, err error) {
	from, err := parseReleaseVersion(fromText)
	if err != nil {
		return nil, "", fmt.Errorf("--etcd: %w", err)
	}
	selected, versions := database.ListAffecting(from.String()), []string{from.String()}
	title = fmt.Sprintf("etcd %s has", from)
	if toText != "" {
		to, err := parseReleaseVersion(toText)
		if err != nil {
			return nil, "", fmt.Errorf("--to: %w", err)
		}
		if compareReleases(to, from) < 0 {
			return nil, "", fmt.Errorf("--to %s is older than --etcd %s", to, from)
		}
		selected, versions = defects.ListMetByUpgrade(from.String(), to.String()), append(versions, to.String())
		for _, defect := range database.ListAffecting(to.String()) {
			if defect.UpgradeTo == "" && !defect.Affects(from.String()) {
				selected = append(selected, defect)
			}
		}
		title = fmt.Sprintf("An upgrade from etcd %s to %s can meet", from, to)
	}
	var unfixed []defects.Assessment
	for _, defect := range selected {
		if assessment := defect.Assess(versions[0], versions[1:]...); assessment.FirstFix == "" {
			unfixed = append(unfixed, assessment)
		} else {
			listed = append(listed, assessment)
		}
	}
	return append(listed, unfixed...), title, nil
}

func printDefects(out io.Writer, title string, listed []defects.Assessment) {
	for _, defect := range listed {
		console.Printf(out, "%s: %s\n", defect.ID, defect.DescribeFix())
		for _, field := range [][2]string{
			{"guarantee:", defect.Guarantee}, {"symptom:", defect.Summary}, {"specs:", strings.Join(defect.Specs, ", ")}, {"link:", defect.Link},
		} {
			if field[1] != "" {
				console.Printf(out, "  %-11s%s\n", field[0], field[1])
			}
		}
		fmt.Fprintln(out)
	}
	console.Printf(out, "%s %s.\n", title, text.FormatCount(len(listed), "listed defect"))
}

// parseReleaseVersion reads a version of etcd 3.4 or later, or a minor, which means its pinned patch.
func parseReleaseVersion(source string) (binaries.Version, error) {
	if pin, isPinned := fixtures.FindPin(strings.TrimPrefix(source, "v")); isPinned {
		source = pin.Newest
	}
	version, err := binaries.ParseVersion(source)
	if err == nil && !version.AtLeast(3, 4) {
		err = fmt.Errorf("etcd %s is older than 3.4, the oldest minor that etcdconform knows", version)
	}
	return version, err
}

// compareReleases ignores suffixes.
func compareReleases(a, b binaries.Version) int {
	return cmp.Or(cmp.Compare(a.Major, b.Major), cmp.Compare(a.Minor, b.Minor), cmp.Compare(a.Patch, b.Patch))
}
