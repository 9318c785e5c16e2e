package upgradecheck

import (
	"fmt"
	"path/filepath"
	"slices"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/runner/internal/report"
	"github.com/etcdconform/etcdconform/runner/internal/text"
)

// DescribeScope returns the kind of data, and says in words what the plan checks.
func (p *Plan) DescribeScope() (report.UpgradeData, string) {
	scope := fmt.Sprintf("the upgrade from etcd %s to %s", p.from().Version, p.to().Version)
	for _, stage := range p.Stages[1 : len(p.Stages)-1] {
		scope += fmt.Sprintf(" through %s", stage.Binary.Version)
	}
	scope += " and its rollbacks, on "
	switch {
	case p.Snapshot != nil:
		return report.DataSnapshot, scope + "a restored copy of " + filepath.Base(p.Snapshot.Original)
	case p.Members != nil:
		return report.DataDirectories, scope + fmt.Sprintf("a copy of the data of %d of %s", len(p.listGivenMembers()), text.FormatCount(len(p.Members), "member"))
	}
	return report.DataGenerated, scope + "generated data"
}

func (p *Plan) listFacts() (facts []string) {
	for i, member := range p.Members {
		origin := "from " + member.Original
		if member.Original == "" {
			origin = "on a copy of another member's directory"
		}
		facts = append(facts, fmt.Sprintf("m%d is %s, %s.", i, formatMember(member.Member), origin))
	}
	if p.Snapshot != nil {
		facts = append(facts, fmt.Sprintf("The snapshot has %s. Each route restores it to %s.",
			text.FormatCount(len(p.Snapshot.Database.Members), "member record"), text.FormatCount(p.countMembers(), "member")))
	}
	if size, quota := p.findLargestDatabase(), p.Stages[len(p.Stages)-1].quota(); size > 0 && quota > 0 {
		facts = append(facts, fmt.Sprintf("The database has %s, which is %d%% of the quota of %s.", formatBytes(size), 100*size/quota, formatBytes(quota)))
	}
	if slices.ContainsFunc(p.Members, func(m MemberCopy) bool { return m.State.V2Nodes > 0 || m.State.HasV2Requests }) {
		facts = append(facts, "The data has v2 content, which a snapshot does not save and this check does not compare.")
	}
	for _, stage := range p.Stages {
		if stage.ConfigFile != "" {
			facts = append(facts, fmt.Sprintf("etcd %s ran with %s.", stage.Binary.Version, stage.ConfigFile))
		}
	}
	return facts
}

func (p *Plan) listLimits() (limits []string) {
	switch {
	case p.Snapshot != nil:
		limits = append(limits, "A snapshot cannot show the raft log, the v2 store or differences between members, and a restore replaces the membership. Use --data to check those.")
		if _, isKnown := listConfiguredMembers(p.Snapshot.Database); !isKnown && p.introduces(fixtures.MembershipFromDatabase) {
			limits = append(limits, "This snapshot records no current raft configuration, so its member records could not be compared with one.")
		}
	case p.Members == nil:
		limits = append(limits, "Generated data cannot show what your own data has been through. Use --data or --snapshot to check that.")
	case len(p.listGivenMembers()) < len(p.Members):
		limits = append(limits, "Damage that exists only in the directories that were not given.")
	}
	if p.Stages[0].ConfigFile == "" {
		limits = append(limits, "The effect of your settings. Use --config to check them.")
	}
	for _, stage := range p.Stages {
		if len(stage.ConfigProblems) > 0 {
			limits = append(limits, fmt.Sprintf("The routes ran on etcd %s without the settings that fail the check.", stage.Binary.Version))
		}
		for _, source := range stage.UnseenSettings {
			if limit := fmt.Sprintf("Not seen in %s, so not tested: %s.", stage.ConfigFile, source); !slices.Contains(limits, limit) {
				limits = append(limits, limit)
			}
		}
	}
	return limits
}
