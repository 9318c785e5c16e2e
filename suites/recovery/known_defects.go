package recovery

import "github.com/etcdconform/etcdconform/fixtures/defects"

const (
	defragLeftoverCode     = "defrag-leftover"
	initialCheckPassedCode = "initial-check-passed"
	otherAlarmLiftedCode   = "other-alarm-lifted"
)

var knownDefects = []defects.Known{
	{
		ID:      "defrag-leftover",
		Summary: "the copy of an interrupted defragmentation stays on the disk",
		Link:    "docs/known-defects.md#the-copy-of-an-interrupted-defragmentation-stays-on-the-disk",
		Code:    defragLeftoverCode,
		Spec:    "recovery.defrag.interrupted",
		Since:   "3.7.0",
	},
	{
		ID:      "other-alarm-lifted",
		Summary: "disarming one type of alarm ends the effect of the other",
		Link:    "docs/known-defects.md#disarming-one-alarm-ends-the-effect-of-another",
		Code:    otherAlarmLiftedCode,
		Spec:    "recovery.alarms.independent",
		Since:   "3.5.0",
		FixedIn: []string{"3.6.0"},
	},
	{
		ID:      "initial-check-no-peers",
		Summary: "the initial corruption check asks no peer until the member has a raft snapshot",
		Link:    "docs/known-defects.md#the-initial-corruption-check-asks-no-peer-before-the-first-raft-snapshot",
		Code:    initialCheckPassedCode,
		Spec:    "recovery.corruption.initial-check-young",
		Since:   "3.5.0",
		FixedIn: []string{"3.6.0"},
	},
}
