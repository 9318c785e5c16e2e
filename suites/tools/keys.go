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

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// getCases pair flags of `get k/ --prefix` with the options that they stand for.
var getCases = []struct {
	flags   string
	option  clientv3.OpOption
	feature fixtures.Feature
}{
	{flags: "--limit=2", option: clientv3.WithLimit(2)},
	{flags: "--rev=6", option: clientv3.WithRev(6)},
	{flags: "--keys-only", option: clientv3.WithKeysOnly()},
	{flags: "--sort-by=KEY --order=DESCEND", option: clientv3.WithSort(clientv3.SortByKey, clientv3.SortDescend)},
	{flags: "--sort-by=CREATE --order=ASCEND", option: clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend)},
	{flags: "--sort-by=modify", option: clientv3.WithSort(clientv3.SortByModRevision, clientv3.SortAscend)},
	{flags: "--sort-by=VALUE", option: clientv3.WithSort(clientv3.SortByValue, clientv3.SortAscend)},
	{flags: "--sort-by=VERSION --order=descend", option: clientv3.WithSort(clientv3.SortByVersion, clientv3.SortDescend)},
	{"--min-create-rev=3", clientv3.WithMinCreateRev(3), fixtures.RevisionFilterFlags},
	{"--max-create-rev=3", clientv3.WithMaxCreateRev(3), fixtures.RevisionFilterFlags},
	{"--min-mod-rev=9", clientv3.WithMinModRev(9), fixtures.RevisionFilterFlags},
	{"--max-mod-rev=9", clientv3.WithMaxModRev(9), fixtures.RevisionFilterFlags},
	{"--stream --limit=2", clientv3.WithLimit(2), fixtures.RangeStream},
}

