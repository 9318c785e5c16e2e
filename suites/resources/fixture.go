package resources

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/sync/errgroup"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

// leakFixture is a cluster with the dataset of package calls, whose members serve profiles.
type leakFixture struct {
	*framework.Cluster
	// resetsDataset is set if calls.ResetDataset must remove the data that a workload leaves.
	resetsDataset bool
	// usages and heaps hold the measurements after the last workload.
	usages map[*framework.Member]usage
	heaps  map[*framework.Member]heap
	// hasBoundedLog is false on releases that cannot be made to keep only a short raft log in memory.
	hasBoundedLog bool
	// receivesFromRemovedPeers is set if each repetition removes a member whose message can arrive afterwards.
	receivesFromRemovedPeers bool
}

func startLeakFixture(ctx context.Context, config framework.Config) *leakFixture {
	GinkgoHelper()
	shortLog := settings.Values{"snapshot-catchup-entries": "10"}
	f := &leakFixture{resetsDataset: true, hasBoundedLog: env.AcceptsSettings(env.BinaryUnderTest(), shortLog)}
	config.Settings, _ = settings.Values{"snapshot-count": "50"}.MergeOverrides(config.Settings)
	if f.hasBoundedLog {
		config.Settings, _ = shortLog.MergeOverrides(config.Settings)
	} else {
		env.AddNote("the heap was not checked, because this release keeps thousands of raft entries in it")
	}
	f.Cluster = env.StartCluster(ctx, calls.WithRequiredSettings(withProfiles(config)))
	calls.WriteDataset(ctx, f.Cluster)
	return f
}

func withProfiles(config framework.Config) framework.Config {
	config.Settings, _ = settings.Values{"enable-pprof": "true"}.MergeOverrides(config.Settings)
	return config
}

// workload repeats one operation.
type workload struct {
	// name is a noun phrase for one repetition.
	name string
	// repetitions is the count that one round passes to run.
	repetitions int
	run         func(ctx context.Context, count int) error
}

// heapRounds is the number of consecutive rounds in which the heap must grow to count as a leak. Caches, pools and the
// raft log also grow, but not in so many rounds.
const heapRounds = 6

// expectReleased runs w, and records a finding unless the members release what it has used.
func (f *leakFixture) expectReleased(ctx context.Context, w workload) {
	GinkgoHelper()
	By("repeating " + w.name)
	if f.usages == nil {
		f.usages, f.heaps = map[*framework.Member]usage{}, map[*framework.Member]heap{}
		for _, m := range f.Members() {
			f.usages[m], f.heaps[m] = f.readIdleUsage(ctx, m), Must(readHeap(ctx, m))
		}
	}
	runRound := func() {
		Expect(w.run(ctx, w.repetitions)).To(Succeed(), "repeating %s", w.name)
		f.resetData(ctx)
	}
	runRound()
	for _, m := range f.Members() {
		f.usages[m] = f.awaitReleased(ctx, m, f.usages[m], w.repetitions, "repetitions of "+w.name)
	}
	if !f.hasBoundedLog {
		return
	}
	var warmHeaps map[*framework.Member]heap
	growing := f.Members()
	for round := 1; round <= heapRounds && len(growing) > 0; round++ {
		if round > 1 {
			runRound()
		}
		growing = slices.DeleteFunc(growing, func(m *framework.Member) bool {
			previous := f.heaps[m]
			f.heaps[m] = Must(readHeap(ctx, m))
			GinkgoWriter.Printf("round %d changed the heap of %s from %+v to %+v\n", round, m, previous, f.heaps[m])
			return !f.heaps[m].hasGrown(previous, 1)
		})
		if round == 1 {
			// What etcd initializes for the first call of a kind is never released, and is no leak.
			warmHeaps = maps.Clone(f.heaps)
		}
	}
	for _, m := range growing {
		// Memory that a timer holds is released late.
		env.RecordFinding(f.Await(ctx, fmt.Sprintf("%s to release the memory of %d repetitions of %s", m, w.repetitions*heapRounds, w.name), func(ctx context.Context) error {
			first := warmHeaps[m]
			last, err := readHeap(ctx, m)
			if err == nil && last.hasGrown(first, heapRounds-1) {
				return fmt.Errorf("its live heap grew in each of %d rounds, by %d objects and %d bytes in all", heapRounds, last.objects-first.objects, last.bytes-first.bytes)
			}
			return err
		}))
	}
}

