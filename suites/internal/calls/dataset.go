package calls

import (
	"context"
	"fmt"
	"strings"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/spec"
)

const (
	// DatasetKeyCount is the number of keys under DatasetPrefix.
	DatasetKeyCount = 512
	// DatasetPrefix is the prefix of the keys that the reading calls read.
	DatasetPrefix = "data/"
	datasetEnd    = "data0"
	datasetKey    = DatasetPrefix + "000"
	// scratchPrefix is the prefix of the keys that calls write.
	scratchPrefix = "scratch/"
	// heldName names a lock and an election that datasetLease holds.
	heldName     = "held"
	datasetLease = 1
	// shortTTL outlasts every spec. It is below the TTL of datasetLease, because etcd frees a revoked lease's entry in
	// its expiry queue only when that entry is the first.
	shortTTL = 3600
)

// value is the value of every key. A snapshot of the dataset is then larger than the buffers of a stream.
var value = []byte(strings.Repeat("x", 1024))

// WithRequiredSettings adds the settings that the calls depend on to config.
func WithRequiredSettings(config framework.Config) framework.Config {
	config.Settings, _ = settings.Values{"enable-grpc-gateway": "true", "auto-compaction-retention": "0"}.MergeOverrides(config.Settings)
	return spec.WithMinimumLimits(config)
}

// WithStableLeader lengthens raft's timers, so that a busy machine causes no election and heartbeats are few.
func WithStableLeader(config framework.Config) framework.Config {
	config.Settings, _ = settings.Values{"election-timeout": "5000", "heartbeat-interval": "500"}.MergeOverrides(config.Settings)
	return config
}

// WriteDataset writes the keys, the lease and the compacted history that the calls and streams expect.
func WriteDataset(ctx context.Context, c *framework.Cluster) {
	ginkgo.GinkgoHelper()
	const keysPerTransaction = 16
	client := NewClient(c, spec.Must(c.Leader(ctx)))
	gomega.Expect(spec.RetryNonIdempotentCall(ctx, c, func(ctx context.Context) error {
		return client.grantLease(ctx, datasetLease, 10*shortTTL)
	}, rpctypes.ErrLeaseExist)).To(gomega.Succeed())
	commit := func(ops ...clientv3.Op) {
		spec.RetryIdempotentCall(ctx, c, func(ctx context.Context) (*clientv3.TxnResponse, error) {
			return client.Member.Client().Txn(ctx).Then(ops...).Commit()
		})
	}
	commit(clientv3.OpPut(fmt.Sprintf("%s/%x", heldName, datasetLease), "holder", clientv3.WithLease(datasetLease)))
	for first := 0; first < DatasetKeyCount; first += keysPerTransaction {
		var ops []clientv3.Op
		for index := range keysPerTransaction {
			ops = append(ops, clientv3.OpPut(fmt.Sprintf("%s%03d", DatasetPrefix, first+index), string(value)))
		}
		commit(ops...)
	}
	ResetDataset(ctx, c)
}

// ResetDataset removes the keys, leases, users and roles that calls have left, and compacts the history.
func ResetDataset(ctx context.Context, c *framework.Cluster) {
	ginkgo.GinkgoHelper()
	client := spec.Must(c.Leader(ctx)).Client()
	gomega.Expect(c.Await(ctx, "the removal of what the calls have left", func(ctx context.Context) error {
		leases, err := client.Leases(ctx)
		if err != nil {
			return err
		}
		for _, lease := range leases.Leases {
			if lease.ID != datasetLease && err == nil {
				err = spec.GetError(client.Revoke(ctx, lease.ID))
			}
		}
		if err != nil {
			return err
		}
		if err := deleteUsersAndRoles(ctx, client); err != nil {
			return err
		}
		if _, err := client.Delete(ctx, scratchPrefix, clientv3.WithPrefix()); err != nil {
			return err
		}
		// A compaction keeps the deletions of its own revision, so the newest revision must be a put.
		written, err := client.Put(ctx, datasetKey, string(value))
		if err != nil {
			return err
		}
		return spec.GetError(client.Compact(ctx, written.Header.Revision, clientv3.WithCompactPhysical()))
	})).To(gomega.Succeed())
}

func deleteUsersAndRoles(ctx context.Context, client *clientv3.Client) error {
	users, err := client.UserList(ctx)
	if err != nil {
		return err
	}
	for _, name := range users.Users {
		if _, err := client.UserDelete(ctx, name); err != nil {
			return err
		}
	}
	roles, err := client.RoleList(ctx)
	if err != nil {
		return err
	}
	for _, name := range roles.Roles {
		if _, err := client.RoleDelete(ctx, name); err != nil {
			return err
		}
	}
	return nil
}
