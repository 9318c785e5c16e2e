package tools

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func formatID(id uint64) string { return strconv.FormatUint(id, 16) }

// haveMemberLine matches output that begins with a line such as "Member 1a promoted in cluster 2b".
func haveMemberLine(id uint64, action string, clusterID uint64) OmegaMatcher {
	return MatchRegexp(`^Member +%x %s cluster +%x\n`, id, action, clusterID)
}

// parseVariables returns the lines of the form NAME="value".
func parseVariables(output string) map[string]string {
	variables := map[string]string{}
	for _, match := range regexp.MustCompile(`(?m)^(\w+)="(.*)"$`).FindAllStringSubmatch(output, -1) {
		variables[match[1]] = match[2]
	}
	return variables
}

func registerMemberSpecs() {
	It("member adds, lists, updates and removes a member that has not started", ID("tools.member.unstarted"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		first, second := Must(ctl.cluster.Prepare()), Must(ctl.cluster.Prepare())
		readList := func() *pb.MemberListResponse { return (*pb.MemberListResponse)(Must(m.Client().MemberList(ctx))) }
		findMember := func(peerURL string) *pb.Member {
			GinkgoHelper()
			var found *pb.Member
			Expect(readList().Members).To(ContainElement(HaveField("PeerURLs", ConsistOf(peerURL)), &found))
			return found
		}
		output := ctl.readOutput("member add new --learner --peer-urls", first.PeerURL())
		added, clusterID := findMember(first.PeerURL()), readList().Header.ClusterId
		Expect(added.IsLearner).To(BeTrue(), "a member that was added with --learner")
		Expect(output).To(haveMemberLine(added.ID, "added( as learner)? to", clusterID))
		Expect(parseVariables(output)).To(And(
			HaveKeyWithValue("ETCD_NAME", "new"), HaveKeyWithValue("ETCD_INITIAL_ADVERTISE_PEER_URLS", first.PeerURL()), HaveKeyWithValue("ETCD_INITIAL_CLUSTER_STATE", "existing"),
			HaveKeyWithValue("ETCD_INITIAL_CLUSTER", WithTransform(func(list string) []string { return strings.Split(list, ",") }, ConsistOf(m.Name+"="+m.PeerURL(), "new="+first.PeerURL()))),
		))

		By("listing the members in each format")
		var lines []string
		var rows []OmegaMatcher
		var fields []field
		list := readList()
		for _, member := range list.Members {
			status := map[bool]string{true: "unstarted", false: "started"}[member.ID == added.ID]
			cells := []string{formatID(member.ID), status, member.Name, member.PeerURLs[0], strings.Join(member.ClientURLs, ","), fmt.Sprint(member.IsLearner)}
			lines = append(lines, strings.Join(cells, ", "))
			rows = append(rows, haveCells(map[string]string{"id": cells[0], "status": cells[1], "name": cells[2], "peer addrs": cells[3], "client addrs": cells[4], "is learner": cells[5]}))
			fields = append(fields, newField("ID", member.ID), newField("Name", member.Name), newField("PeerURL", cells[3]), newField("IsLearner", member.IsLearner))
		}
		ctl.expectOutput(joinLines(lines...), "member list")
		Expect(ctl.readTable("member list")).To(HaveExactElements(rows))
		ctl.expectFields(fields, "member list")
		ctl.expectMessage("json", list, "member list")
		ctl.expectMessage("protobuf", list, "member list")
		if ctl.hasFeature(fixtures.LinearizableMemberList) { // The same minor added --hex to this command.
			Expect(readJSON[struct{ Members []struct{ ID string } }](ctl, "member list --hex").Members).To(ConsistOf(HaveField("ID", formatID(m.ID())), HaveField("ID", formatID(added.ID))))
		}

		By("updating and removing it")
		Expect(ctl.readOutput("member update", formatID(added.ID), "--peer-urls", second.PeerURL())).To(haveMemberLine(added.ID, "updated in", clusterID))
		Expect(findMember(second.PeerURL()).ID).To(Equal(added.ID))
		ctl.expectFailure(rpctypes.ErrMemberLearnerNotReady.Error(), "member promote", formatID(added.ID))
		Expect(ctl.readOutput("member remove", formatID(added.ID))).To(haveMemberLine(added.ID, "removed from", clusterID))
		ctl.expectFailure(rpctypes.ErrMemberNotFound.Error(), "member remove 99")
		ctl.expectFailure("bad member ID", "member remove new")
		ctl.expectFailure("peer urls not provided", "member add new")
		Expect(readList().Members).To(ConsistOf(HaveField("ID", m.ID())))

		By("adding a voter, which leaves no quorum")
		putKey(ctx, m, "key", "v")
		// Within one second, the first URL would give the removed member's ID again.
		Expect(readJSON[*pb.MemberAddResponse](ctl, "member add new --peer-urls", second.PeerURL()).Member).To(And(HaveField("IsLearner", false), HaveField("PeerURLs", ConsistOf(second.PeerURL()))))
		ctl.expectOutput(joinLines("key", "v"), "get key --consistency=s")
		shortTimeout := ctl.withFlags(settings.Values{"command-timeout": "500ms"})
		shortTimeout.expectFailure("Error: ", "get key")
		if ctl.hasFeature(fixtures.MemberConsistency) {
			Expect(ctl.readTable("member list --consistency=s")).To(HaveLen(2))
			shortTimeout.expectFailure("Error: ", "member list")
		}
	})

	It("member promotes a learner, move-leader makes it the leader, and --cluster reaches it", ID("tools.member.promotion"), func(ctx SpecContext) {
		ctl, old := startWithEtcdctl(ctx, framework.Config{})
		c := ctl.cluster
		added := Must(c.AddLearner(ctx))
		readRoles := func() map[string]string {
			roles := map[string]string{}
			for _, row := range ctl.readTable("endpoint status --cluster") {
				roles[row["endpoint"]] = fmt.Sprintf("%s leader=%s learner=%s", row["id"], row["is leader"], row["is learner"])
			}
			return roles
		}
		expectRoles := func(oldRole, addedRole string) {
			GinkgoHelper()
			Expect(readRoles()).To(Equal(map[string]string{old.ClientURL(): formatID(old.ID()) + oldRole, added.ClientURL(): formatID(added.ID()) + addedRole}))
		}
		expectRoles(" leader=true learner=false", " leader=false learner=true")
		var promotion *command
		Eventually(ctx, func() int {
			promotion = ctl.runCommand("member promote", formatID(added.ID()))
			return promotion.awaitExit()
		}).WithPolling(time.Second).Should(BeZero(), "the exit code of a promotion, which etcd refuses until the learner has caught up")
		Expect(promotion.stdout.String()).To(haveMemberLine(added.ID(), "promoted in", Must(old.Status(ctx)).Header.ClusterId))
		Expect(c.RecordVoterAddition(ctx, added)).To(Succeed())

		ctl.withEndpoints(added.ClientURL()).expectFailure("no leader endpoint", "move-leader", formatID(added.ID()))
		ctl.expectFailure(rpctypes.ErrBadLeaderTransferee.Error(), "move-leader 99")
		ctl.withEndpoints(added.ClientURL(), old.ClientURL()).
			expectOutput(fmt.Sprintf("Leadership transferred from %x to %x\n", old.ID(), added.ID()), "move-leader", formatID(added.ID()))
		Expect(c.Leader(ctx)).To(BeIdenticalTo(added))
		expectRoles(" leader=false learner=false", " leader=true learner=false")
		for _, line := range []string{"endpoint health --cluster", "endpoint hashkv --cluster"} {
			Expect(ctl.readTable(line)).To(ConsistOf(HaveKeyWithValue("endpoint", old.ClientURL()), HaveKeyWithValue("endpoint", added.ClientURL())), line)
		}
		Expect(ctl.readOutput("defrag --cluster")).To(And(ContainSubstring("["+old.ClientURL()+"]"), ContainSubstring("["+added.ClientURL()+"]")))
	})
}
