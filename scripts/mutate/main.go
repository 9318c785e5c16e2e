// Command mutate measures how many mechanical faults in etcd's server the specs notice. docs/coverage.md has the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/etcdconform/etcdconform/scripts/internal/gaterun"
)

// firstBatchSize is the number of specs in a mutant's first run. Each further run has twice as many.
const firstBatchSize = 3

type campaign struct {
	program, profile string
	workspace        workspace
	// budgetSeconds limits the CPU time of the specs that run on one mutant.
	budgetSeconds float64
	mutants       []mutant
	traces        []trace
}

// result is what is known of one mutant.
type result struct {
	// Passed lists the specs that did not notice it.
	Passed []string
	// Killer is the first spec that noticed it, or empty.
	Killer gaterun.Spec
}

func main() {
	var c campaign
	flag.StringVar(&c.program, "program", "bin/etcdconform", "the etcdconform to run")
	flag.StringVar(&c.profile, "profile", "release", "the profile whose specs run")
	flag.Float64Var(&c.budgetSeconds, "budget", 30, "the CPU seconds of specs after which a mutant has survived")
	version := flag.String("etcd", "3.7", "the version to mutate")
	state := flag.String("state", "", "the directory for the build and the results (default: one for each version in the user's cache directory)")
	seed := flag.Uint64("seed", 1, "the seed that selects the mutants")
	count := flag.Int("count", 200, "the number of mutants")
	jobs := flag.Int("jobs", 4, "how many mutants to test at once")
	var selectedIDs []int
	flag.Func("id", "test the mutant with this `number` instead of a sample; repeatable", func(text string) error {
		id, err := strconv.Atoi(text)
		selectedIDs = append(selectedIDs, id)
		return err
	})
	flag.Parse()
	log.SetFlags(0)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	if *count < 1 || *jobs < 1 {
		log.Fatal("-count and -jobs must be at least 1")
	}
	if err := c.prepare(ctx, *version, *state, flag.Args()); err != nil {
		log.Fatal(err)
	}
	sample := selectMutants(c.mutants, *seed, *count)
	if len(selectedIDs) > 0 {
		if slices.Min(selectedIDs) < 1 || slices.Max(selectedIDs) > len(c.mutants) {
			log.Fatalf("-id must be from 1 to %d", len(c.mutants))
		}
		sample = slices.DeleteFunc(slices.Clone(c.mutants), func(m mutant) bool { return !slices.Contains(selectedIDs, m.ID) })
	}
	results := make([]result, len(sample))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(*jobs)
	for i, m := range sample {
		group.Go(func() (err error) {
			if results[i], err = c.testMutant(ctx, m); err == nil && results[i].Killer.State != "" {
				fmt.Printf("killed   %s (%s: %s)\n", m, results[i].Killer.State, results[i].Killer.ID)
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		log.Fatalf("%v\nThe same command resumes the run.", err)
	}
	c.printScore(sample, results)
}

// prepare loads or computes the mutants, and the traces of the specs that the arguments of `list` select.
func (c *campaign) prepare(ctx context.Context, version, state string, listArgs []string) (err error) {
	if state == "" {
		if state, err = os.UserCacheDir(); err != nil {
			return err
		}
		state = filepath.Join(state, "etcdconform-mutate")
	}
	if state, err = filepath.Abs(filepath.Join(state, version)); err != nil {
		return err
	}
	c.workspace = workspace(state)
	fmt.Println("results are stored in", state)
	c.mutants, err = loadOrCompute(c.workspace.getPath("mutants.json"), func() ([]mutant, error) { return c.workspace.buildServer(ctx, version) })
	if err != nil {
		return err
	}
	specs, err := gaterun.ListSpecs(ctx, c.program, append(listArgs, "--profile", c.profile)...)
	if err == nil {
		c.traces, err = c.loadTraces(ctx, specs)
	}
	return err
}

// selectMutants returns a random sample. A larger count extends the sample of a smaller one.
func selectMutants(mutants []mutant, seed uint64, count int) []mutant {
	sample := slices.Clone(mutants)
	rand.New(rand.NewPCG(seed, 0)).Shuffle(len(sample), func(i, j int) { sample[i], sample[j] = sample[j], sample[i] })
	return sample[:min(count, len(sample))]
}

func (c *campaign) buildArgs(variable string, specs []string) []string {
	args := []string{"--etcd", c.workspace.getPath("etcd"), "--member-env", variable, "--profile", c.profile, "--seed=1"}
	for _, spec := range specs {
		args = append(args, "--spec", spec)
	}
	return args
}

// testMutant runs the specs within the budget that have not run on m yet, until one notices it.
func (c *campaign) testMutant(ctx context.Context, m mutant) (result, error) {
	path := c.workspace.getPath("results", strconv.Itoa(m.ID)+".json")
	r, err := loadOrCompute(path, func() (result, error) { return result{}, nil })
	// An error may have been caused by a busy machine, and a spec that is no longer selected does not count.
	if r.Killer.State == "error" || r.Killer.ID != "" && !slices.ContainsFunc(c.traces, func(t trace) bool { return t.Spec == r.Killer.ID }) {
		r.Killer = gaterun.Spec{}
	}
	var pending []string
	remainingSeconds := c.budgetSeconds
	for _, t := range rankSpecs(m, c.mutants, c.traces) {
		if remainingSeconds > 0 && !slices.Contains(r.Passed, t.Spec) {
			pending = append(pending, t.Spec)
		}
		remainingSeconds -= t.getCost()
	}
	for size := firstBatchSize; err == nil && r.Killer.State == "" && len(pending) > 0; size *= 2 {
		batch := pending[:min(size, len(pending))]
		pending = pending[len(batch):]
		if r.Killer, err = c.findKiller(ctx, m, batch); err == nil {
			if r.Killer.State == "" {
				r.Passed = append(r.Passed, batch...)
			}
			err = storeJSON(path, r)
		}
	}
	return r, err
}

// findKiller returns a spec of batch that fails on m or, failing that, one that is an error.
func (c *campaign) findKiller(ctx context.Context, m mutant, batch []string) (gaterun.Spec, error) {
	runBatch := func(mutantID int) (gaterun.Report, error) {
		return gaterun.Run(ctx, c.program, append(c.buildArgs(fmt.Sprint("MUTATE_ACTIVE=", mutantID), batch), "--fail-fast")...)
	}
	report, err := runBatch(m.ID)
	if err != nil {
		// There is no report if the mutant breaks `etcd --version`, or exhausts its memory as it starts. A run with no
		// active mutant distinguishes that from a failure of the machine.
		if _, controlErr := runBatch(0); controlErr == nil && ctx.Err() == nil {
			return gaterun.Spec{State: "refused", Message: err.Error()}, nil
		}
	}
	if ctx.Err() != nil {
		return gaterun.Spec{}, context.Cause(ctx)
	}
	for _, state := range []string{"failed", "error"} {
		if i := slices.IndexFunc(report.Specs, func(s gaterun.Spec) bool { return s.State == state }); i >= 0 {
			return report.Specs[i], nil
		}
	}
	return gaterun.Spec{}, err
}

func (c *campaign) printScore(sample []mutant, results []result) {
	var killed, incomplete, unreached int
	for i, m := range sample {
		reaching := len(rankSpecs(m, nil, c.traces))
		switch results[i].Killer.State {
		case "":
			fmt.Printf("SURVIVED %s (%d specs reach it, %d ran)\n", m, reaching, min(reaching, len(results[i].Passed)))
			if reaching == 0 {
				unreached++
			}
		case "error":
			incomplete++
			fallthrough
		default:
			killed++
		}
	}
	fmt.Printf("mutate: %d of %d killed (%.1f%%), %d of them only by an incomplete verdict; %d survived, %d of them reached by no spec\n",
		killed, len(sample), 100*float64(killed)/float64(len(sample)), incomplete, len(sample)-killed, unreached)
}
