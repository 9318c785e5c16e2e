package probe

import (
	"fmt"
	"os"

	"github.com/dustin/go-humanize"

	"github.com/etcdconform/etcdconform/runner/internal/job"
)

// quotaVariable names the environment variable that states the quota of a store that does not report it.
const quotaVariable = "ETCDCONFORM_STORE_QUOTA"

const (
	// defaultQuotaBytes is etcd's default for quota-backend-bytes.
	defaultQuotaBytes = 2 << 30
	// minQuotaBytes is assumed for an etcd that must survive the run and does not report its quota.
	minQuotaBytes = 2 << 20
)

// DetermineQuota returns the lowest quota and the largest database size of the endpoints, or nil if the store has no
// quota. A store without Raft state that reports no quota, such as kine, has none.
func DetermineQuota(endpoints []Endpoint, disposable bool) (*job.Quota, error) {
	var quota job.Quota
	applyLimit := func(bytes int64, source string) {
		if bytes > 0 && (quota.Bytes == 0 || bytes < quota.Bytes) {
			quota.Bytes, quota.Source = bytes, source
		}
	}
	stated := os.Getenv(quotaVariable)
	if stated != "" {
		bytes, err := humanize.ParseBytes(stated)
		if err != nil || int64(bytes) <= 0 {
			return nil, fmt.Errorf("%s: %q is not a positive size such as 2GiB", quotaVariable, stated)
		}
		applyLimit(int64(bytes), "from "+quotaVariable)
	}
	for _, endpoint := range endpoints {
		quota.InitialSizeBytes = max(quota.InitialSizeBytes, endpoint.Status.GetDbSize())
		switch {
		case endpoint.QuotaBytes != 0 || stated != "" || !endpoint.HasRaftState():
			applyLimit(endpoint.QuotaBytes, "reported by the store")
		case disposable:
			applyLimit(defaultQuotaBytes, "etcd's default, since the store does not report it; set "+quotaVariable+" to the real quota")
		default:
			applyLimit(minQuotaBytes, "assumed, since the store does not report it; set "+quotaVariable+" to the real quota")
		}
	}
	if quota.Bytes == 0 {
		return nil, nil
	}
	return &quota, nil
}
