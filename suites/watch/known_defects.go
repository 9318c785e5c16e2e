package watch

import "github.com/etcdconform/etcdconform/fixtures/defects"

const (
	staleProgressCode        = "stale-progress"
	repeatedCancellationCode = "repeated-cancellation"
)

var knownDefects = []defects.Known{
	{
		ID:      "stale-progress",
		Summary: "a queued progress notification reaches a watch that was created after it, ahead of that watch's events",
		Link:    "docs/known-defects.md#progress-reaches-a-later-watch-ahead-of-its-events",
		Code:    staleProgressCode,
		Spec:    "watch.progress.before-creation",
		Since:   "3.5.0",
	},
	{
		ID:      "22294",
		Summary: "while 512 or more watchers are unsynced, a compacted one stays unsynced and is cancelled repeatedly",
		Link:    "https://github.com/etcd-io/etcd/issues/22294",
		Code:    repeatedCancellationCode,
		Spec:    "watch.snapshot.cancelled-once",
	},
}
