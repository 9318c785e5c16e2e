package upgradecheck

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/runner/internal/datacopy"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	membersCheckID = "stored-data.members"
	// maxQuotaPercent is the share of the quota from which too little room is left.
	maxQuotaPercent = 90
	// skipV2Check is the value of --v2-deprecation with which etcd starts on v2 content in a raft snapshot.
	skipV2Check = "write-only-skip-check"
)

// newActionableError describes a failure that the user can remove. action is a sentence for the report's list.
func newActionableError(action, format string, args ...any) error {
	return &actionableError{fmt.Errorf(format, args...), action}
}

type actionableError struct {
	error
	action string
}

func (p *Plan) listDataChecks() []check {
	checks := []check{
		newDecidedCheck("stored-data.alarms", "No alarm is raised", p.checkAlarms()),
		newDecidedCheck("stored-data.quota", fmt.Sprintf("The database uses less than %d%% of the quota", maxQuotaPercent), p.checkQuota()),
	}
	if p.Snapshot != nil {
		return append(checks, newDecidedCheck(membersCheckID, "The snapshot's member records agree with its raft configuration", p.checkSnapshotMembers()))
	}
	return append(checks,
		newDecidedCheck("stored-data.v2-content", "The v2 store holds nothing that the upgrade would refuse or lose", p.checkV2Content()),
		newDecidedCheck("stored-data.unstarted-members", "Every member has started at least once", p.checkMembersStarted()),
		check{
			id: membersCheckID, run: checkStoredMembers, isPrerequisite: true,
			guarantee: fmt.Sprintf("The members start on etcd %s, hold the same data, and store the membership that they serve", p.from().Version),
		})
}

func (p *Plan) listGivenMembers() []MemberCopy {
	return slices.DeleteFunc(slices.Clone(p.Members), func(m MemberCopy) bool { return m.Original == "" })
}

func (p *Plan) checkAlarms() error {
	var alarms []datacopy.Alarm
	if p.Snapshot != nil {
		alarms = p.Snapshot.Database.Alarms
	} else {
		alarms = findNewestLog(p.Members).State.Alarms
	}
	var descriptions []string
	for _, alarm := range alarms {
		descriptions = append(descriptions, fmt.Sprintf("the alarm %s is raised for member %x", alarm.Type, alarm.MemberID))
	}
	if len(alarms) == 0 {
		return nil
	}
	return newActionableError("Remove the cause of each alarm, and then run `etcdctl alarm disarm`. The routes were checked with the alarms disarmed.",
		"%s", strings.Join(descriptions, "\n"))
}

func (p *Plan) checkQuota() error {
	size := p.findLargestDatabase()
	for _, stage := range p.Stages {
		if quota := stage.quota(); quota > 0 && size >= quota/100*maxQuotaPercent {
			action := "Compact and defragment the database, or raise --quota-backend-bytes."
			if stage.ConfigFile == "" {
				action += " If your cluster has a larger quota than etcd's default, pass its configuration with --config."
			}
			return newActionableError(action, "the database has %s, which is %d%% of the quota of %s under etcd %s",
				formatBytes(size), 100*size/quota, formatBytes(quota), stage.Binary.Version)
		}
	}
	return nil
}

func (p *Plan) checkV2Content() error {
	index := slices.IndexFunc(p.Stages[1:], func(s Stage) bool { return s.Binary.Version.Has(fixtures.NoV2API) })
	if index < 0 {
		return nil
	}
	stage := p.Stages[1+index]
	var descriptions []string
	for _, member := range p.listGivenMembers() {
		if nodes := member.State.V2Nodes; nodes > 0 && stage.Settings["v2-deprecation"] != skipV2Check {
			descriptions = append(descriptions, fmt.Sprintf("the v2 store in %s has v2 content (keys, directories, users and roles: %d)", member.Original, nodes))
		}
		if member.State.HasV2Requests {
			descriptions = append(descriptions, fmt.Sprintf("the raft log in %s has requests for v2 content after its last snapshot", member.Original))
		}
	}
	if len(descriptions) == 0 {
		return nil
	}
	return newActionableError("Migrate or delete the v2 content, turn off --enable-v2, and let each member take a raft snapshot, for example with a low --snapshot-count.",
		"etcd %s has no v2 API, but %s", stage.Binary.Version, strings.Join(descriptions, "\nand "))
}

// checkMembersStarted exists because a copy starts every member, including one that would not run in production.
func (p *Plan) checkMembersStarted() error {
	for _, member := range p.Members {
		if member.Original == "" && member.Member.Name == "" {
			return newActionableError("Start or remove each member that `etcdctl member list` shows as unstarted.",
				"member %x was added but has never started, and the cluster version cannot rise until it runs", member.Member.ID)
		}
	}
	return nil
}

// checkSnapshotMembers finds the damage that a restore would hide, because it writes new member records.
func (p *Plan) checkSnapshotMembers() error {
	if !p.introduces(fixtures.MembershipFromDatabase) {
		return nil
	}
	database := p.Snapshot.Database
	expected, isKnown := listConfiguredMembers(database)
	if !isKnown {
		// Only records that contradict the database itself can be recognized.
		expected = slices.DeleteFunc(slices.Clone(database.Members), func(m datacopy.Member) bool { return slices.Contains(database.RemovedIDs, m.ID) })
	}
	return compareMembers("the snapshot stores", expected, database.Members)
}

// listConfiguredMembers returns the membership according to the raft configuration in a database. isKnown is false if
// it has none, or one that names members without records, as it does after a restore until the next membership change.
func listConfiguredMembers(database datacopy.Database) (members []datacopy.Member, isKnown bool) {
	if database.ConfState == nil {
		return nil, false
	}
	for _, id := range slices.Concat(database.ConfState.Voters, database.ConfState.Learners) {
		member, hasRecord := datacopy.FindMember(database.Members, id)
		if !hasRecord {
			return nil, false
		}
		member.IsLearner = slices.Contains(database.ConfState.Learners, id)
		members = append(members, member)
	}
	return members, len(members) > 0
}

// checkStoredMembers reads the databases after a start, because that applies the rest of the log, and because later
// patch releases repair the records then.
func checkStoredMembers(ctx context.Context, f *fixture) {
	f.startCluster(ctx)
	f.runStep("compare the members' data", func() { Expect(f.checkBaseline(ctx)).To(Succeed()) })
	if !f.plan.introduces(fixtures.MembershipFromDatabase) {
		return
	}
	f.runStep("read the membership in each database", func() {
		leader, _ := WaitForLeaderAndFollowers(ctx, f.Cluster)
		var errs []error
		for _, m := range f.listLeaderLast(leader) {
			Expect(m.Stop(ctx)).To(Succeed())
			if original := f.plan.Members[slices.Index(f.Members(), m)].Original; original != "" {
				errs = append(errs, compareMembers("the database in "+original+" stores", f.baseline.members, readDatabase(m).Members))
			}
		}
		Expect(errors.Join(errs...)).To(Succeed())
	})
}
