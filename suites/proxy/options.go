package proxy

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3election/v3electionpb"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3lock/v3lockpb"
	"google.golang.org/grpc/codes"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	leasingFlag  = "experimental-leasing-prefix"
	orderingFlag = "experimental-serializable-ordering"
)

// checkKeyCalls calls each method of the KV service on keys from "a" to "c", and leaves none of them.
func checkKeyCalls(ctx context.Context, p *proxy) {
	GinkgoHelper()
	client, all := p.newClient(), clientv3.WithRange("d")
	stream := p.createWatch(ctx, &pb.WatchCreateRequest{Key: []byte("a"), RangeEnd: []byte("d")})
	// With leasing, this read makes the proxy hold the key. proxy.options.leasing-writes checks a key that it does not hold.
	Expect(readPairs(ctx, client, "a")).To(BeEmpty())
	first := putKey(ctx, client, "a", "1")
	Expect(readPairs(ctx, client, "a")).To(Equal("a=1"))
	Expect(Must(client.Put(ctx, "a", "2", clientv3.WithPrevKV())).PrevKv.GetValue()).To(BeEquivalentTo("1"), "the previous value of a put")
	for _, isEqual := range []bool{true, false} {
		txn := Must(client.Txn(ctx).If(clientv3.Compare(clientv3.Value("a"), "=", "2")).Then(clientv3.OpPut("a", "3")).Else(clientv3.OpPut("b", "4")).Commit())
		Expect(txn.Succeeded).To(Equal(isEqual), "the result of a comparison")
	}
	Expect(readPairs(ctx, client, "a")).To(Equal("a=3"))
	Expect(readPairs(ctx, client, "a", all, serializable)).To(Equal("a=3 b=4"))
	Expect(readPairs(ctx, client, "a", all, clientv3.WithRev(first))).To(Equal("a=1"))
	Expect(client.Delete(ctx, "a")).To(HaveField("Deleted", int64(1)))
	deletion := Must(client.Delete(ctx, "a", all))
	Expect(deletion.Deleted).To(BeEquivalentTo(1), "the number of keys that a range's deletion removed")
	Expect(readPairs(ctx, client, "a")).To(BeEmpty())
	Expect(stream.receiveEvents(deletion.Header.Revision)).To(HaveExactElements("PUT a=1", "PUT a=2", "PUT a=3", "PUT b=4", "DELETE a=", "DELETE b="))
	Must(client.Compact(ctx, deletion.Header.Revision))
	Expect(GetError(client.Get(ctx, "a", all, clientv3.WithRev(first)))).To(FailWith(rpctypes.ErrCompacted))
}

// checkLeaseCalls calls each method of the Lease, Lock and Election services, and Snapshot.
func checkLeaseCalls(ctx context.Context, p *proxy) {
	GinkgoHelper()
	client, conn := p.newClient(), p.dialConn()
	lease := Must(client.Grant(ctx, longTTL)).ID
	putKey(ctx, client, "leased", "v", clientv3.WithLease(lease))
	Expect(client.KeepAliveOnce(ctx, lease)).To(HaveField("TTL", int64(longTTL)))
	Expect(Must(client.TimeToLive(ctx, lease, clientv3.WithAttachedKeys())).Keys).To(ConsistOf(BeEquivalentTo("leased")), "the keys of a lease")
	Expect(Must(client.Leases(ctx)).Leases).To(ContainElement(HaveField("ID", lease)))

	// The member grants a lease for a request that has none. The second call would block if the first still held the lock.
	locks := v3lockpb.NewLockClient(conn)
	for _, id := range []clientv3.LeaseID{clientv3.NoLease, lease} {
		Must(locks.Unlock(ctx, &v3lockpb.UnlockRequest{Key: Must(locks.Lock(ctx, &v3lockpb.LockRequest{Name: []byte("lock"), Lease: int64(id)})).Key}))
	}
	elections, election := v3electionpb.NewElectionClient(conn), &v3electionpb.LeaderRequest{Name: []byte("election")}
	leader := Must(elections.Campaign(ctx, &v3electionpb.CampaignRequest{Name: election.Name, Lease: int64(lease)})).Leader
	Must(elections.Proclaim(ctx, &v3electionpb.ProclaimRequest{Leader: leader, Value: []byte("v")}))
	Expect(elections.Leader(ctx, election)).To(HaveField("Kv.Value", []byte("v")))
	Expect(Must(elections.Observe(ctx, election)).Recv()).To(HaveField("Kv.Value", []byte("v")))
	Must(elections.Resign(ctx, &v3electionpb.ResignRequest{Leader: leader}))

	Must(client.Revoke(ctx, lease))
	Expect(readPairs(ctx, client, "leased")).To(BeEmpty(), "the key of a revoked lease")
	Expect(readSnapshot(ctx, client)).NotTo(BeEmpty())
}

