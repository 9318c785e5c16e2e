package learner

import "github.com/etcdconform/etcdconform/fixtures/defects"

const (
	staleReadCode           = "last-voter-stale-read"
	codeRoleQueryPanic      = "removed-member-role-query"
	codeRoleCheckPanic      = "removed-member-role-check"
	codeClosedDatabasePanic = "removed-member-closed-database"
	codeMalformedURLPanic   = "update-with-malformed-url"
)

var knownDefects = []defects.Known{
	{
		ID:      "last-voter-stale-read",
		Summary: "just after the leader of two voters is removed, the other can answer a linearizable read without its last writes",
		Link:    "docs/known-defects.md#the-last-voter-can-serve-a-stale-read",
		Code:    staleReadCode,
		Spec:    "learner.remove.last-voter-reads",
		Since:   "3.6.0",
		// The spec provokes the race, at a rate that depends on the machine. It bounds the lag of the read instead.
		MaxRate: 1,
	},
	{
		ID:      "21966",
		Summary: "a removed member panics if it is asked for its status before it exits",
		Link:    "https://github.com/etcd-io/etcd/issues/21966",
		Code:    codeRoleQueryPanic,
	},
	{
		ID:      "21966-any-call",
		Summary: "rarely, a removed member panics on any call that arrives just as it applies its removal",
		Link:    "https://github.com/etcd-io/etcd/issues/21966",
		Code:    codeRoleCheckPanic,
		// The spec removes up to three members, and stops at the first without this panic.
		MaxRate: 0.7,
	},
	{
		ID:      "removed-member-closed-database",
		Summary: "a removed member can panic on a read that arrives after it has closed its database",
		Link:    "docs/resources.md#a-removed-member-can-panic-instead-of-exiting",
		Code:    codeClosedDatabasePanic,
	},
	{
		ID:      "9173",
		Summary: "an update of a member with a malformed peer URL is committed, and the other members panic",
		Link:    "https://github.com/etcd-io/etcd/issues/9173",
		Code:    codeMalformedURLPanic,
		Spec:    "learner.update.malformed-url",
	},
}
