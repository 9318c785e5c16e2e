package cli

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/schedule"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

const (
	defaultOut = "etcdconform-report"
	// A rerun has its own directory, so that it does not replace the report that contains the command.
	rerunOut  = "etcdconform-rerun"
	maxRepeat = 1000
	// Readers of JSON commonly hold numbers as floats, which are exact only this far.
	maxSeed = 1<<53 - maxRepeat
)

type runFlags struct {
	sourceFlags
	selectionFlags
	etcd, from, to string
	baseline       string
	store          job.Store
	jobs, repeat   int
	seed           int64
	strict, keep   bool
	failFast       bool
	keepCluster    bool
	duration       time.Duration
	rerunFailed    string
	previous       previousRun
	waivers, out   string
	config         string
}

func newRunCommand(suites []catalog.Suite) *cobra.Command {
	var f runFlags
	f.suites = suites
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the specs on an etcd, and give a verdict",
		Long: `Run the specs on an etcd, and give a verdict.

It writes report.json, junit.xml, report.html, summary.md and the evidence of failures to --out,
and replaces those of an earlier run only when it has a new report.

Exit codes: 0 pass, 1 fail, 2 wrong usage or unusable input, 3 incomplete.`,
		Example: `  # The embedded etcd, quickly
  etcdconform run --profile smoke

  # A release candidate, upgraded to from the release in production
  etcdconform run --etcd ./etcd-v3.7.6-linux-amd64.tar.gz --from 3.6.12 --profile release

  # Some specs, twenty times each
  etcdconform run --etcd 3.5.7 --spec 'watch.progress.*' --repeat 20

  # A checkout, until the first failure
  etcdconform run --etcd ../etcd --fail-fast

  # A store that is already running
  etcdconform run --endpoints https://127.0.0.1:2379 --cacert ca.crt --cert client.crt --key client.key`,
		Args: withUsageError(cobra.NoArgs),
		RunE: func(cmd *cobra.Command, _ []string) error { return f.runGate(cmd) },
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.etcd, "etcd", job.GetDefaultSource(), "`SOURCE` of the etcd to test (or $ETCDCONFORM_ETCD)")
	flags.StringVar(&f.from, "from", "", "`SOURCE` to upgrade from (default: the pinned patch of the minor below)")
	flags.StringVar(&f.to, "to", "", "`SOURCE` to upgrade to (default: the pinned patch of the minor above)")
	flags.StringVar(&f.baseline, "baseline", "", "`SOURCE` that the resources suite compares costs with (default: the pinned patch of the subject's minor, or the newest below)")
	flags.StringVar(&f.config, "config", "", "run on top of the etcd settings in `FILE` (see inspect)")
	registerFormatFlag(cmd)
	f.selectionFlags.registerFlags(cmd)
	flags.StringSliceVar(&f.store.Endpoints, "endpoints", nil, "test the running store at these `URLS`, separated by commas")
	flags.StringVar(&f.store.CACert, "cacert", "", "with --endpoints: `FILE` of the authorities that signed the store's certificate")
	flags.StringVar(&f.store.Cert, "cert", "", "with --endpoints: client certificate `FILE`")
	flags.StringVar(&f.store.Key, "key", "", "with --endpoints: client key `FILE`")
	flags.BoolVar(&f.store.Disposable, "disposable", false, "with --endpoints: also run specs that compact or otherwise affect the whole store")
	flags.IntVar(&f.jobs, "jobs", 0, "run at most `N` specs at once (default: by the CPUs and memory available)")
	flags.Int64Var(&f.seed, "seed", 0, "seed `N` of every random choice (default: random)")
	flags.IntVar(&f.repeat, "repeat", 1, "run each spec `N` times, on consecutive seeds; the worst run decides")
	flags.DurationVar(&f.duration, "duration", 0, "repeat the selection on fresh seeds for the time `D`, such as 90s or 1h")
	flags.StringVar(&f.rerunFailed, "rerun-failed", "", "only the specs that are failed or error in the report in `DIR`, on their seeds")
	flags.BoolVar(&f.failFast, "fail-fast", false, "run cheap specs first, and stop at the first failure")
	flags.BoolVar(&f.strict, "strict", false, "count known defects and waived failures as failures")
	flags.StringVar(&f.waivers, "waivers", "", "YAML `FILE` of failures to accept as known")
	flags.BoolVar(&f.keep, "keep", false, "keep the evidence of every spec, data directories included")
	flags.BoolVar(&f.keepCluster, "keep-cluster", false, "with one spec: if it fails, leave its cluster running until interrupted")
	flags.StringVar(&f.out, "out", defaultOut, "`DIR` for the report")
	f.sourceFlags.registerFlags(cmd)
	return cmd
}