func registerOptionSpecs() {
	Describe("The gRPC proxy", func() {
		It("serves keys, watches, leases, locks and elections with a namespace, leasing or ordering, and with all three", ID("proxy.options.calls"), func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{})
			for _, flags := range []settings.Values{
				{"namespace": "tenant/"}, {leasingFlag: "leasing/"}, {orderingFlag: "true"}, {"namespace": "combined/", leasingFlag: "leasing/", orderingFlag: "true"},
			} {
				By(fmt.Sprint("using the flags ", flags.Flags()))
				p := startGRPCProxy(ctx, c, flags)
				checkKeyCalls(p.withTimeout(ctx), p)
				checkLeaseCalls(p.withTimeout(ctx), p)
			}
		})

		It("with --namespace keeps the keys of locks and elections under that prefix", ID("proxy.options.namespace-locks"), func(ctx SpecContext) {
			p, m := startProxiedMember(ctx, settings.Values{"namespace": "tenant/"})
			conn, lease := p.dialConn(), int64(Must(p.newClient().Grant(ctx, longTTL)).ID)
			lock := Must(v3lockpb.NewLockClient(conn).Lock(ctx, &v3lockpb.LockRequest{Name: []byte("lock"), Lease: lease})).Key
			leader := Must(v3electionpb.NewElectionClient(conn).Campaign(ctx, &v3electionpb.CampaignRequest{Name: []byte("election"), Lease: lease})).Leader.Key
			actual := readPairs(ctx, m.Client(), "", clientv3.WithPrefix())
			if actual == fmt.Sprintf("%s= %s=", leader, lock) && strings.HasPrefix(actual, "election/") {
				FailWithCode(namespaceIgnoredCode, "the keys of a lock and of an election lack the namespace's prefix on the member")
			}
			Expect(actual).To(Equal(fmt.Sprintf("tenant/%s= tenant/%s=", leader, lock)), "the keys on the member")
		})

		It("with --namespace confines keys, watches and lease listings to that prefix, and hides it", ID("proxy.options.namespace"), func(ctx SpecContext) {
			p, m := startProxiedMember(ctx, settings.Values{"namespace": "tenant/"})
			client, all := p.newClient(), clientv3.WithPrefix()
			stream := p.createWatch(ctx, &pb.WatchCreateRequest{Key: []byte(openEnd), RangeEnd: []byte(openEnd), PrevKv: true})
			lease := Must(client.Grant(ctx, longTTL)).ID
			for _, key := range []string{"a", "tenant", "tenant0"} {
				putKey(ctx, m.Client(), key, "outside", clientv3.WithLease(lease))
			}
			putKey(ctx, client, "a", "1", clientv3.WithLease(lease))
			Expect(Must(client.TimeToLive(ctx, lease, clientv3.WithAttachedKeys())).Keys).To(ConsistOf(BeEquivalentTo("a")), "the keys of a lease")
			txn := Must(client.Txn(ctx).If(clientv3.Compare(clientv3.Value("a"), "=", "1")).Then(clientv3.OpPut("b", "2"), clientv3.OpGet("a")).Commit())
			Expect(txn.Succeeded).To(BeTrue(), "a comparison of a key in the namespace")
			Expect(formatPairs((*clientv3.GetResponse)(txn.Responses[1].GetResponseRange()))).To(Equal("a=1"), "a transaction's read")
			Expect(Must(client.Put(ctx, "a", "3", clientv3.WithPrevKV())).PrevKv.GetKey()).To(BeEquivalentTo("a"), "the key of a previous value")
			Expect(readPairs(ctx, client, "", all)).To(Equal("a=3 b=2"))
			Expect(readPairs(ctx, m.Client(), "", all)).To(Equal("a=outside tenant=outside tenant/a=3 tenant/b=2 tenant0=outside"), "the keys on the member")

			By("deleting every key through the proxy")
			deleted := Must(client.Delete(ctx, "", all)).Header.Revision
			Expect(readPairs(ctx, m.Client(), "", all)).To(Equal("a=outside tenant=outside tenant0=outside"), "the keys on the member")
			Expect(stream.receiveEvents(deleted)).To(HaveExactElements("PUT a=1", "PUT b=2", "PUT a=3 was 1", "DELETE a= was 3", "DELETE b= was 2"))
		})

		It("with a leasing prefix answers linearizable reads alone, until another such proxy writes the key", ID("proxy.options.leasing"), func(ctx SpecContext) {
			flags := settings.Values{leasingFlag: "leasing/"}
			p, m := startProxiedMember(ctx, flags)
			reader, writer := p.newClient(), startGRPCProxy(ctx, p.cluster, flags).newClient()
			for _, value := range []string{"1", "2"} {
				putKey(ctx, writer, "key", value)
				Expect(readPairs(ctx, reader, "key")).To(Equal("key="+value), "a read after another proxy's write")
			}
			Must(writer.Delete(ctx, "key"))
			Expect(readPairs(ctx, reader, "key")).To(BeEmpty(), "a read after another proxy's deletion")

			By("leasing another key, writing it through its holder, and killing the member")
			Expect(readPairs(ctx, reader, "held")).To(BeEmpty())
			Expect(readPairs(ctx, m.Client(), "leasing/held")).To(Equal("leasing/held="), "the record of the lease on the key")
			putKey(ctx, reader, "held", "v")
			Expect(m.Kill()).To(Succeed())
			boundedCtx, cancel := context.WithTimeout(ctx, p.cluster.Config().Patience())
			defer cancel()
			Expect(readPairs(boundedCtx, reader, "held")).To(Equal("held=v"), "a linearizable read of a leased key")
		})

		It("with a leasing prefix applies each write once, and counts no deleted key", ID("proxy.options.leasing-writes"), func(ctx SpecContext) {
			p, m := startProxiedMember(ctx, settings.Values{leasingFlag: "leasing/"})
			client := p.newClient()
			putKey(ctx, client, "key", "v")
			stored := Must(m.Client().Get(ctx, "key")).Kvs
			Expect(stored).To(HaveLen(1), "the keys on the member after a put")
			version, deletedCount := stored[0].Version, Must(client.Delete(ctx, "key")).Deleted
			if version == 2 && deletedCount == 0 {
				env.RecordFinding(NewViolation(repeatedWriteCode, errors.New("one put gave a new key version 2, and its deletion reported 0 deleted keys")))
			} else {
				Expect(version).To(BeEquivalentTo(1), "the version of a key after one put")
				Expect(deletedCount).To(BeEquivalentTo(1), "the number of deleted keys")
			}

			By("deleting a key that the proxy holds")
			putKey(ctx, m.Client(), "held", "v")
			Expect(readPairs(ctx, client, "held")).To(Equal("held=v"))
			Expect(client.Delete(ctx, "held")).To(HaveField("Deleted", int64(1)))
			response := Must(client.Get(ctx, "held"))
			Expect(response.Kvs).To(BeEmpty(), "a read of a deleted key")
			if response.Count == 1 {
				FailWithCode(staleCountCode, "a read of a deleted key returned no key and a count of 1")
			}
			Expect(response.Count).To(BeZero(), "the count in a read of a deleted key")
		})

		It("with serializable ordering never returns an older revision than it has returned", ID("proxy.options.ordering"), ReleaseOnly, Injects(framework.FaultPartition), func(ctx SpecContext) {
			c := startCluster(ctx, framework.Config{Members: 3, Faults: true})
			leader, followers := WaitForLeaderAndFollowers(ctx, c)
			client := startGRPCProxy(ctx, c, settings.Values{
				orderingFlag: "true", "endpoints": leader.ClientURL() + "," + followers[0].ClientURL(),
			}).newClient()
			// Each read has a new key, so that none comes from the cache.
			readCount := 0
			readHeader := func() *pb.ResponseHeader {
				readCount++
				return Must(client.Get(ctx, fmt.Sprint("key/", readCount), serializable)).Header
			}
			for _, m := range []*framework.Member{leader, followers[0]} {
				Eventually(ctx, readHeader).Should(HaveField("MemberId", m.ID()), "the proxy must use each endpoint")
			}
			Expect(c.Isolate(ctx, followers[0])).To(Succeed())
			Expect(PutWithRetry(ctx, c, leader, "key", "v")).To(Succeed())
			var newest int64
			for range 6 {
				header := readHeader()
				if header.Revision < newest && header.MemberId == followers[0].ID() {
					FailWithCode(orderingIgnoredCode, "a serializable read returned revision %d from an isolated member, after one had returned %d", header.Revision, newest)
				}
				Expect(header.Revision).To(BeNumerically(">=", newest), "the revision of a serializable read")
				newest = header.Revision
			}
		})

		It("applies --max-send-bytes to requests and --max-recv-bytes to responses", ID("proxy.options.message-sizes"), func(ctx SpecContext) {
			const sendLimit, receiveLimit, margin = 20_000, 40_000, 1000
			p, m := startProxiedMember(ctx, settings.Values{"max-send-bytes": fmt.Sprint(sendLimit), "max-recv-bytes": fmt.Sprint(receiveLimit)})
			client := p.newClient()
			putKey(ctx, client, "key", strings.Repeat("v", sendLimit-margin))
			Expect(framework.GetErrorCode(GetError(client.Put(ctx, "key", strings.Repeat("v", sendLimit))))).To(Equal(codes.ResourceExhausted), "a put above the limit")
			putKey(ctx, m.Client(), "key", strings.Repeat("v", receiveLimit-margin))
			Must(client.Get(ctx, "key"))
			putKey(ctx, m.Client(), "key", strings.Repeat("v", receiveLimit))
			Expect(framework.GetErrorCode(GetError(client.Get(ctx, "key")))).To(Equal(codes.ResourceExhausted), "a read above the limit")
		})

		It("logs calls and their messages when asked, and only then", ID("proxy.options.logging"), ReleaseOnly, func(ctx SpecContext) {
			const flag = "experimental-enable-grpc-logging"
			quiet, _ := startProxiedMember(ctx, nil)
			requireFlag(ctx, quiet.cluster, flag, fixtures.ProxyCallLogging)
			verbose := startGRPCProxy(ctx, quiet.cluster, settings.Values{flag: "true", "debug": "true"})
			for _, p := range []*proxy{quiet, verbose} {
				stream := p.createWatch(ctx, &pb.WatchCreateRequest{Key: watchedKey})
				Expect(stream.receiveEvents(putKey(ctx, p.newClient(), "key", "v"))).To(HaveExactElements("PUT key=v"))
				// Only a request has the first value, and only a response has the second.
				putKey(ctx, p.newClient(), "written", "request value")
				putKey(ctx, p.cluster.Client(), "read", "response value")
				Expect(readPairs(ctx, p.newClient(), "read")).To(Equal("read=response value"))
				Expect(p.Kill()).To(Succeed())
			}
			encode := base64.StdEncoding.EncodeToString
			for _, text := range []string{"etcdserverpb.KV", "etcdserverpb.Watch", `"level":"debug"`, encode([]byte("request value")), encode([]byte("response value"))} {
				Expect(verbose.Logs()).To(ContainSubstring(text))
				Expect(quiet.Logs()).NotTo(ContainSubstring(text))
			}
		})
	})
}
