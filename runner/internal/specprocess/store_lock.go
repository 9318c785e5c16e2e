package specprocess

import (
	"sync"

	"github.com/etcdconform/etcdconform/runner/internal/job"
	"github.com/etcdconform/etcdconform/runner/internal/labels"
)

var storeMutex sync.RWMutex

// lockStore gives a disposable spec exclusive use of the store of --endpoints. Its compactions would disturb other
// specs, and their writes would disturb its count of revisions.
func lockStore(specLabels labels.Set, j job.Job) (unlock func()) {
	lock := storeMutex.RLocker()
	if j.Store != nil && specLabels.Has(labels.Disposable) {
		lock = &storeMutex
	}
	lock.Lock()
	return lock.Unlock
}
