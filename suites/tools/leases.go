package tools

import (
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerLeaseSpecs() {
	It("lease grants, lists, describes and revokes leases as the API shows them", ID("tools.lease.management"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		client := m.Client()
		output := ctl.readOutput("lease grant 500")
		leases := Must(client.Leases(ctx)).Leases
		Expect(leases).To(HaveLen(1), "the leases after a grant")
		id, hex := leases[0].ID, fmt.Sprintf("%016x", leases[0].ID)
		Expect(output).To(Equal("lease " + hex + " granted with TTL(500s)\n"))
		Expect(client.TimeToLive(ctx, id)).To(HaveField("GrantedTTL", int64(500)))
		putKey(ctx, m, "key", "v", clientv3.WithLease(id))

		description := "^lease " + hex + ` granted with TTL\(500s\), remaining\([3-5]\d\ds\)`
		Expect(ctl.readOutput("lease timetolive", hex)).To(MatchRegexp(description + "\n$"))
		Expect(ctl.readOutput("lease timetolive --keys", hex)).To(MatchRegexp(description + `, attached keys\(\[key\]\)` + "\n$"))
		ctl.expectFields([]field{newField("ID", id), newField("GrantedTTL", 500), newField("Key", "key")}, "lease timetolive --keys", hex)
		ctl.expectFields([]field{newField("ID", id)}, "lease list")
		Expect(readJSON[*clientv3.LeaseLeasesResponse](ctl, "lease list").Leases).To(Equal(leases))
		grantLease(ctx, m, sampleLease)
		Expect(ctl.readOutput("lease list")).To(BeElementOf(joinLines("found 2 leases", hex, sampleLeaseHex), joinLines("found 2 leases", sampleLeaseHex, hex)))

		ctl.expectOutput("lease "+hex+" revoked\n", "lease revoke", hex)
		Expect(listPairs(ctx, m)).To(BeEmpty(), "the keys after their lease was revoked")
		Expect(Must(client.Leases(ctx)).Leases).To(ConsistOf(HaveField("ID", sampleLease)))
		ctl.expectOutput("lease "+hex+" already expired\n", "lease timetolive", hex)
		ctl.expectFailure(rpctypes.ErrLeaseNotFound.Error(), "lease revoke", hex)
		ctl.expectFailure("bad lease ID", "lease revoke xyz")
		ctl.expectFailure("bad TTL", "lease grant long")
		granted := readJSON[*clientv3.LeaseGrantResponse](ctl, "lease grant 400")
		Expect(client.TimeToLive(ctx, granted.ID)).To(HaveField("GrantedTTL", granted.TTL), "the lease in the JSON of a grant")
	})

	It("lease keep-alive renews a lease once, or until it is revoked", ID("tools.lease.keep-alive"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		grantLease(ctx, m, sampleLease)
		ctl.expectOutput(fmt.Sprintf("lease %s keepalived with TTL(%d)\n", sampleLeaseHex, longTTL), "lease keep-alive --once 1a2b")
		ctl.expectFields([]field{newField("ID", sampleLease), newField("TTL", longTTL)}, "lease keep-alive --once 1a2b")
		ctl.expectFailure(rpctypes.ErrLeaseNotFound.Error(), "lease keep-alive --once 99")

		lease := Must(m.Client().Grant(ctx, 9))
		hex := fmt.Sprintf("%016x", lease.ID)
		renewal, renewer := fmt.Sprintf("lease %s keepalived with TTL(%d)", hex, lease.TTL), ctl.startCommand("lease keep-alive", hex)
		renewer.awaitOutput(HavePrefix(joinLines(renewal, renewal)))
		Must(m.Client().Revoke(ctx, lease.ID))
		renewer.expectExitCode(0)
		Expect(renewer.stdout.String()).To(HaveSuffix(joinLines(renewal, "lease "+hex+" expired or revoked.")))
	})
}
