package tools

import (
	"fmt"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// formatTransaction returns the input of `etcdctl txn`.
func formatTransaction(comparisons, success, failure []string) string {
	return joinLines(slices.Concat(comparisons, []string{""}, success, []string{""}, failure, []string{""})...)
}

// listTrueComparisons returns a comparison with each operator that holds for a target with this value.
func listTrueComparisons(target, key string, value int64) (lines []string) {
	for operator, operand := range map[string]int64{"=": value, "!=": value + 1, "<": value + 1, ">": value - 1} {
		lines = append(lines, fmt.Sprintf(`%s(%q) %s "%d"`, target, key, operator, operand))
	}
	slices.Sort(lines)
	return lines
}

func registerTransactionSpecs() {
	It("txn takes the branch that its comparisons choose", ID("tools.txn.comparisons"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		writeSampleKeys(ctx, m)
		kv := readKey(ctx, m, "k/b")
		for _, test := range []struct {
			target, alias string
			value         int64
		}{{"version", "ver", kv.Version}, {"create", "c", kv.CreateRevision}, {"mod", "m", kv.ModRevision}, {"value", "val", 1}} {
			comparisons := slices.Concat(listTrueComparisons(test.target, "k/b", test.value), listTrueComparisons(test.alias, "k/b", test.value))
			ctl.withInput(formatTransaction(comparisons, nil, nil)).expectOutput("SUCCESS\n", "txn")
			comparisons = append(comparisons, fmt.Sprintf(`%s("k/b") > "%d"`, test.target, test.value))
			ctl.withInput(formatTransaction(comparisons, nil, nil)).expectOutput("FAILURE\n", "txn")
		}
	})

	It("txn compares a key's lease", ID("tools.txn.lease-comparison"), func(ctx SpecContext) {
		const lease = 7 // It and its neighbours read the same in base 10 and base 16.
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		grantLease(ctx, m, lease)
		putKey(ctx, m, "key", "v", clientv3.WithLease(lease))
		txn := ctl.withInput(formatTransaction(listTrueComparisons("lease", "key", lease), nil, nil)).runCommand("txn")
		if strings.HasPrefix(txn.stderr.String(), "panic: bad value") {
			FailWithCode(leaseComparisonCode, "%s panicked: bad value", txn.description)
		}
		txn.expectExitCode(0)
		Expect(txn.stdout.String()).To(Equal("SUCCESS\n"), "the output of %s", txn.description)
		ctl.withInput(formatTransaction([]string{`lease("key") = "8"`}, nil, nil)).expectOutput("FAILURE\n", "txn")
	})

	It("txn applies a branch's requests in one revision, and none if its input is invalid", ID("tools.txn.requests"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		writeSampleKeys(ctx, m)
		isFalse, before := []string{`version("absent") > "0"`}, readRevision(ctx, m)
		requests := []string{`put "a key" "two\nlines" --lease=1a2b`, `put b 'it "is"'`, "get k/ --prefix --limit=1", "del j --prev-kv"}
		ctl.withInput(formatTransaction(isFalse, []string{"put wrong v"}, requests)).
			expectOutput(joinLines("FAILURE", "", "OK", "", "OK", "", "k/a", "3", "", "1", "j", "before"), "txn")
		Expect(readKey(ctx, m, "a key")).To(HaveField("Lease", int64(sampleLease)))
		Expect(readKey(ctx, m, "b")).To(HaveField("Lease", BeZero()), "a request must not inherit the flags of the one before")
		Expect(listPairs(ctx, m)).To(HaveExactElements("a key=two\nlines", `b=it "is"`, "k/a=3", "k/b=1", "k/c=2", "l=after"))

		for cause, input := range map[string]string{
			"malformed comparison":           formatTransaction([]string{`size("b") = "1"`}, []string{"put b v"}, nil),
			"invalid txn compare request":    formatTransaction([]string{`mod("b") = "x"`}, []string{"put b v"}, nil),
			"invalid txn request":            formatTransaction(nil, []string{"put b v", "move b c"}, nil),
			"EOF":                            "\nput b v\n",
			rpctypes.ErrDuplicateKey.Error(): formatTransaction(nil, []string{"put b 1", "put b 2"}, nil),
		} {
			ctl.withInput(input).expectFailure(cause, "txn")
		}
		Expect(readRevision(ctx, m)).To(Equal(before+1), "the revision after one valid transaction")

		By("printing the result in other formats")
		reading := ctl.withInput(formatTransaction(nil, []string{"get l", "del absent"}, []string{"put wrong v"}))
		Expect(reading.readOutput("txn --interactive")).To(MatchRegexp(`^compares:\nsuccess requests.*\nfailure requests.*\nSUCCESS\n\nl\nafter\n\n0\n$`))
		reading.expectFields(slices.Concat([]field{newField("Succeeded", true)}, listKeyFields("", readKey(ctx, m, "l")), []field{newField("Deleted", 0)}), "txn")
		response := Must(m.Client().Txn(ctx).Then(clientv3.OpGet("l"), clientv3.OpDelete("absent")).Commit())
		reading.expectMessage("protobuf", (*pb.TxnResponse)(response), "txn")
		Expect(reading.withFormat("json").readOutput("txn")).To(MatchRegexp(`"succeeded":true.*"response_range".*"value":"YWZ0ZXI=".*"response_delete_range"`))
	})
}