// readIdleUsage returns the usage of m once it has applied the acknowledged writes and has no work in progress.
func (f *leakFixture) readIdleUsage(ctx context.Context, m *framework.Member) (u usage) {
	GinkgoHelper()
	leader := Must(f.Leader(ctx))
	Expect(f.Await(ctx, m.String()+" to be idle", func(ctx context.Context) error {
		head, headErr := leader.Status(ctx)
		status, err := m.Status(ctx)
		if err = errors.Join(headErr, err); err != nil {
			return err
		}
		if status.Header.Revision < head.Header.Revision {
			return fmt.Errorf("it is at revision %d of %d", status.Header.Revision, head.Header.Revision)
		}
		if u, err = readUsage(ctx, m); err != nil {
			return err
		}
		return u.checkIdle()
	})).To(Succeed())
	return u
}

// awaitReleased waits until checkReleased accepts the usage of m, and returns it. description is a plural noun phrase.
func (f *leakFixture) awaitReleased(ctx context.Context, m *framework.Member, before usage, repetitions int, description string) (after usage) {
	GinkgoHelper()
	err := f.Await(ctx, fmt.Sprintf("%s to release the resources of %s", m, description), func(attemptCtx context.Context) error {
		latest, err := readUsage(attemptCtx, m)
		if err != nil {
			return err // The timeout can interrupt the last reading, so the attributions below use the one before it.
		}
		after = latest
		if after.gauges[keyGauge] != before.gauges[keyGauge] {
			f.resetData(ctx) // A cancelled write can be applied after the last reset.
		}
		return checkReleased(before, after, repetitions)
	})
	if err != nil {
		failOnServiceWatchDefect(m, saveGoroutineProfile(ctx, m), before, after, repetitions)
		if hasOnlyNegativeSlowWatcherGauge(before, after, repetitions) {
			err = NewRaceViolation(codeNegativeSlowWatchers, 1, 1, err)
		}
		if f.receivesFromRemovedPeers && hasOnlyLeakedPipelines(before, after, repetitions) {
			FailWithCode(codeRemovedPeerPipeline, "%s keeps %d goroutines for each removed member that sent it a late message", m, goroutinesPerPipeline)
		}
	}
	Expect(err).To(Succeed())
	return after
}

// expectNoOpenTransaction defragments each member, which blocks while its database has a read transaction.
func (f *leakFixture) expectNoOpenTransaction(ctx context.Context) {
	GinkgoHelper()
	for _, m := range f.Members() {
		Expect(f.Await(ctx, "a defragmentation of "+m.String()+", which an open read transaction would block", func(ctx context.Context) error {
			return GetError(pb.NewMaintenanceClient(m.Conn()).Defragment(ctx, &pb.DefragmentRequest{}))
		})).To(Succeed())
	}
}

func (f *leakFixture) resetData(ctx context.Context) {
	GinkgoHelper()
	if f.resetsDataset {
		calls.ResetDataset(ctx, f.Cluster)
	}
}

// concurrency is the number of goroutines that repeat a call.
const concurrency = 8

// repeatConcurrently calls operation with each index below count, and returns the first error.
func repeatConcurrently(count int, operation func(index int) error) error {
	var group errgroup.Group
	group.SetLimit(concurrency)
	for index := range count {
		group.Go(func() error { return operation(index) })
	}
	return group.Wait()
}
