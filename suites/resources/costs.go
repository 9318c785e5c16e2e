package resources

import (
	"context"
	"encoding/json"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/suites/internal/calls"
)

func registerCostSpecs() {
	Describe("A member needs no more syncs, commits, proposals, allocations and traffic than the baseline for", Uses(env.RoleBaseline), func() {
		for _, group := range calls.ListGroups() {
			It(group.Name, ID("resources.cost."+group.ID), func(ctx SpecContext) { compareCosts(ctx, group, 1, false) })
		}

		It("calls to the leader of two members", ID("resources.cost.replicated"), func(ctx SpecContext) { compareCosts(ctx, forwardedCalls, 2, false) })

		It("calls that a follower forwards", ID("resources.cost.forwarded"), ReleaseOnly, func(ctx SpecContext) { compareCosts(ctx, forwardedCalls, 2, true) })
	})
}

// maxTrials is the number of measurements of a call that seems too costly. Timers, elections and warnings about slow
// calls only add to a counter, so the lowest measurement is the most accurate.
const maxTrials = 5

func compareCosts(ctx context.Context, group calls.Group, members int, throughFollower bool) {
	GinkgoHelper()
	subjectBinary, baselineBinary := env.BinaryUnderTest(), env.GetBinary(env.RoleBaseline)
	subjectVersion, baselineVersion := subjectBinary.Version, baselineBinary.Version
	if !subjectVersion.AtLeast(baselineVersion.Major, baselineVersion.Minor) {
		env.Skip(env.SkipVersion, fmt.Sprintf("etcd %s lacks the optimizations of the baseline, etcd %s, which is a later minor", subjectVersion, baselineVersion))
	}
	isStrict := isSuccessor(subjectVersion, baselineVersion)
	subject, baseline := startCostMeter(ctx, subjectBinary, members, throughFollower), startCostMeter(ctx, baselineBinary, members, throughFollower)
	for _, call := range group.ListSupported(subjectVersion, baselineVersion) {
		By("measuring " + call.Name)
		reference, lowest := baseline.measureCost(ctx, call), subject.measureCost(ctx, call)
		for trial := 1; trial < maxTrials && checkCost(lowest, reference, isStrict) != nil; trial++ {
			for c, amount := range subject.measureCost(ctx, call) {
				lowest[c] = min(lowest[c], amount)
			}
		}
		if err := checkCost(lowest, reference, isStrict); err != nil {
			env.RecordFinding(fmt.Errorf("%s costs more on etcd %s than on the baseline, etcd %s: %w", call.Name, subjectVersion, baselineVersion, err))
		} else if err := checkCost(lowest, reference, true); err != nil {
			env.AddNote(fmt.Sprintf("%s costs more than a patch of etcd %s may: %v", call.Name, baselineVersion, err))
		}
	}
}

// costMeter counts what calls cost all members of a cluster together.
type costMeter struct {
	cluster *framework.Cluster
	client  *calls.Client
	// totals holds the metrics after the last measurement.
	totals cost
}

func startCostMeter(ctx context.Context, binary binaries.Binary, members int, throughFollower bool) *costMeter {
	GinkgoHelper()
	// Without commits by timer and raft snapshots, only the calls cause commits. The WAL still makes each write durable.
	config := WithoutSnapshots(framework.Config{Members: members, Binary: binary, Settings: settings.Values{"backend-batch-interval": "1h"}})
	if members > 1 {
		config = calls.WithStableLeader(config)
	}
	c := env.StartCluster(ctx, calls.WithRequiredSettings(config))
	calls.WriteDataset(ctx, c)
	m, followers := WaitForLeaderAndFollowers(ctx, c)
	if throughFollower {
		m = followers[0]
	}
	meter := &costMeter{cluster: c, client: calls.NewClient(c, m)}
	meter.totals = meter.readTotals(ctx)
	return meter
}

// measureCost returns the mean cost of call. The calls are sequential, so that no two share a sync.
func (m *costMeter) measureCost(ctx context.Context, call calls.Call) cost {
	GinkgoHelper()
	count := 20
	if call.IsExpensive {
		count = 6
	}
	invoke := func() {
		Expect(RetryOnTransientError(ctx, m.cluster, func(ctx context.Context) error { return call.Invoke(ctx, m.client) })).
			To(Succeed(), "%s on %s", call.Name, m.client.Member)
	}
	// The first call opens connections and fills caches, so its allocations are not counted.
	invoke()
	allocatedBefore := m.readAllocatedBytes(ctx)
	for range count {
		invoke()
	}
	result := cost{allocatedBytes: (m.readAllocatedBytes(ctx) - allocatedBefore) / float64(count)}
	before := m.totals
	m.totals = m.readTotals(ctx)
	for c, total := range m.totals {
		result[c] = (total - before[c]) / float64(count+1)
	}
	return result
}

func (m *costMeter) readTotals(ctx context.Context) cost {
	GinkgoHelper()
	var names []string
	for _, c := range counters {
		names = append(names, c.sample)
	}
	totals := cost{}
	for _, member := range m.cluster.Members() {
		sums := Must(readSamples(ctx, member, names))
		for _, c := range counters {
			if sum, exists := sums[c.sample]; exists {
				totals[c] += sum
			}
		}
	}
	return totals
}

func (m *costMeter) readAllocatedBytes(ctx context.Context) (total float64) {
	GinkgoHelper()
	for _, member := range m.cluster.Members() {
		var variables struct{ MemStats struct{ TotalAlloc float64 } }
		Expect(json.Unmarshal([]byte(Must(fetchPage(ctx, member, "/debug/vars"))), &variables)).To(Succeed(), "/debug/vars of %s", member)
		Expect(variables.MemStats.TotalAlloc).To(BeNumerically(">", 0), "memstats.TotalAlloc in /debug/vars of %s", member)
		total += variables.MemStats.TotalAlloc
	}
	return total
}
