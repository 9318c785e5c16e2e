package upgradecheck

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"strings"

	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/internal/datacopy"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// baseline is the state before the upgrade. It holds counts and hashes, so its size does not depend on the data and no
// message can quote a key.
type baseline struct {
	revision               int64
	members                []datacopy.Member
	keys, leases, accounts digest
	history                historyHash
	// credentials is nil until a member has stopped, because no call returns the password hashes.
	credentials *[sha256.Size]byte
}

// digest is a hash of a sequence of items. It can be compared only within one process.
type digest struct {
	count int
	sum   uint64
}

var digestSeed = maphash.MakeSeed()

func addItem[Item comparable](d *digest, item Item) {
	type link struct {
		previous uint64
		item     Item
	}
	d.count, d.sum = d.count+1, maphash.Comparable(digestSeed, link{d.sum, item})
}

func compareDigests(m *framework.Member, noun string, expected, actual digest) error {
	switch {
	case actual.count != expected.count:
		return fmt.Errorf("%s serves %d %s, but there were %d", m, actual.count, noun, expected.count)
	case actual != expected:
		return fmt.Errorf("%s serves %d %s as before, but their content differs", m, actual.count, noun)
	}
	return nil
}

// historyHash is etcd's hash of all revisions since the last compaction.
type historyHash struct {
	sum             uint32
	compactRevision int64
}

// callMember makes a call that is safe to repeat.
func callMember[Request, Response any](ctx context.Context, f *fixture, method func(context.Context, Request, ...grpc.CallOption) (Response, error), request Request) Response {
	return RetryIdempotentCall(ctx, f.Cluster, func(ctx context.Context) (Response, error) { return method(ctx, request) })
}

func (f *fixture) recordBaseline(ctx context.Context) {
	leader := Must(f.Leader(ctx))
	// etcd cannot hash the revision that it has compacted at, so this creates a later one.
	revision := callMember(ctx, f, pb.NewKVClient(leader.Conn()).Put, &pb.PutRequest{Key: []byte(f.prefix + "baseline")}).Header.Revision
	f.baseline = baseline{
		revision: revision, members: f.listMembers(ctx, leader), history: f.hashHistory(ctx, leader, revision),
		keys: f.hashKeys(ctx, leader), leases: f.hashLeases(ctx, leader), accounts: f.hashAccounts(ctx, leader),
	}
}

// checkBaseline compares what each member serves with the baseline. A learner serves only keys.
func (f *fixture) checkBaseline(ctx context.Context) error {
	expected, leader := f.baseline, Must(f.Leader(ctx))
	errs := []error{f.checkListedMembers(ctx), compareDigests(leader, "leases", expected.leases, f.hashLeases(ctx, leader))}
	for _, m := range f.Members() {
		Expect(f.Await(ctx, fmt.Sprintf("%s to reach revision %d", m, expected.revision), func(ctx context.Context) error {
			status, err := m.Status(ctx)
			if err == nil && status.Header.Revision < expected.revision {
				return fmt.Errorf("it is at revision %d", status.Header.Revision)
			}
			return err
		})).To(Succeed())
		errs = append(errs, compareDigests(m, "keys", expected.keys, f.hashKeys(ctx, m)))
		if !slices.Contains(f.Voters(), m) {
			continue
		}
		errs = append(errs, compareDigests(m, "users and roles", expected.accounts, f.hashAccounts(ctx, m)))
		switch history := f.hashHistory(ctx, m, expected.revision); {
		case history.compactRevision != expected.history.compactRevision:
			errs = append(errs, fmt.Errorf("%s is compacted at revision %d instead of %d", m, history.compactRevision, expected.history.compactRevision))
		case history != expected.history:
			errs = append(errs, fmt.Errorf("the revisions up to %d on %s differ from those that the leader had at the start", expected.revision, m))
		}
	}
	return errors.Join(errs...)
}

func (f *fixture) hashHistory(ctx context.Context, m *framework.Member, revision int64) historyHash {
	response := callMember(ctx, f, pb.NewMaintenanceClient(m.Conn()).HashKV, &pb.HashKVRequest{Revision: revision})
	return historyHash{response.Hash, response.CompactRevision}
}

