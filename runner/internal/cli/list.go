package cli

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/gate"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// selectionFlags choose specs, alike for run and list.
type selectionFlags struct {
	catalog.Selection
	suites []catalog.Suite
	shard  gate.Shard
}

func (f *selectionFlags) registerFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&f.Profile, "profile", catalog.ProfileConformance, "`NAME` of the profile: "+strings.Join(catalog.ListProfiles(), ", "))
	flags.StringSliceVar(&f.Suites, "suite", nil, "only the suites with these `NAMES`, separated by commas")
	flags.StringArrayVar(&f.Globs, "spec", nil, "only specs whose id matches `GLOB` (repeatable)")
	flags.StringArrayVar(&f.SkipGlobs, "skip", nil, "leave out specs whose id matches `GLOB` (repeatable)")
	flags.StringVar(&f.LabelFilter, "label-filter", "", "only specs whose labels match Ginkgo's `EXPR`")
	flags.Var(&f.shard, "shard", "only part I of N, balanced by expected duration")
	registerCompletion(cmd, "profile", catalog.ListProfiles()...)
	var suiteNames []string
	for _, suite := range f.suites {
		suiteNames = append(suiteNames, suite.Name)
	}
	registerCompletion(cmd, "suite", suiteNames...)
}

// selectSpecs returns the specs of this shard, and the selection that all shards share.
func (f *selectionFlags) selectSpecs() ([]catalog.Spec, report.Selection, error) {
	all, err := f.LoadSpecs(f.suites)
	if err != nil {
		return nil, report.Selection{}, err
	}
	digest := sha256.Sum256([]byte(strings.Join(slices.Sorted(slices.Values(listIDs(all))), "\n")))
	shardSpecs, err := f.shard.SelectSpecs(all)
	return shardSpecs, report.Selection{
		Suites: f.Suites, Specs: f.Globs, Skips: f.SkipGlobs, LabelFilter: f.LabelFilter, Count: len(all), SHA256: fmt.Sprintf("%x", digest),
	}, err
}

func listIDs(specs []catalog.Spec) []string {
	ids := make([]string, len(specs))
	for i, spec := range specs {
		ids[i] = spec.ID
	}
	return ids
}

type listedSpec struct {
	ID              string   `json:"id"`
	Suite           string   `json:"suite"`
	Guarantee       string   `json:"guarantee"`
	Labels          []string `json:"labels"`
	ExpectedSeconds float64  `json:"expectedSeconds"`
}

func newListCommand(suites []catalog.Suite) *cobra.Command {
	selection := selectionFlags{suites: suites}
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the specs that run would run, and the guarantee that each checks",
		Example: `  etcdconform list --profile smoke
  etcdconform list --spec 'watch.progress.*' --json`,
		Args: withUsageError(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error {
			specs, _, err := selection.selectSpecs()
			if err != nil {
				return err
			}
			if asJSON {
				listed := make([]listedSpec, len(specs))
				for i, s := range specs {
					listed[i] = listedSpec{s.ID, s.Suite, s.Guarantee, s.Labels, s.Cost.Seconds}
				}
				return printJSON(cmd.OutOrStdout(), listed)
			}
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			for _, s := range specs {
				fmt.Fprintf(table, "%s\t%s\t%s\n", s.ID, s.Suite, s.Guarantee)
			}
			return table.Flush()
		},
	}
	selection.registerFlags(cmd)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
