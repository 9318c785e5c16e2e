package chaos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/etcdconform/etcdconform/framework"
)

// action is a fault, a maintenance operation or a change to a cluster. Its value is a format string that takes the description of the target.
type action string

const (
	isolate           action = "isolate %s"
	split             action = "split off the largest minority around %s"
	cutLink           action = "cut the link between the leader and %s"
	cutToLeader       action = "cut the way to the leader from %s"
	cutFromLeader     action = "cut the way from the leader to %s"
	delay             action = "delay the links of %s"
	jitter            action = "add jitter to the links of %s"
	slowDisk          action = "delay the syncs of %s"
	powerOff          action = "power off %s"
	powerOffAll       action = "power off every member%.0s"
	defragment        action = "defragment %s"
	compact           action = "compact through %s"
	kill              action = "kill %s"
	killAll           action = "kill every member%.0s"
	pause             action = "pause %s"
	addLearner        action = "add a learner%.0s"
	promote           action = "promote the learner%.0s"
	removeRunning     action = "remove %s"
	removeKilled      action = "kill and remove %s"
	recoverBySnapshot action = "kill %s, and bring it back by snapshot"
	upgrade           action = "upgrade one more member, counting from %s"
	rollBack          action = "roll one member back, counting from %s"
)

var (
	linkFaults    = []action{isolate, split, cutLink, cutToLeader, cutFromLeader, delay, jitter}
	processFaults = []action{kill, killAll, pause}
	powerFaults   = []action{powerOff, powerOffAll}
	diskFaults    = []action{slowDisk, powerOff, powerOffAll}
	// nonDiskFaults need no Config.DiskFaults.
	nonDiskFaults      = slices.Concat(linkFaults, processFaults)
	maintenanceActions = []action{defragment, compact}
)

// requiredFaults maps an action to the fault that it injects, unless that is available everywhere.
var requiredFaults = map[action]*framework.Fault{
	cutLink:       framework.FaultCut,
	cutToLeader:   framework.FaultOneWayCut,
	cutFromLeader: framework.FaultOneWayCut,
	delay:         framework.FaultDelay,
	jitter:        framework.FaultDelay,
	pause:         framework.FaultPause,
	slowDisk:      framework.FaultSlowDisk,
	powerOff:      framework.FaultPowerLoss,
	powerOffAll:   framework.FaultPowerLoss,
}

// targetedAction is an action on one member. The member is given by its role, because the leader is unknown in advance.
type targetedAction struct {
	action action
	// targetIndex is 0 for the leader, and otherwise the 1-based index of a follower, modulo the follower count.
	targetIndex int
}

// planStep is either a change to the cluster, or faults that are injected for `duration` and then removed.
type planStep struct {
	change targetedAction
	// maintenance, if its action is set, completes immediately before the faults.
	maintenance targetedAction
	faults      []targetedAction
	duration    time.Duration
	// tearSeed, if not 0, makes a power loss tear the unsynced writes instead of discarding them.
	tearSeed uint64
}

type faultPlan []planStep

// planConfig holds the parameters of generatePlan.
type planConfig struct {
	// changes are applied in this order. The fault steps are distributed evenly after them.
	changes        []action
	faults         []action
	faultStepCount int
	// overlapFaults, if not empty, adds one of these to the link fault of the first step, to half of the other link
	// faults, and to half of the slow disks. The cluster may lose its quorum in such a step.
	overlapFaults []action
	// frequentSnapshots applies WithFrequentSnapshots to the cluster, which recoverBySnapshot requires.
	frequentSnapshots bool
}

// listRequiredFaults returns the argument of Injects for a spec that runs a plan of config, whatever the seed.
func (config planConfig) listRequiredFaults() []*framework.Fault {
	var faults []*framework.Fault
	for _, a := range slices.Concat(config.faults, config.overlapFaults) {
		if fault := requiredFaults[a]; fault != nil && !slices.Contains(faults, fault) {
			faults = append(faults, fault)
		}
	}
	return faults
}