// hashKeys reads every key but the check's own. It reads between f.rangeBounds, because etcd counts the whole range for
// each page, which would take quadratic time, and because a limit on keys does not limit bytes.
func (f *fixture) hashKeys(ctx context.Context, m *framework.Member) (d digest) {
	// As the start of a range this is the smallest key, and as its end it means no end.
	const openBound, maxPageKeys = "\x00", 20_000
	start := openBound
	for _, end := range append(slices.DeleteFunc(slices.Clone(f.rangeBounds), func(key string) bool { return key == openBound }), openBound) {
		for hasMore := true; hasMore; {
			page := callMember(ctx, f, pb.NewKVClient(m.Conn()).Range, &pb.RangeRequest{Key: []byte(start), RangeEnd: []byte(end), Limit: maxPageKeys, Serializable: true})
			for _, kv := range page.Kvs {
				if start = string(kv.Key) + "\x00"; !strings.HasPrefix(start, f.prefix) {
					addItem(&d, KeyValue{Key: string(kv.Key), Value: string(kv.Value), CreateRevision: kv.CreateRevision, ModRevision: kv.ModRevision, Version: kv.Version, Lease: kv.Lease})
				}
			}
			hasMore = page.More && len(page.Kvs) > 0
		}
		start = end
	}
	return d
}

// hashLeases recognizes the data's leases by their extended TTL. Those of the traffic have a shorter one.
func (f *fixture) hashLeases(ctx context.Context, m *framework.Member) (d digest) {
	client := pb.NewLeaseClient(m.Conn())
	var ids []int64
	for _, lease := range callMember(ctx, f, client.LeaseLeases, &pb.LeaseLeasesRequest{}).Leases {
		ids = append(ids, lease.ID)
	}
	slices.Sort(ids)
	for _, id := range ids {
		status := callMember(ctx, f, client.LeaseTimeToLive, &pb.LeaseTimeToLiveRequest{ID: id, Keys: true})
		if status.GrantedTTL >= datacopy.LeaseExtension {
			slices.SortFunc(status.Keys, slices.Compare)
			addItem(&d, fmt.Sprintf("%d %d %q", id, status.GrantedTTL, status.Keys))
		}
	}
	return d
}

func (f *fixture) hashAccounts(ctx context.Context, m *framework.Member) (d digest) {
	client := pb.NewAuthClient(m.Conn())
	for _, name := range callMember(ctx, f, client.UserList, &pb.AuthUserListRequest{}).Users {
		addItem(&d, fmt.Sprintf("user %q %q", name, callMember(ctx, f, client.UserGet, &pb.AuthUserGetRequest{Name: name}).Roles))
	}
	for _, name := range callMember(ctx, f, client.RoleList, &pb.AuthRoleListRequest{}).Roles {
		role := fmt.Sprintf("role %q", name)
		// Only some releases describe the implicit permissions of the root role.
		if name != "root" {
			for _, permission := range callMember(ctx, f, client.RoleGet, &pb.AuthRoleGetRequest{Role: name}).Perm {
				role += fmt.Sprintf(" %d %q %q", permission.PermType, permission.Key, permission.RangeEnd)
			}
		}
		addItem(&d, role)
	}
	return d
}

// readDatabase describes the database of a stopped member.
func readDatabase(m *framework.Member) datacopy.Database {
	database, err := datacopy.ReadDatabase(datacopy.Directory{Data: m.DataDir}.DatabasePath())
	Expect(err).To(Succeed(), "reading the database of %s", m)
	return database
}

// recordCredentials completes the baseline from the first member that stops.
func (f *fixture) recordCredentials(stopped *framework.Member) {
	if f.baseline.credentials == nil {
		f.baseline.credentials = new(readDatabase(stopped).CredentialsDigest)
	}
}

// expectCredentials kills the members, and compares their stored credentials with the baseline.
func (f *fixture) expectCredentials() {
	Expect(f.KillAll()).To(Succeed())
	for _, m := range f.Members() {
		if readDatabase(m).CredentialsDigest != *f.baseline.credentials {
			Expect(fmt.Errorf("%s stores other users, passwords or roles than before, or auth was turned on or off", m)).To(Succeed())
		}
	}
}
