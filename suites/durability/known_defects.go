package durability

import "github.com/etcdconform/etcdconform/fixtures/defects"

const (
	codeDirectorySyncErrorLost = "wal-directory-sync-error-lost"
	codeFailedCopyKept         = "failed-defrag-copy-kept"
	codeFirstBootHang          = "first-boot-hang"
	codeTornFirstWrite         = "torn-first-database-write"
	codeRemovalForgotten       = "last-voter-forgets-removal"
)

var knownDefects = []defects.Known{
	{
		ID:      "first-boot-hang",
		Summary: "a single member that crashes during its first boot never serves again",
		Link:    "docs/known-defects.md#a-crash-during-the-first-boot-can-leave-a-member-that-never-serves",
		Code:    codeFirstBootHang,
	},
	{
		ID:      "16596",
		Summary: "a member cannot start after a power loss has torn the first write of its new database",
		Link:    "https://github.com/etcd-io/etcd/issues/16596",
		Code:    codeTornFirstWrite,
	},
	{
		ID:      "last-voter-forgets-removal",
		Summary: "after a power loss just after one of two voters is removed, the other cannot win an election",
		Link:    "docs/known-defects.md#the-last-voter-can-forget-a-removal-after-a-power-loss",
		Code:    codeRemovalForgotten,
		FixedIn: []string{"3.7.0"},
	},
	{
		ID:      "wal-directory-sync-error-lost",
		Summary: "a member crashes on a nil pointer if the sync of the directory of its first WAL fails",
		Link:    "docs/known-defects.md#a-failed-directory-sync-during-the-first-boot-causes-a-panic",
		Code:    codeDirectorySyncErrorLost,
		Spec:    "durability.eio.wal-directory",
	},
	{
		ID:      "failed-defrag-copy-kept",
		Summary: "a defragmentation that fails while it copies the keys leaves its copy on the disk",
		Link:    "docs/known-defects.md#the-copy-of-a-failed-defragmentation-stays-on-the-disk",
		Code:    codeFailedCopyKept,
		Spec:    "durability.enospc.defragmentation-cleanup",
	},
}
