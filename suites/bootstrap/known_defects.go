package bootstrap

import "github.com/etcdconform/etcdconform/fixtures/defects"

const (
	codeLearnerGauge         = "learner-gauge-after-snapshot"
	codeClusterVersionGauge  = "cluster-version-gauge-after-snapshot"
	codeCampaignWithoutLease = "campaign-wins-without-lease"
	codeEarlyDowngradeEnd    = "downgrade-ends-early"
	codeStalledShutdown      = "stalled-client-blocks-shutdown"
)

var knownDefects = []defects.Known{
	{
		ID:      "downgrade-ends-early",
		Summary: "a leader ends a downgrade while a member still runs the newer minor",
		Link:    "docs/known-defects.md#a-downgrade-ends-before-its-last-member",
		Code:    codeEarlyDowngradeEnd,
		Spec:    "bootstrap.background.downgrade",
		FixedIn: []string{"3.6.0"},
	},
	{
		ID:      "17175",
		Summary: "a learner that starts from a raft snapshot reports that it is not a learner in its metrics",
		Link:    "https://github.com/etcd-io/etcd/issues/17175",
		Code:    codeLearnerGauge,
		FixedIn: []string{"3.6.0"},
	},
	{
		ID:      "cluster-version-gauge-after-snapshot",
		Summary: "a member that joins by raft snapshot has no metric for the cluster version",
		Link:    "docs/resources.md#gauges-can-be-wrong-after-a-raft-snapshot",
		Code:    codeClusterVersionGauge,
		FixedIn: []string{"3.7.0"},
	},
	{
		ID:      "11051",
		Summary: "a campaign whose lease ended while it waited succeeds, so two clients are told that they lead",
		Link:    "https://github.com/etcd-io/etcd/issues/11051",
		Code:    codeCampaignWithoutLease,
		Spec:    "bootstrap.election.waiter-lease-ends",
	},
	{
		ID:      "stalled-client-blocks-shutdown",
		Summary: "a member does not exit on SIGTERM until a stalled client disconnects",
		Link:    "docs/resources.md#a-stalled-client-can-delay-a-graceful-stop",
		Code:    codeStalledShutdown,
	},
}
