package auth

import (
	"context"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

var (
	grantedPrefix            = newPrefixRange("/home/")
	grantedKey, ungrantedKey = keyRange{key: "/home/key"}, keyRange{key: "/other/key"}

	reader           = user{"reader", []grant{{grantedPrefix, read}}}
	writer           = user{"writer", []grant{{grantedPrefix, write}}}
	owner            = user{"owner", []grant{{grantedPrefix, read | write}}}
	unprivilegedUser = user{name: "stranger"}
	allUsers         = []user{reader, writer, owner, unprivilegedUser}
)

func registerPermissionSpecs() {
	Describe("With auth on, a user", NeedsMutualTLS, func() {
		newGrantSpec := func(requests ...keyRequest) func(SpecContext) {
			return func(ctx SpecContext) {
				c := startAuthCluster(ctx, framework.Config{}, allUsers...)
				for _, u := range allUsers {
					RetryIdempotentCall(ctx, c.Cluster, func(ctx context.Context) (*clientv3.TxnResponse, error) {
						return c.Client().Txn(ctx).Then(put.buildOp(grantedKey), put.buildOp(ungrantedKey)).Commit()
					})
					c.connectWithPassword(ctx, c.Member(0), u).expectDecisions(ctx, u.grants, requests, grantedKey, ungrantedKey)
				}
			}
		}
		wrapInBothBranches := func(operations ...kvOperation) (wrapped []kvOperation) {
			for _, o := range operations {
				wrapped = append(wrapped, o.wrapInTxn(), o.wrapInElseBranch())
			}
			return wrapped
		}

		It("reads, writes, deletes and watches only as granted", ID("auth.requests.plain"), Smoke,
			newGrantSpec(append(toRequests(get, serializableGet, count, put, deleteRange), watch)...))

		It("needs grants for the comparisons and both branches of a transaction", ID("auth.requests.transactions"),
			newGrantSpec(toRequests(append(wrapInBothBranches(get, serializableGet, put, deleteRange), compare)...)...))

		It("needs grants for every part of a nested transaction", ID("auth.requests.nested-transactions"),
			newGrantSpec(toRequests(wrapInBothBranches(get.wrapInTxn(), put.wrapInTxn(), deleteRange.wrapInElseBranch(), compare, putWithPrevKV.wrapInTxn(), deleteWithPrevKV.wrapInTxn().wrapInTxn())...)...))

		It("sees previous values only with a grant to read", ID("auth.requests.previous-values"),
			newGrantSpec(toRequests(append(wrapInBothBranches(putWithPrevKV, deleteWithPrevKV), putWithPrevKV, deleteWithPrevKV)...)...))

		It("streams a range only with a grant to read", ID("auth.requests.range-stream"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.RangeStream)
			newGrantSpec(getStream)(ctx)
		})

		It("gets no part of a transaction if one part is forbidden", ID("auth.requests.all-or-nothing"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{}, owner)
			revisionBefore := c.getRevision(ctx)
			for _, forbidden := range []kvOperation{get, put, deleteRange} {
				mixed := kvOperation{"put its own key and, in the same transaction, " + forbidden.name, write, func(s keyRange) clientv3.Op {
					return clientv3.OpTxn(nil, []clientv3.Op{put.buildOp(grantedKey), forbidden.buildOp(s)}, nil)
				}}
				c.connectWithPassword(ctx, c.Member(0), owner).expectRefused(ctx, reasonDenied, mixed.bindRange(ungrantedKey))
			}
			Expect(c.getRevision(ctx)).To(Equal(revisionBefore), "a refused transaction moved the revision")
		})

		It("takes locks and stands for election only where granted", ID("auth.requests.locks"), func(ctx SpecContext) {
			c := startAuthCluster(ctx, framework.Config{}, reader, owner)
			lease := int64(RetryIdempotentCall(ctx, c.Cluster, func(ctx context.Context) (*clientv3.LeaseGrantResponse, error) {
				return c.Client().Grant(ctx, 600)
			}).ID)
			lock := keyRequest{"lock", read | write, func(ctx context.Context, conn grpc.ClientConnInterface, s keyRange) error {
				return GetError(v3lockpb.NewLockClient(conn).Lock(ctx, &v3lockpb.LockRequest{Name: []byte(s.key), Lease: lease}))
			}}
			campaign := keyRequest{"campaign for", read | write, func(ctx context.Context, conn grpc.ClientConnInterface, s keyRange) error {
				return GetError(v3electionpb.NewElectionClient(conn).Campaign(ctx, &v3electionpb.CampaignRequest{Name: []byte(s.key), Lease: lease}))
			}}
			for _, u := range []user{reader, owner} {
				c.connectWithPassword(ctx, c.Member(0), u).expectDecisions(ctx, u.grants, []keyRequest{lock, campaign}, grantedKey, ungrantedKey)
			}
		})

		newKeyRangeSpec := func(requests ...keyRequest) func(SpecContext) {
			return func(ctx SpecContext) {
				keyRanges := listKeyRanges("\x00", "a", "a\x00", "b", "c", "d")
				random, randomUser := env.NewRand(), user{name: "drawn"}
				for _, i := range random.Perm(len(keyRanges))[:4] {
					randomUser.grants = append(randomUser.grants, grant{keyRanges[i], accessType(1 + random.IntN(3))})
				}
				users := []user{
					{"one-key", []grant{{keyRange{"a", ""}, read | write}}},
					{"gap", []grant{{keyRange{"\x00", "a"}, read | write}, {keyRange{"a\x00", "c"}, read | write}}},
					{"joined", []grant{{keyRange{"a", "b"}, read | write}, {keyRange{"b", "c"}, read}, {keyRange{"b", "d"}, write}}},
					{"open", []grant{{keyRange{"b", openEnd}, read}, {keyRange{"\x00", openEnd}, write}}},
					randomUser,
				}
				c := startAuthCluster(ctx, framework.Config{}, users...)
				for _, u := range users {
					c.connectWithCertificate(c.Member(0), u.name).expectDecisions(ctx, u.grants, requests, keyRanges...)
				}
			}
		}

		It("needs grants on every key of a range that it reads, compares or deletes", ID("auth.ranges.every-key"),
			newKeyRangeSpec(toRequests(serializableGet, compare, deleteRange)...))

		It("needs grants on every key of a range that it watches", ID("auth.ranges.watches"), newKeyRangeSpec(watch))

		It("has the grants of all its roles together", ID("auth.ranges.roles-add-up"), func(ctx SpecContext) {
			left, right := user{"left", []grant{{keyRange{"a", "b"}, read | write}}}, user{"right", []grant{{keyRange{"b", "c"}, read}}}
			c := startAuthCluster(ctx, framework.Config{}, left, right)
			c.applyChanges(ctx, grantRole(left.name, right.name))
			requests, keyRanges := toRequests(get, deleteWithPrevKV), listKeyRanges("a", "b", "c")
			c.connectWithPassword(ctx, c.Member(0), left).expectDecisions(ctx, slices.Concat(left.grants, right.grants), requests, keyRanges...)
			c.connectWithPassword(ctx, c.Member(0), right).expectDecisions(ctx, right.grants, requests, keyRanges...)
		})
	})
}
