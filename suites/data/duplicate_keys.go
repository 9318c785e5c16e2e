package data

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// txnWrite is a write in a transaction that may change the key "k".
type txnWrite struct {
	name string
	op   clientv3.Op
	// changesKey says whether it covers "k".
	changesKey, hasOpenEnd bool
}

// txnPosition is the depth and the branch of a write in a transaction.
type txnPosition struct {
	name string
	wrap func(clientv3.Op) clientv3.Op
}

var (
	putWrite  = txnWrite{name: "a put", op: clientv3.OpPut("k", "v"), changesKey: true}
	txnWrites = []txnWrite{
		putWrite,
		{name: "a put of another key", op: clientv3.OpPut("k\x00", "v")},
		{name: "a delete", op: clientv3.OpDelete("k"), changesKey: true},
		{name: "a delete from the key", op: clientv3.OpDelete("k", clientv3.WithRange("l")), changesKey: true},
		{name: "a delete around the key", op: clientv3.OpDelete("a", clientv3.WithRange("z")), changesKey: true},
		{name: "a delete up to the key", op: clientv3.OpDelete("a", clientv3.WithRange("k"))},
		{name: "a delete with an open end", op: clientv3.OpDelete("a", clientv3.WithFromKey()), changesKey: true, hasOpenEnd: true},
		{name: "a delete with an open end after the key", op: clientv3.OpDelete("k\x00", clientv3.WithFromKey())},
	}
	txnPositions = []txnPosition{
		{"", func(op clientv3.Op) clientv3.Op { return op }},
		{" (nested)", func(op clientv3.Op) clientv3.Op { return newNestedTxn(op) }},
		{" (nested twice, in an untaken branch)", func(op clientv3.Op) clientv3.Op { return clientv3.OpTxn(nil, nil, []clientv3.Op{newNestedTxn(op)}) }},
	}
)

func registerDuplicateKeySpecs() {
	It("A transaction may not put and delete one key, however the delete is written", ID("data.txn.hidden-duplicates"), func(ctx SpecContext) {
		kv := startCluster(ctx, framework.Config{}).Client()
		acceptedByCode := map[string][]string{}
		for _, other := range txnWrites {
			Expect(GetError(kv.Txn(ctx).Then(newNestedTxn(putWrite.op)).Else(other.op).Commit())).To(Succeed(), "a put, or else %s", other.name)
			Expect(GetError(commitTxn(ctx, kv, clientv3.OpTxn(nil, []clientv3.Op{other.op}, []clientv3.Op{putWrite.op})))).To(Succeed(), "%s, or else a put (nested)", other.name)
			for _, pair := range [][2]txnWrite{{putWrite, other}, {other, putWrite}} {
				for _, first := range txnPositions {
					for _, second := range txnPositions {
						isNestedPutThenDelete := first.name != "" && second.name != "" && pair[1].op.IsDelete()
						if other.hasOpenEnd && isNestedPutThenDelete {
							continue // Either known defect alone makes etcd accept this, so it cannot be attributed to one.
						}
						name := pair[0].name + first.name + ", then " + pair[1].name + second.name
						switch _, err := commitTxn(ctx, kv, first.wrap(pair[0].op), second.wrap(pair[1].op)); {
						case !other.changesKey:
							Expect(err).To(Succeed(), name)
						case err != nil:
							Expect(err).To(FailWith(rpctypes.ErrDuplicateKey), name)
						case other.hasOpenEnd:
							acceptedByCode[openEndDuplicateCode] = append(acceptedByCode[openEndDuplicateCode], name)
						case isNestedPutThenDelete:
							acceptedByCode[nestedDuplicateCode] = append(acceptedByCode[nestedDuplicateCode], name)
						default:
							Fail("a transaction changed one key twice through: " + name)
						}
					}
				}
			}
		}
		for _, code := range slices.Sorted(maps.Keys(acceptedByCode)) {
			accepted := acceptedByCode[code]
			env.RecordFinding(NewViolation(code, fmt.Errorf("a transaction changed one key twice through: %s (%d forms in all)", accepted[0], len(accepted))))
		}
	})

	It("Every write that is accepted survives a compaction at or near its revision, and a restart", ID("data.compaction.accepted-writes"), func(ctx SpecContext) {
		put, deletion, openEnd := clientv3.OpPut("k", "new"), clientv3.OpDelete("k"), clientv3.OpDelete("a", clientv3.WithFromKey())
		m := startCluster(ctx, framework.Config{}).Member(0)
		for _, write := range []struct {
			name string
			ops  []clientv3.Op
			// code is that of the known defect if the member then exits.
			code string
		}{
			{name: "a put", ops: []clientv3.Op{put}},
			{name: "a delete", ops: []clientv3.Op{deletion}},
			{name: "two deletes", ops: []clientv3.Op{deletion, openEnd}},
			{name: "a put, then a delete with an open end", ops: []clientv3.Op{put, openEnd}},
			{name: "a nested put, then a nested delete", ops: []clientv3.Op{newNestedTxn(put), newNestedTxn(deletion)}},
			{name: "a nested delete, then a nested put", ops: []clientv3.Op{newNestedTxn(deletion), newNestedTxn(put)}},
			{name: "a delete with an open end, then a put", ops: []clientv3.Op{openEnd, put}, code: recreatedKeyLostCode},
		} {
			for _, offset := range []int64{-1, 1, 0} {
				By(fmt.Sprintf("compacting at offset %+d from the revision of %s", offset, write.name))
				putKey(ctx, m.Client(), "k", "old")
				response, err := commitTxn(ctx, m.Client(), write.ops...)
				if len(write.ops) > 1 && errors.Is(err, rpctypes.ErrDuplicateKey) {
					break
				}
				revision := Must(response, err).Header.Revision
				putKey(ctx, m.Client(), "/later", "v")
				if err := checkCompactionKeepsContents(ctx, m, revision+offset); offset == 0 && write.code != "" && errors.Is(err, errRevisionPairMissing) {
					FailWithCode(write.code, "after %s: %w", write.name, err)
				} else {
					Expect(err).To(Succeed(), "after %s", write.name)
				}
			}
			// The last compaction was at the write's revision, whose records the member now has to load.
			expected := Must(ReadContents(ctx, m, ContentsQuery{}))
			Expect(m.Kill()).To(Succeed())
			Expect(m.Start(ctx)).To(Succeed())
			Expect(CompareContents(expected, Must(ReadContents(ctx, m, ContentsQuery{})))).To(Succeed(), "%s after %s, a compaction and a restart", m, write.name)
		}
	})
}

var errRevisionPairMissing = errors.New("the compaction deleted the current value of a key")

// checkCompactionKeepsContents compacts physically, and compares the store before and after that.
func checkCompactionKeepsContents(ctx context.Context, m *framework.Member, revision int64) error {
	GinkgoHelper()
	expected := Must(ReadContents(ctx, m, ContentsQuery{}))
	Must(pb.NewKVClient(m.Conn()).Compact(ctx, &pb.CompactionRequest{Revision: revision, Physical: true}))
	m.AllowExit()
	actual, err := ReadContents(ctx, m, ContentsQuery{})
	if status.Code(err) == codes.Unavailable {
		exit := Must(m.AwaitExit(ctx))
		if strings.Contains(exit.Reason, "range failed to find revision pair") {
			return fmt.Errorf("%w, and a read of it ended the member: %s", errRevisionPairMissing, exit.Error())
		}
		return fmt.Errorf("a read after the compaction ended the member: %s", exit.Error())
	}
	Expect(errors.Join(err, m.AwaitReady(ctx))).To(Succeed())
	return CompareContents(expected, actual)
}