func registerKeySpecs() {
	It("get selects, sorts and filters keys as the API does", ID("tools.get.options"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		writeSampleKeys(ctx, m)
		read := func(key string, options ...clientv3.OpOption) *pb.RangeResponse {
			return (*pb.RangeResponse)(Must(m.Client().Get(ctx, key, options...)))
		}
		for _, test := range getCases {
			if ctl.hasFeature(test.feature) {
				ctl.expectMessage("json", read("k/", clientv3.WithPrefix(), test.option), "get k/ --prefix "+test.flags)
			}
		}
		ctl.expectMessage("json", read("k/a", clientv3.WithRange("k/c")), "get k/a k/c")
		ctl.expectMessage("json", read("k/b", clientv3.WithFromKey()), "get k/b --from-key")
		ctl.expectMessage("json", read("", clientv3.WithPrefix()), "get --prefix", "")
		ctl.expectMessage("json", read("", clientv3.WithPrefix()), "get --from-key", "")
		ctl.expectOutput("", "get k/")
		ctl.expectFailure(rpctypes.ErrFutureRev.Error(), "get k/a --rev=99")
		ctl.expectFailure("cannot be set at the same time", "get k --prefix --from-key")
		ctl.expectFailure("too many arguments", "get k l --prefix")
		ctl.expectFailure("bad sort order", "get k --order=up")
		ctl.expectFailure("bad sort target", "get k --sort-by=size")
		ctl.expectFailure("consistency", "get k --consistency=x")
	})

	It("get prints any bytes in each format", ID("tools.get.formats"), func(ctx SpecContext) {
		const key, value = "k\xff", "\x00\"\n"
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		writeSampleKeys(ctx, m)
		putKey(ctx, m, key, value, clientv3.WithLease(sampleLease))
		const line = "get k --prefix"
		response := Must(m.Client().Get(ctx, "k", clientv3.WithPrefix()))
		ctl.expectOutput(formatPairs(response.Kvs...), line)
		ctl.expectOutput(joinLines("3", "1", "2", value), line+" --print-value-only")
		ctl.expectOutput(joinLines(`\x6b\xff`, `\x00\x22\x0a`), "get --hex", key)
		ctl.expectMessage("json", (*pb.RangeResponse)(response), line)
		ctl.expectMessage("protobuf", (*pb.RangeResponse)(response), line)
		header := response.Header
		ctl.expectFields(slices.Concat(
			[]field{newField("ClusterID", header.ClusterId), newField("MemberID", header.MemberId), newField("Revision", header.Revision), newField("RaftTerm", header.RaftTerm)},
			listKeyFields("", response.Kvs[0]), listKeyFields("", response.Kvs[1]), []field{newField("More", true), newField("Count", 4)},
		), line+" --limit=2")
		if ctl.hasFeature(fixtures.CountOnlyFlag) {
			Expect(ctl.withFormat("fields").readOutput(line + " --count-only")).To(And(ContainSubstring(`"Count" : 4`), Not(ContainSubstring(`"Key"`))))
		}
		ctl.withFormat("table").expectFailure("not supported", line)
		ctl.withFormat("yaml").expectFailure("unsupported output format", line)
	})

	It("put writes its argument or its input, with the lease and the options that it is given", ID("tools.put.options"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		grantLease(ctx, m, sampleLease)
		expectKey := func(value string, lease clientv3.LeaseID, version int64) {
			GinkgoHelper()
			Expect(readKey(ctx, m, "key")).To(And(HaveField("Value", BeEquivalentTo(value)), HaveField("Lease", int64(lease)), HaveField("Version", version)))
		}
		ctl.expectOutput("OK\n", "put key first --lease=1a2b")
		expectKey("first", sampleLease, 1)
		ctl.expectOutput(joinLines("OK", "key", "first"), "put key --prev-kv --ignore-lease -- -second")
		expectKey("-second", sampleLease, 2)
		ctl.expectFields(listKeyFields("Prev", readKey(ctx, m, "key")), "put key --ignore-value --prev-kv")
		expectKey("-second", clientv3.NoLease, 3)
		ctl.withInput("two\nlines \x00\xff\n").expectOutput("OK\n", "put key")
		expectKey("two\nlines \x00\xff\n", clientv3.NoLease, 4)
		Expect(readJSON[*pb.PutResponse](ctl, "put key last").Header.GetRevision()).To(Equal(readRevision(ctx, m)), "the revision in the JSON of a put")

		ctl.expectFailure(rpctypes.ErrLeaseNotFound.Error(), "put key v --lease=99")
		ctl.expectFailure("bad lease ID", "put key v --lease=xyz")
		ctl.expectFailure("only 1 argument", "put key v --ignore-value")
		ctl.expectFailure("put command needs", "put key")
		expectKey("last", clientv3.NoLease, 5)
	})

	It("del removes exactly the keys that it is given, and reports them", ID("tools.del.ranges"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		keys := []string{"a", "b", "b1", "c", "d"}
		writeKeys := func() {
			for _, key := range keys {
				putKey(ctx, m, key, "v")
			}
		}
		rangeLine := "del b c"
		if ctl.hasFeature(fixtures.DeleteRangeFlag) {
			rangeLine += " --range" // Without it, the command first waits for 2 s.
		}
		for _, test := range []struct {
			args      []string
			remaining string
		}{
			{[]string{"del b"}, "a b1 c d"}, {[]string{"del b0"}, "a b b1 c d"}, {[]string{rangeLine}, "a c d"}, {[]string{"del b --prefix"}, "a c d"},
			{[]string{"del b1 --from-key"}, "a b"}, {[]string{"del --prefix", ""}, ""}, {[]string{"del --from-key", ""}, ""},
		} {
			writeKeys()
			ctl.expectOutput(fmt.Sprintln(len(keys)-len(strings.Fields(test.remaining))), test.args[0], test.args[1:]...)
			Expect(strings.ReplaceAll(strings.Join(listPairs(ctx, m), " "), "=v", "")).To(Equal(test.remaining), "the keys after %q", test.args)
		}
		writeKeys()
		ctl.expectFailure("cannot be set at the same time", "del b --prefix --from-key")
		ctl.expectFailure("too many arguments", "del b c --prefix")
		ctl.expectOutput(joinLines("2", "b", "v", "b1", "v"), "del b --prefix --prev-kv")
		ctl.expectFields(append([]field{newField("Deleted", 1)}, listKeyFields("Prev", readKey(ctx, m, "c"))...), "del c --prev-kv")
		Expect(readJSON[*pb.DeleteRangeResponse](ctl, "del d").Deleted).To(BeEquivalentTo(1), "the count in the JSON of a deletion")
		Expect(listPairs(ctx, m)).To(HaveExactElements("a=v"))
	})

	It("compaction drops the history before its revision, and no more", ID("tools.compaction.bounds"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		writeSampleKeys(ctx, m)
		for i, flags := range []string{"", " --physical"} {
			revision := int64(5 + 3*i)
			ctl.expectOutput(fmt.Sprintln("compacted revision", revision), fmt.Sprint("compaction ", revision, flags))
			Expect(GetError(m.Client().Get(ctx, "k/a", clientv3.WithRev(revision-1)))).To(FailWith(rpctypes.ErrCompacted))
			Must(m.Client().Get(ctx, "k/a", clientv3.WithRev(revision)))
		}
		ctl.expectFailure(rpctypes.ErrCompacted.Error(), "compaction 5")
		ctl.expectFailure(rpctypes.ErrFutureRev.Error(), "compaction 99")
		ctl.expectFailure("invalid syntax", "compaction newest")
	})
}
