package tools

import (
	"context"

	. "github.com/onsi/ginkgo/v2"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	// longTTL, in seconds, is longer than any spec.
	longTTL = 600
	// sampleLease has digits that differ between base 10 and base 16.
	sampleLease    clientv3.LeaseID = 0x1a2b
	sampleLeaseHex                  = "0000000000001a2b"
)

func grantLease(ctx context.Context, m *framework.Member, id clientv3.LeaseID) {
	GinkgoHelper()
	Must(pb.NewLeaseClient(m.Conn()).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: int64(id), TTL: longTTL}))
}

// putKey returns the revision of the write.
func putKey(ctx context.Context, m *framework.Member, key, value string, options ...clientv3.OpOption) int64 {
	GinkgoHelper()
	return Must(m.Client().Put(ctx, key, value, options...)).Header.Revision
}

// writeSampleKeys writes revisions 2 to 13 of a new store. The keys under "k/" then have a different order by each of
// key, creation, modification, version and value. "k/b" has sampleLease, and "k/gone" is deleted.
func writeSampleKeys(ctx context.Context, m *framework.Member) {
	GinkgoHelper()
	grantLease(ctx, m, sampleLease)
	for _, pair := range [][2]string{{"k/c", "0"}, {"k/a", "0"}, {"k/gone", "0"}, {"k/b", "0"}, {"k/b", "0"}, {"k/c", "0"}, {"k/a", "3"}, {"k/c", "2"}} {
		putKey(ctx, m, pair[0], pair[1])
	}
	Must(m.Client().Delete(ctx, "k/gone"))
	putKey(ctx, m, "j", "before")
	putKey(ctx, m, "l", "after")
	putKey(ctx, m, "k/b", "1", clientv3.WithLease(sampleLease))
}

// readKey returns nil if the key does not exist.
func readKey(ctx context.Context, m *framework.Member, key string) *mvccpb.KeyValue {
	GinkgoHelper()
	for _, kv := range Must(m.Client().Get(ctx, key)).Kvs {
		return kv
	}
	return nil
}

// listPairs returns every key as "key=value".
func listPairs(ctx context.Context, m *framework.Member) []string {
	GinkgoHelper()
	pairs := []string{}
	for _, kv := range Must(m.Client().Get(ctx, "", clientv3.WithPrefix())).Kvs {
		pairs = append(pairs, string(kv.Key)+"="+string(kv.Value))
	}
	return pairs
}

func readRevision(ctx context.Context, m *framework.Member) int64 {
	GinkgoHelper()
	return Must(m.Client().Get(ctx, "absent")).Header.Revision
}

// enableAuth adds root with the password "secret", and returns a client that is logged in.
func enableAuth(ctx context.Context, c *framework.Cluster) *clientv3.Client {
	GinkgoHelper()
	client := c.Client()
	Must(client.RoleAdd(ctx, "root"))
	Must(client.UserAdd(ctx, "root", "secret"))
	Must(client.UserGrantRole(ctx, "root", "root"))
	Must(client.AuthEnable(ctx))
	return logInAsRoot(c)
}

func logInAsRoot(c *framework.Cluster) *clientv3.Client {
	GinkgoHelper()
	return Must(c.NewClient(clientv3.Config{Username: "root", Password: "secret"}))
}
