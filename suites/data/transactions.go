package data

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerTransactionsSpecs() {
	Describe("A transaction", func() {
		It("writes in one revision, and reads its own writes", ID("data.txn.one-revision"), ClientSide, Smoke, func(ctx SpecContext) {
			_, kv := connectStore(ctx)
			putKey(ctx, kv, "old", "v")
			all := clientv3.OpGet("", clientv3.WithPrefix())
			response := Must(commitTxn(ctx, kv, all, clientv3.OpPut("a", "1"), clientv3.OpDelete("old"), clientv3.OpPut("b", "2"), all))
			Expect(response.Responses).To(HaveLen(5))
			Expect(formatPairs(response.Responses[0].GetResponseRange().GetKvs())).To(HaveExactElements("old=v"), "the read before the writes")
			Expect(formatPairs(response.Responses[4].GetResponseRange().GetKvs())).To(HaveExactElements("a=1", "b=2"), "the read after the writes")
			revision := response.Header.Revision
			Expect(listAllPairs(ctx, kv, clientv3.WithRev(revision-1))).To(HaveExactElements("old=v"), "just before revision %d", revision)
			Expect(listAllPairs(ctx, kv, clientv3.WithRev(revision))).To(HaveExactElements("a=1", "b=2"), "at revision %d", revision)
		})

		It("takes the branch that its comparisons choose", ID("data.txn.comparisons"), ClientSide, func(ctx SpecContext) {
			store, kv := connectStore(ctx)
			lease := grantLease(ctx, store.Client, longTTL)
			created := putKey(ctx, kv, "k", "4")
			changed := putKey(ctx, kv, "k", "5", clientv3.WithLease(lease))
			putKey(ctx, kv, "k2", "6")
			compare := clientv3.Compare
			type all = []clientv3.Cmp
			for _, c := range []struct {
				description string
				comparisons all
				expected    bool
			}{
				{"nothing", nil, true},
				{"the value is 5", all{compare(clientv3.Value("k"), "=", "5")}, true},
				{"the value is not 5", all{compare(clientv3.Value("k"), "!=", "5")}, false},
				{"the value 5 sorts after 10", all{compare(clientv3.Value("k"), ">", "10")}, true},
				{"the version is 2", all{compare(clientv3.Version("k"), "=", 2)}, true},
				{"the version is below 2", all{compare(clientv3.Version("k"), "<", 2)}, false},
				{"the first put created the key", all{compare(clientv3.CreateRevision("k"), "=", created)}, true},
				{"the key changed after its last put", all{compare(clientv3.ModRevision("k"), ">", changed)}, false},
				{"the key has its lease", all{compare(clientv3.LeaseValue("k"), "=", lease)}, true},
				{"an absent key has revision 0", all{compare(clientv3.ModRevision("absent"), "=", 0)}, true},
				{"an absent key has an empty value", all{compare(clientv3.Value("absent"), "=", "")}, false},
				{"both 5 and 6 are above 4", all{compare(clientv3.Value("k"), ">", "4").WithPrefix()}, true},
				{"both 5 and 6 are 5", all{compare(clientv3.Value("k"), "=", "5").WithPrefix()}, false},
				{"one true and one false thing", all{compare(clientv3.Version("k"), "=", 2), compare(clientv3.Version("k2"), "=", 2)}, false},
			} {
				response := Must(kv.Txn(ctx).If(c.comparisons...).Then(clientv3.OpPut("branch", "true")).Else(clientv3.OpPut("branch", "false")).Commit())
				Expect(response.Succeeded).To(Equal(c.expected), "the outcome of claiming: %s", c.description)
				Expect(string(getExistingKey(ctx, kv, "branch").Value)).To(Equal(strconv.FormatBool(c.expected)), "the branch run on claiming: %s", c.description)
			}
		})

		It("runs only the chosen branch of each one nested in it", ID("data.txn.nested"), ClientSide, func(ctx SpecContext) {
			_, kv := connectStore(ctx)
			choose := func(key string, version int, inner ...clientv3.Op) clientv3.Op {
				return clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.Version(key), "=", version)},
					append(inner, clientv3.OpPut(key, "then")), []clientv3.Op{clientv3.OpPut(key, "else")})
			}
			revision := Must(commitTxn(ctx, kv, choose("a", 0, choose("b", 1), choose("c", 0)), choose("d", 1, choose("e", 0)), choose("f", 0))).Header.Revision
			Expect(listAllPairs(ctx, kv)).To(HaveExactElements("a=then", "b=else", "c=then", "d=else", "f=then"))
			Expect(listAllPairs(ctx, kv, clientv3.WithMinModRev(revision))).To(HaveLen(5), "the keys written at revision %d", revision)
		})

		It("that writes nothing takes no revision", ID("data.txn.read-only"), func(ctx SpecContext) {
			_, kv := connectStore(ctx)
			revision := putKey(ctx, kv, "k", "v")
			falseCondition := []clientv3.Cmp{clientv3.Compare(clientv3.Version("k"), "=", 9)}
			for name, ops := range map[string][]clientv3.Op{
				"nothing":                     nil,
				"a read":                      {clientv3.OpGet("k")},
				"a delete of an absent key":   {clientv3.OpDelete("absent")},
				"a put in the branch not run": {clientv3.OpTxn(falseCondition, []clientv3.Op{clientv3.OpPut("k", "w")}, nil)},
			} {
				Expect(Must(commitTxn(ctx, kv, ops...)).Header.Revision).To(Equal(revision), "the revision after a transaction with %s", name)
			}
			Expect(putKey(ctx, kv, "k", "v")).To(Equal(revision+1), "the revision of the next write")
		})

		It("with an invalid write is refused whole", ID("data.txn.refusals"), ClientSide, func(ctx SpecContext) {
			store, kv := connectStore(ctx)
			revoked := grantLease(ctx, store.Client, longTTL)
			Must(store.Client.Revoke(ctx, revoked))
			for name, c := range map[string]struct {
				second   clientv3.Op
				expected error
			}{
				"a second put of the key":         {clientv3.OpPut("k", "2"), rpctypes.ErrDuplicateKey},
				"a nested second put of the key":  {newNestedTxn(clientv3.OpPut("k", "2")), rpctypes.ErrDuplicateKey},
				"a delete that covers the key":    {clientv3.OpDelete("a", clientv3.WithRange("z")), rpctypes.ErrDuplicateKey},
				"a put under a revoked lease":     {clientv3.OpPut("l", "v", clientv3.WithLease(revoked)), rpctypes.ErrLeaseNotFound},
				"a nested put that keeps nothing": {newNestedTxn(clientv3.OpPut("l", "", clientv3.WithIgnoreValue())), rpctypes.ErrKeyNotFound},
			} {
				Expect(GetError(commitTxn(ctx, kv, clientv3.OpPut("k", "1"), c.second))).To(FailWith(c.expected), "a put and %s", name)
				Expect(listAllPairs(ctx, kv)).To(BeEmpty(), "after a put and %s", name)
			}
		})

		It("reads the newest keys at a negative revision, as a plain range does", ID("data.txn.negative-revision"), func(ctx SpecContext) {
			kv := startCluster(ctx, framework.Config{}).Client()
			Must(kv.Compact(ctx, putKey(ctx, kv, "k", "v")))
			response, err := commitTxn(ctx, kv, clientv3.OpGet("k", clientv3.WithRev(-1)))
			if errors.Is(err, rpctypes.ErrCompacted) {
				err = NewViolation(txnNegativeRevisionCode, err)
			}
			if err != nil {
				Expect(fmt.Errorf("a transaction's read at revision -1 must give the newest keys, but failed with: %w", err)).To(Succeed())
			}
			Expect(formatPairs(response.Responses[0].GetResponseRange().GetKvs())).To(HaveExactElements("k=v"))
		})

		It("is isolated from those that run beside it", ID("data.txn.isolation"), ClientSide, func(ctx SpecContext) {
			const clients, transfers = 4, 10
			_, kv := connectStore(ctx)
			Must(commitTxn(ctx, kv, clientv3.OpPut("from", "0"), clientv3.OpPut("to", "0")))
			var group errgroup.Group
			for range clients {
				group.Go(func() (err error) {
					for done := 0; done < transfers && err == nil; {
						var succeeded bool
						if succeeded, err = tryTransfer(ctx, kv); succeeded {
							done++
						}
					}
					return err
				})
			}
			Expect(group.Wait()).To(Succeed())
			Expect(listAllPairs(ctx, kv)).To(HaveExactElements(fmt.Sprint("from=", -clients*transfers), fmt.Sprint("to=", clients*transfers)),
				"the balances after %d acknowledged transfers of 1", clients*transfers)
		})

		It("that fails changes nothing on any member", ID("data.txn.failure-changes-nothing"), func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{Members: 3})
			kv := c.Member(0).Client()
			compacted, lastRevision := putKeyWithRetry(ctx, c, kv, "k", "old"), putKeyWithRetry(ctx, c, kv, "k", "kept")
			compactWithRetry(ctx, c, kv, lastRevision)
			for _, read := range []struct {
				revision    int64
				expectedErr error
			}{{compacted, rpctypes.ErrCompacted}, {lastRevision + 100, rpctypes.ErrFutureRev}} {
				err := RetryOnTransientError(ctx, c, func(ctx context.Context) error {
					return GetError(commitTxn(ctx, kv, clientv3.OpPut("k", "refused"), clientv3.OpGet("k", clientv3.WithRev(read.revision))))
				})
				Expect(err).To(FailWith(read.expectedErr))
				for _, m := range c.Members() {
					if actual := getExistingKey(ctx, m.Client(), "k"); actual.ModRevision != lastRevision {
						writeErr := fmt.Errorf("a failed transaction wrote %q at revision %d on %s, though its client was told %q", actual.Value, actual.ModRevision, m, err.Error())
						// The known defect is that the members that do not answer the client skip the read.
						if string(actual.Value) == "refused" && m != c.Member(0) && read.revision == compacted {
							writeErr = NewViolation(failedTxnWroteCode, writeErr)
						}
						Expect(writeErr).To(Succeed())
					}
				}
			}
		})
	})
}

// tryTransfer moves 1 between two keys by compare-and-swap, and reports whether the swap succeeded.
func tryTransfer(ctx context.Context, kv clientv3.KV) (bool, error) {
	read, err := kv.Get(ctx, "", clientv3.WithPrefix())
	if err != nil {
		return false, err
	}
	var from, to int
	balances := strings.Join(formatPairs(read.Kvs), " ")
	if _, err := fmt.Sscanf(balances, "from=%d to=%d", &from, &to); err != nil || from+to != 0 {
		return false, fmt.Errorf("a read at revision %d saw part of a transaction: %s must add up to 0", read.Header.Revision, balances)
	}
	swap, err := kv.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision("from"), "=", read.Kvs[0].ModRevision)).
		Then(clientv3.OpPut("from", strconv.Itoa(from-1)), clientv3.OpPut("to", strconv.Itoa(to+1))).Commit()
	return err == nil && swap.Succeeded, err
}
