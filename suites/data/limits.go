package data

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const smallQuota = 1 << 20

func withSmallQuota(members int) framework.Config {
	return framework.Config{Members: members, Settings: settings.Values{
		"quota-backend-bytes": strconv.Itoa(smallQuota), "max-request-bytes": strconv.Itoa(smallQuota * 3 / 2),
	}}
}

func registerLimitsSpecs() {
	Describe("A request", func() {
		It("is served up to the size limit, and refused beyond it", ID("data.limits.request-size"), func(ctx SpecContext) {
			const limit = 64 << 10
			kv := startCluster(ctx, framework.Config{Settings: settings.Values{"max-request-bytes": strconv.Itoa(limit)}}).Client()
			half := strings.Repeat("x", limit/2)
			revision := putKey(ctx, kv, "k", strings.Repeat("x", limit-512))
			Expect(GetError(kv.Put(ctx, "k", half+half))).To(FailWith(rpctypes.ErrRequestTooLarge))
			Expect(GetError(commitTxn(ctx, kv, clientv3.OpPut("a", half), newNestedTxn(clientv3.OpPut("b", half))))).To(FailWith(rpctypes.ErrRequestTooLarge))
			Expect(status.Code(GetError(kv.Put(ctx, "k", strings.Repeat("x", 1<<20)))).String()).
				To(Equal(codes.ResourceExhausted.String()), "the code for a request far beyond the limit")
			Expect(putKey(ctx, kv, "l", half)).To(Equal(revision+1), "the revision of the next write")
			pairs := listAllPairs(ctx, kv)
			Expect(len(pairs)).To(BeEquivalentTo(2), "the keys in an answer, which may be larger than the limit")
			Expect(slices.Equal(pairs, []string{"k=" + strings.Repeat("x", limit-512), "l=" + half})).To(BeTrue(), "the values must be those of the accepted puts")
		})

		It("is served up to the limit on operations in a transaction, and refused beyond it", ID("data.limits.txn-ops"), func(ctx SpecContext) {
			const limit = 8
			kv := startCluster(ctx, framework.Config{Settings: settings.Values{"max-txn-ops": strconv.Itoa(limit)}}).Client()
			absent := func(count int) []clientv3.Cmp {
				return slices.Repeat([]clientv3.Cmp{clientv3.Compare(clientv3.Version("absent"), "=", 0)}, count)
			}
			Must(kv.Txn(ctx).If(absent(limit)...).Then(newPutOps("then", limit)...).Else(newPutOps("else", limit)...).Commit())
			for name, txn := range map[string]clientv3.Txn{
				"comparisons":                      kv.Txn(ctx).If(absent(limit + 1)...),
				"operations":                       kv.Txn(ctx).Then(newPutOps("k", limit+1)...),
				"operations in the branch not run": kv.Txn(ctx).Else(newPutOps("k", limit+1)...),
				"operations with the nested ones":  kv.Txn(ctx).Then(newNestedTxn(newPutOps("k", limit)...)),
			} {
				Expect(GetError(txn.Commit())).To(FailWith(rpctypes.ErrTooManyOps), "%d %s", limit+1, name)
			}
			Expect(listAllPairs(ctx, kv)).To(And(HaveLen(limit), HaveEach(HavePrefix("then"))))
		})
	})

	Describe("The space quota", func() {
		It("refuses a write that would pass it, and then all writes on every member", ID("data.quota.alarm"), func(ctx SpecContext) {
			c := startCluster(ctx, withSmallQuota(3))
			full := Must(c.Followers(ctx))[0]
			putKeyWithRetry(ctx, c, full.Client(), "k", "v")
			Expect(GetError(full.Client().Put(ctx, "large", strings.Repeat("x", smallQuota)))).To(FailWith(rpctypes.ErrNoSpace))
			for _, m := range c.Members() {
				Expect(ListAlarms(ctx, m)).To(ConsistOf(fmt.Sprintf("NOSPACE on %x", full.ID())), "the alarms that %s lists", m)
				Expect(GetError(m.Client().Put(ctx, "k", "w"))).To(FailWith(rpctypes.ErrNoSpace), "a put through %s", m)
				Expect(GetError(commitTxn(ctx, m.Client(), clientv3.OpPut("k", "w")))).To(FailWith(rpctypes.ErrNoSpace), "a transaction through %s", m)
				Expect(GetError(m.Client().Grant(ctx, longTTL))).To(FailWith(rpctypes.ErrNoSpace), "a lease through %s", m)
				Expect(listAllPairs(ctx, m.Client())).To(HaveExactElements("k=v"), "on %s", m)
				Expect(Must(m.Status(ctx)).Errors).To(ContainElement(ContainSubstring("NOSPACE")), "the status of %s", m)
			}
		})

		It("raises its alarm for each kind of write, which then has no effect", ID("data.quota.each-write"), func(ctx SpecContext) {
			m := startCluster(ctx, withSmallQuota(1)).Member(0)
			kv, lease := m.Client(), grantLease(ctx, m.Client(), longTTL)
			revision := putKey(ctx, kv, "k", strings.Repeat("x", smallQuota/2))
			m.Settings["quota-backend-bytes"] = strconv.Itoa(smallQuota / 4)
			Expect(m.Restart(ctx)).To(Succeed())
			put := clientv3.OpPut("k", "v")
			for name, write := range map[string]func() error{
				"a put":         func() error { return GetError(kv.Do(ctx, put)) },
				"a transaction": func() error { return GetError(commitTxn(ctx, kv, put)) },
				"a put in the failure branch": func() error {
					return GetError(kv.Txn(ctx).If(clientv3.Compare(clientv3.Version("k"), "=", 0)).Else(put).Commit())
				},
				"a lease": func() error { return GetError(kv.Grant(ctx, longTTL)) },
				"a lock": func() error {
					return GetError(v3lockpb.NewLockClient(m.Conn()).Lock(ctx, &v3lockpb.LockRequest{Name: []byte("lock"), Lease: int64(lease)}))
				},
			} {
				Expect(write()).To(FailWith(rpctypes.ErrNoSpace), name)
				Expect(ListAlarms(ctx, m)).To(ConsistOf(fmt.Sprintf("NOSPACE on %x", m.ID())), "the alarms after %s", name)
				Expect(Must(kv.Get(ctx, "absent")).Header.Revision).To(Equal(revision), "the revision after %s", name)
				Expect(Must(kv.Leases(ctx)).Leases).To(ConsistOf(clientv3.LeaseStatus{ID: lease}), "the leases after %s", name)
				Must(kv.AlarmDisarm(ctx, &clientv3.AlarmMember{}))
			}
		})

		It("holds against puts in nested transactions", ID("data.quota.nested"), func(ctx SpecContext) {
			m := startCluster(ctx, withSmallQuota(1)).Member(0)
			Expect(m.FillQuota(ctx, "fill/")).To(Succeed())
			Expect(GetError(commitTxn(ctx, m.Client(), newNestedTxn(newNestedTxn(clientv3.OpPut("k", "v")))))).
				To(FailWith(rpctypes.ErrNoSpace), "a nested put on a full member")
			Expect(Must(m.Client().Get(ctx, "k")).Kvs).To(BeEmpty())
		})

		It("lets reads, deletes and revocations through when the database is beyond it", ID("data.quota.reads-and-deletes"), func(ctx SpecContext) {
			m := startCluster(ctx, withSmallQuota(1)).Member(0)
			kv, lease := m.Client(), grantLease(ctx, m.Client(), longTTL)
			Must(commitTxn(ctx, kv, clientv3.OpPut("k1", "v"), clientv3.OpPut("k2", "v"), clientv3.OpPut("k3", "v", clientv3.WithLease(lease))))
			Expect(m.FillQuota(ctx, "fill/")).To(Succeed())
			// The database may stop growing just below the quota. Halving the quota puts it above.
			m.Settings["quota-backend-bytes"] = strconv.Itoa(smallQuota / 2)
			Expect(m.Restart(ctx)).To(Succeed())

			Expect(GetError(commitTxn(ctx, kv, clientv3.OpGet("k1")))).To(Succeed(), "a read-only transaction on a full member")
			Expect(GetError(commitTxn(ctx, kv, clientv3.OpDelete("k1")))).To(Succeed(), "a transaction that only deletes, on a full member")
			Must(kv.Delete(ctx, "k2"))
			Must(kv.Revoke(ctx, lease))
			Expect(Must(kv.Get(ctx, "k", clientv3.WithPrefix())).Kvs).To(BeEmpty())
		})

		It("keeps its alarm, across a crash too, until space is freed and it is disarmed", ID("data.quota.disarm"), func(ctx SpecContext) {
			c := startCluster(ctx, withSmallQuota(1))
			m := c.Member(0)
			kv := m.Client()
			Expect(m.FillQuota(ctx, "fill/")).To(Succeed())
			Must(kv.Compact(ctx, Must(kv.Delete(ctx, "fill/", clientv3.WithPrefix())).Header.Revision, clientv3.WithCompactPhysical()))
			Must(kv.Defragment(ctx, m.ClientURL()))
			Expect(m.Kill()).To(Succeed())
			Expect(m.Start(ctx)).To(Succeed())
			Expect(GetError(kv.Put(ctx, "k", "v"))).To(FailWith(rpctypes.ErrNoSpace), "a put before the alarm is disarmed")

			By("disarming the alarm")
			Must(kv.AlarmDisarm(ctx, &clientv3.AlarmMember{}))
			putKey(ctx, kv, "k", "v")
			Expect(m.Kill()).To(Succeed())
			Expect(m.Start(ctx)).To(Succeed())
			Expect(ListAlarms(ctx, m)).To(BeEmpty())
			Expect(listAllPairs(ctx, kv)).To(HaveExactElements("k=v"))
			Expect(GetError(kv.Put(ctx, "large", strings.Repeat("x", smallQuota)))).To(FailWith(rpctypes.ErrNoSpace), "the quota must still hold")
		})

		It("is lifted by a negative value", ID("data.quota.disabled"), func(ctx SpecContext) {
			m := startCluster(ctx, withSmallQuota(1)).Member(0)
			Expect(m.FillQuota(ctx, "fill/")).To(Succeed())
			m.Settings["quota-backend-bytes"] = "-1"
			Expect(m.Restart(ctx)).To(Succeed())
			Must(m.Client().AlarmDisarm(ctx, &clientv3.AlarmMember{}))
			large := strings.Repeat("x", smallQuota)
			putKey(ctx, m.Client(), "k", large, clientv3.WithLease(grantLease(ctx, m.Client(), longTTL)))
			Must(commitTxn(ctx, m.Client(), clientv3.OpPut("k", large)))
			Expect(ListAlarms(ctx, m)).To(BeEmpty())
		})

		It("is reported in the status, whether it is the default or set", ID("data.quota.status"), func(ctx SpecContext) {
			env.SkipUnlessSupported(fixtures.QuotaInStatus)
			m := startCluster(ctx, framework.Config{Settings: settings.Values{"quota-backend-bytes": "0"}}).Member(0)
			Expect(Must(m.Status(ctx)).DbSizeQuota).To(BeEquivalentTo(int64(2<<30)), "the status must give the default quota")
			m.Settings["quota-backend-bytes"] = strconv.Itoa(smallQuota)
			Expect(m.Restart(ctx)).To(Succeed())
			Expect(Must(m.Status(ctx)).DbSizeQuota).To(BeEquivalentTo(smallQuota), "the status must give the quota that is set")
		})
	})
}