// validateAndSetDefaults refuses flags that contradict each other, and sets the defaults that are computed at run time.
func (f *runFlags) validateAndSetDefaults(flags *pflag.FlagSet) (err error) {
	if flags.Changed("endpoints") {
		if name, ok := findChangedFlag(flags, "etcd", "from", "to", "baseline", "config", "format", "member-env", "keep-cluster"); ok {
			return fmt.Errorf("--%s is about clusters that etcdconform starts, and cannot go with --endpoints", name)
		}
	} else if name, ok := findChangedFlag(flags, "cacert", "cert", "key", "disposable"); ok {
		return fmt.Errorf("--%s needs --endpoints", name)
	}
	for _, conflict := range [][]string{{"duration", "repeat"}, {"rerun-failed", "seed", "shard"}, {"keep-cluster", "duration", "repeat", "keep"}} {
		if name, ok := findChangedFlag(flags, conflict[1:]...); ok && flags.Changed(conflict[0]) {
			return fmt.Errorf("--%s cannot go with --%s", conflict[0], name)
		}
	}
	if !flags.Changed("endpoints") && f.etcd != "embedded" {
		_ = flags.Set("etcd", f.etcd) // Rerun commands then name a subject that came from the environment.
	}
	if !flags.Changed("jobs") {
		f.jobs = schedule.DefaultJobs()
	}
	if !flags.Changed("seed") {
		f.seed = 1 + rand.Int64N(1e9)
	}
	switch {
	case f.jobs < 1:
		return errors.New("--jobs must be at least 1")
	case flags.Changed("duration") && f.duration < time.Second:
		return errors.New("--duration must be at least 1s")
	}
	if err := validateRepeatAndSeed(f.repeat, f.seed); err != nil {
		return err
	}
	f.jobs, err = schedule.LimitJobsByOpenFiles(f.jobs)
	return err
}

func validateRepeatAndSeed(repeat int, seed int64) error {
	switch {
	case repeat < 1 || repeat > maxRepeat:
		return fmt.Errorf("--repeat must be from 1 to %d", maxRepeat)
	case seed < 0 || seed > maxSeed:
		return fmt.Errorf("--seed must be from 0 to %d", int64(maxSeed))
	}
	return nil
}

func findChangedFlag(flags *pflag.FlagSet, names ...string) (string, bool) {
	i := slices.IndexFunc(names, flags.Changed)
	if i < 0 {
		return "", false
	}
	return names[i], true
}

// newRerunFormatter returns a function that formats the command to run one spec again. The command repeats every flag
// except those that select specs or apply to the run as a whole.
func newRerunFormatter(flags *pflag.FlagSet) func(id string, seed int64) string {
	omitted := []string{"suite", "spec", "skip", "label-filter", "shard", "seed", "repeat", "jobs", "out", "fail-fast", "duration", "rerun-failed", "keep-cluster"}
	command := shellescape.Quote(os.Args[0]) + " run"
	flags.Visit(func(flag *pflag.Flag) {
		if !slices.Contains(omitted, flag.Name) {
			command += " " + formatFlag(flag)
		}
	})
	return func(id string, seed int64) string {
		return fmt.Sprintf("%s --spec %s --seed %d --out %s", command, shellescape.Quote(id), seed, rerunOut)
	}
}

func formatFlag(flag *pflag.Flag) string {
	name, value := "--"+flag.Name, flag.Value.String()
	if variables, ok := flag.Value.(*memberEnvironment); ok {
		var args []string
		for _, variable := range *variables {
			args = append(args, name, variable)
		}
		return shellescape.QuoteCommand(args)
	}
	if list, ok := flag.Value.(pflag.SliceValue); ok {
		value = strings.Join(list.GetSlice(), ",")
	}
	switch {
	case flag.Name == "mirror" && text.Sanitize(value) != value:
		// A redacted URL would not work, so the command takes it from the environment. Without the credentials it
		// still finds what the cache holds.
		address, err := url.Parse(value)
		if err != nil || address.Host == "" {
			return name + ` "$` + mirrorVariable + `"`
		}
		address.User, address.RawQuery, address.Fragment = nil, "", ""
		return name + " ${" + mirrorVariable + ":-" + shellescape.Quote(address.String()) + "}"
	case flag.NoOptDefVal == "":
		return name + " " + shellescape.Quote(value)
	case flag.NoOptDefVal == value:
		return name
	}
	return shellescape.Quote(name + "=" + value)
}
