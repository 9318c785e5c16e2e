package runner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/ginkgo/v2/types"

	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/container"
	"github.com/etcdconform/etcdconform/runner/internal/catalog"
	"github.com/etcdconform/etcdconform/runner/internal/gate"
	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/labels"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/schedule"
	"github.com/etcdconform/etcdconform/runner/internal/specprocess"
)

// RunSuite runs the suites under go test or the Ginkgo CLI, and classifies results as the command line does.
// The states `failed` and `error` fail the test, and `known` is reported as a skip. Ginkgo's filters apply, and
// --focus matches ids as well as texts.
//
// ETCDCONFORM_ETCD names the subject (default embedded), and ETCDCONFORM_PROFILE the profile (default conformance).
// Ginkgo runs once in a process, so a package can call RunSuite from one test only. SIGINT and SIGTERM stop the
// clusters and end the test binary. The Ginkgo CLI passes its flags only to a package whose test files import
// Ginkgo, so add a blank import if none does.
func RunSuite(t *testing.T, suites ...Suite) {
	t.Helper()
	specs, err := catalog.Load(initializeProcess(suites))
	if err == nil {
		specs, err = catalog.Selection{Profile: cmp.Or(os.Getenv("ETCDCONFORM_PROFILE"), catalog.ProfileConformance)}.Filter(specs)
	}
	if errors.Is(err, catalog.ErrEmptySelection) {
		t.Skip("no spec is in the profile that ETCDCONFORM_PROFILE names")
	}
	if err != nil {
		t.Fatal(err)
	}
	signalCtx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	err = runWithGinkgo(signalCtx, t, specs)
	if signalCtx.Err() != nil {
		fmt.Fprintln(os.Stderr, context.Cause(signalCtx))
		os.Exit(1)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// runWithGinkgo gives Ginkgo one It for each spec, which waits for the result of that spec's process.
func runWithGinkgo(ctx context.Context, t *testing.T, specs []catalog.Spec) error {
	ctx, cancel := context.WithCancel(ctx)
	var children sync.WaitGroup
	defer children.Wait()
	defer cancel()

	launcher := specprocess.Launcher{Args: []string{"-test.run=^" + strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^") + "$"}}
	g := gate.Gate{RunSpec: launcher.RunSpec, Job: job.Job{Seed: ginkgo.GinkgoRandomSeed()}}
	artifactDirectory := t.ArtifactDir()
	getResult := map[string]func() outcome.Result{}
	for _, spec := range specs {
		getResult[spec.ID] = sync.OnceValue(func() outcome.Result {
			specJob := g.Job
			specJob.ArtifactDirectory = filepath.Join(artifactDirectory, spec.ID)
			return g.RunSpec(ctx, spec, specJob)
		})
	}
	ginkgo.Describe("", func() {
		for _, spec := range specs {
			ginkgo.It(spec.Guarantee+" "+spec.ID, ginkgo.Labels(spec.Labels), spec.Location, func(specCtx ginkgo.SpecContext) {
				children.Add(1)
				defer children.Done()
				defer context.AfterFunc(specCtx, cancel)() // Ginkgo was interrupted, or timed out.
				reportResult(getResult[spec.ID](), g.Job.Seed)
			})
		}
	})

	g.Specs = listFocusedSpecs(specs)
	if len(g.Specs) == 0 {
		return errors.New("no spec of the profile matches Ginkgo's filters; ETCDCONFORM_PROFILE=release selects all specs")
	}
	suiteConfig, reporterConfig := ginkgo.GinkgoConfiguration()
	if !suiteConfig.DryRun {
		if err := prepareGate(ctx, &g); err != nil {
			return err
		}
	}
	// Ginkgo runs its specs one at a time unless its CLI is given -p, so the scheduler computes the results ahead.
	if suiteConfig.ParallelTotal == 1 && !suiteConfig.DryRun {
		costs := make([]schedule.Cost, len(g.Specs))
		for i, spec := range g.Specs {
			costs[i] = spec.Cost
		}
		children.Go(func() {
			schedule.Run(ctx, g.Jobs, costs, func(i int) float64 { return getResult[g.Specs[i].ID]().CompletedCPUSeconds() })
		})
	}
	reporterConfig.SilenceSkips = len(g.Specs) < len(specs) || reporterConfig.SilenceSkips
	ginkgo.RunSpecs(t, t.Name(), suiteConfig, reporterConfig)
	return nil
}

// listFocusedSpecs returns the specs that Ginkgo's filters select.
func listFocusedSpecs(specs []catalog.Spec) []catalog.Spec {
	focused := map[string]bool{}
	for _, report := range ginkgo.PreviewSpecs("").SpecReports.WithState(types.SpecStatePassed) {
		focused[strings.Join(labels.Set(report.Labels()).Values(labels.ID), "")] = true
	}
	return slices.DeleteFunc(slices.Clone(specs), func(spec catalog.Spec) bool { return !focused[spec.ID] })
}

func prepareGate(ctx context.Context, g *gate.Gate) (err error) {
	if g.Jobs, err = schedule.LimitJobsByOpenFiles(schedule.DefaultJobs()); err != nil {
		return err
	}
	resolver := binaries.FromEnvironment()
	resolver.Images = container.Find
	if g.Job.Subject, err = resolver.Resolve(ctx, job.GetDefaultSource()); err != nil {
		return err
	}
	if err := g.Job.ResolveAuxiliaryBinaries(ctx, resolver, nil, catalog.ListRoles(g.Specs)); err != nil {
		return err
	}
	return g.CheckStartup(ctx)
}

func reportResult(result outcome.Result, seed int64) {
	ginkgo.GinkgoWriter.Print(result.Output)
	switch result.State {
	case outcome.Passed:
	case outcome.Skipped, outcome.Known:
		ginkgo.Skip(result.Message)
	default:
		var message strings.Builder
		fmt.Fprintf(&message, "%s with seed %d: %s", result.State, seed, result.Message)
		for _, finding := range result.Findings {
			if finding.Location != "" {
				message.WriteString("\nat " + finding.Location)
			}
		}
		ginkgo.Fail(message.String())
	}
}