// generatePlan is a pure function of config and random. It samples faults without replacement, so that every kind
// occurs once before any kind repeats. Every second fault step has a maintenance action, and their kinds alternate.
func (config planConfig) generatePlan(random *rand.Rand) faultPlan {
	var p faultPlan
	var remainingFaults []action
	segmentCount := max(1, len(config.changes))
	for segment := range segmentCount {
		if segment < len(config.changes) {
			p = append(p, planStep{change: chooseTarget(config.changes[segment], random)})
		}
		for i := config.faultStepCount * segment / segmentCount; i < config.faultStepCount*(segment+1)/segmentCount; i++ {
			if len(remainingFaults) == 0 {
				remainingFaults = slices.Clone(config.faults)
				random.Shuffle(len(remainingFaults), func(i, j int) { remainingFaults[i], remainingFaults[j] = remainingFaults[j], remainingFaults[i] })
			}
			s := config.generateFaultStep(remainingFaults[0], len(p) == 0, random)
			if i%2 == 0 {
				s.maintenance = chooseTarget(maintenanceActions[i/2%len(maintenanceActions)], random)
			}
			p, remainingFaults = append(p, s), remainingFaults[1:]
		}
	}
	return p
}

func (config planConfig) generateFaultStep(fault action, isFirstStep bool, random *rand.Rand) planStep {
	// Durations range from below to above electionTimeout, so that only some faults cause an election.
	s := planStep{faults: []targetedAction{chooseTarget(fault, random)}, duration: (heartbeatInterval + time.Duration(random.Int64N(int64(3*electionTimeout/2)))).Round(10 * time.Millisecond)}
	if len(config.overlapFaults) > 0 && (slices.Contains(linkFaults, fault) || fault == slowDisk) && (isFirstStep || random.IntN(2) == 0) {
		s.faults = append(s.faults, chooseTarget(config.overlapFaults[random.IntN(len(config.overlapFaults))], random))
	}
	if slices.Contains(powerFaults, s.faults[len(s.faults)-1].action) && random.IntN(2) == 0 {
		s.tearSeed = random.Uint64()
	}
	return s
}

// chooseTarget selects the leader with probability 1/2, because faults on the leader exercise the most code.
func chooseTarget(a action, random *rand.Rand) targetedAction {
	m := targetedAction{a, 1 + random.IntN(4)}
	if random.IntN(2) == 0 && !slices.Contains([]action{cutLink, cutToLeader, cutFromLeader}, a) {
		m.targetIndex = 0
	}
	return m
}

// keepsQuorum reports whether the cluster must keep serving during the step's faults.
func (s planStep) keepsQuorum() bool {
	return len(s.faults) == 1 && s.faults[0].action != killAll && s.faults[0].action != powerOffAll
}

func (m targetedAction) String() string {
	if m.targetIndex == 0 {
		return fmt.Sprintf(string(m.action), "the leader")
	}
	return fmt.Sprintf(string(m.action), fmt.Sprint("follower ", m.targetIndex))
}

func (s planStep) String() string {
	if len(s.faults) == 0 {
		return s.change.String()
	}
	var faults []string
	for _, fault := range s.faults {
		faults = append(faults, fault.String())
	}
	description := strings.Join(faults, " and ")
	if s.tearSeed != 0 {
		description += " with torn writes"
	}
	if s.maintenance.action != "" {
		description = fmt.Sprintf("%s, then %s", s.maintenance, description)
	}
	return fmt.Sprintf("%s, for %s", description, s.duration)
}

// String formats all steps on one line, so that the long plan of a soak spec fits in a report.
func (p faultPlan) String() string {
	var steps []string
	for i, s := range p {
		steps = append(steps, fmt.Sprintf("%d. %s", i+1, s))
	}
	return strings.Join(steps, "; ")
}
