package chaos

import (
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework"
)

func generateSeededPlan(config planConfig, seed uint64) faultPlan {
	return config.generatePlan(rand.New(rand.NewPCG(seed, 0)))
}

var allFaults = slices.Concat(nonDiskFaults, diskFaults)

var fullPlanConfig = planConfig{changes: rollingUpgrade, faults: allFaults, faultStepCount: 2 * len(allFaults), overlapFaults: slices.Concat(processFaults, powerFaults)}

func TestPlanDependsOnlyOnSeed(t *testing.T) {
	seenPlans := map[string]bool{}
	for seed := range uint64(100) {
		p := generateSeededPlan(fullPlanConfig, seed)
		if regenerated := generateSeededPlan(fullPlanConfig, seed); !reflect.DeepEqual(p, regenerated) {
			t.Fatalf("seed %d gave two plans:\n%s\n%s", seed, p, regenerated)
		}
		if seenPlans[p.String()] {
			t.Fatalf("seed %d repeats the plan of another", seed)
		}
		seenPlans[p.String()] = true
	}
}

func TestPlanMatchesConfig(t *testing.T) {
	for seed := range uint64(100) {
		p := generateSeededPlan(fullPlanConfig, seed)
		var changes []action
		faultCounts := map[action]int{}
		for _, s := range p {
			if len(s.faults) == 0 {
				changes = append(changes, s.change.action)
				continue
			}
			first := s.faults[0]
			faultCounts[first.action]++
			if first.targetIndex == 0 && slices.Contains([]action{cutLink, cutToLeader, cutFromLeader}, first.action) {
				t.Errorf("seed %d cuts the leader from itself: %s", seed, s)
			}
			// A link fault injected after another fault might block no traffic, so its effect could not be verified.
			if len(s.faults) > 1 && (s.keepsQuorum() || !slices.Contains(fullPlanConfig.overlapFaults, s.faults[1].action)) {
				t.Errorf("seed %d has a wrong overlap: %s", seed, s)
			}
		}
		if !slices.Equal(changes, rollingUpgrade) {
			t.Errorf("seed %d changes %q, not %q", seed, changes, rollingUpgrade)
		}
		for _, fault := range allFaults {
			if faultCounts[fault] != 2 {
				t.Errorf("seed %d has %q %d times, not twice", seed, fault, faultCounts[fault])
			}
		}
		if strings.Contains(p.String(), "%!") {
			t.Errorf("seed %d has a formatting error: %s", seed, p)
		}
	}
}

func TestPlanStringListsSteps(t *testing.T) {
	p := faultPlan{{change: targetedAction{addLearner, 2}}, {faults: []targetedAction{{isolate, 0}, {kill, 2}}, duration: electionTimeout}}
	if expected := "1. add a learner; 2. isolate the leader and kill follower 2, for 1s"; p.String() != expected {
		t.Errorf("actual %q, expected %q", p, expected)
	}
}

func TestEverySeedOverlapsLinkFaults(t *testing.T) {
	for seed := range uint64(100) {
		if p := generateSeededPlan(planConfig{faults: linkFaults, faultStepCount: 3, overlapFaults: processFaults}, seed); len(p[0].faults) != 2 {
			t.Errorf("seed %d begins without an overlap: %s", seed, p)
		}
	}
}

func TestThreeFaultStepsIncludeEachMaintenanceAction(t *testing.T) {
	for seed := range uint64(100) {
		p := generateSeededPlan(planConfig{faults: diskFaults, faultStepCount: 3}, seed)
		require.Equal(t, []action{defragment, "", compact}, []action{p[0].maintenance.action, p[1].maintenance.action, p[2].maintenance.action})
	}
}

func TestStepStringShowsMaintenanceAndTornWrites(t *testing.T) {
	s := planStep{maintenance: targetedAction{defragment, 1}, faults: []targetedAction{{powerOffAll, 0}}, tearSeed: 7, duration: electionTimeout}
	require.Equal(t, "defragment follower 1, then power off every member with torn writes, for 1s", s.String())
}

func TestRequiredFaultsCoverOverlapsWithoutDuplicates(t *testing.T) {
	require.Empty(t, planConfig{faults: []action{isolate, split, kill, killAll}}.listRequiredFaults())
	require.Equal(t, []*framework.Fault{framework.FaultCut, framework.FaultOneWayCut, framework.FaultDelay, framework.FaultPause},
		planConfig{faults: linkFaults, overlapFaults: processFaults}.listRequiredFaults())
	require.Equal(t, []*framework.Fault{framework.FaultSlowDisk, framework.FaultPowerLoss}, planConfig{faults: diskFaults}.listRequiredFaults())
}

func TestSettingsDependOnlyOnSeedAndStayWithinBounds(t *testing.T) {
	for _, frequentSnapshots := range []bool{false, true} {
		seenValues := map[string][]string{}
		for seed := range uint64(200) {
			values := generateSettings(rand.New(rand.NewPCG(seed, 0)), frequentSnapshots)
			require.Equal(t, values, generateSettings(rand.New(rand.NewPCG(seed, 0)), frequentSnapshots))
			election, heartbeat := values.GetInt("election-timeout", 0), values.GetInt("heartbeat-interval", 0)
			require.GreaterOrEqual(t, election, 5*heartbeat, "etcd rejects a lower ratio")
			require.GreaterOrEqual(t, election/heartbeat*heartbeat, int(electionTimeout.Milliseconds()), "etcd rounds down to whole heartbeats")
			require.LessOrEqual(t, 3*election/2, 2000, "etcd's minimum TTL, in milliseconds")
			require.Equal(t, frequentSnapshots, values.GetInt("snapshot-count", 0) <= 20)
			for name, value := range values {
				seenValues[name] = append(seenValues[name], value)
			}
		}
		require.Len(t, seenValues, 6)
		for name, values := range seenValues {
			require.GreaterOrEqual(t, len(slices.Compact(slices.Sorted(slices.Values(values)))), 3, name)
		}
	}
}
