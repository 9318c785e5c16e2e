//go:build unix

package main

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// limitedStore is one etcd member with lowered limits.
type limitedStore struct {
	*userEnvironment
	member *framework.Member
	// flags select the member as the subject of a run.
	flags []string
}

func startLimitedStore(t *testing.T, version string, limits settings.Values) *limitedStore {
	s := &limitedStore{userEnvironment: newUserEnvironment(t)}
	cluster := etcdtest.Start(t, framework.Config{Binary: etcdtest.Binary(t, version), Settings: limits})
	files := cluster.ClientFiles()
	s.member = cluster.Member(0)
	s.flags = []string{"run", "--endpoints", s.member.ClientURL(), "--cacert", files.CA, "--cert", files.Cert, "--key", files.Key}
	return s
}

func (s *limitedStore) runSpecs(exitCode int, args ...string) []report.Spec {
	s.t.Helper()
	s.runProgram(exitCode, append(s.flags, args...)...)
	return s.readReport(defaultOut).Specs
}

// fillTo writes values until the database has at least sizeBytes.
func (s *limitedStore) fillTo(sizeBytes int64) {
	for i := 0; must(s.member.Status(s.t.Context())).DbSize < sizeBytes; i++ {
		must(s.member.Client().Put(s.t.Context(), fmt.Sprint("/owner/", i), strings.Repeat("x", 32<<10)))
		must(pb.NewMaintenanceClient(s.member.Conn()).Hash(s.t.Context(), &pb.HashRequest{})) // It commits the backend, which updates DbSize.
	}
}

func (s *limitedStore) expectWritable() {
	s.t.Helper()
	s.Expect(must(s.member.Client().AlarmList(s.t.Context())).Alarms).To(BeEmpty())
	s.Expect(s.member.Client().Put(s.t.Context(), "/owner/key", "value")).Error().NotTo(HaveOccurred())
}

func haveState(state outcome.State) OmegaMatcher { return HaveField("State", state) }

func beSkippedFor(pattern string) OmegaMatcher {
	return And(haveState(outcome.Skipped), HaveField("SkipReason", outcome.SkipTarget), HaveField("Message", MatchRegexp(pattern)))
}

var smallQuota = settings.Values{"quota-backend-bytes": "3000000"}

// largeWriters write many small values, few large ones, and more than smallQuota in total.
var largeWriters = []string{
	"--spec=watch.fragments.large-revision", "--spec=watch.streams.slow-reader", "--spec=watch.events.long-history",
	"--spec=kubernetes.list.range-stream", "--spec=kubernetes.storage.list-pagination-rare-object",
}

func TestEndpointsStaysWithinASmallQuota(t *testing.T) {
	for _, version := range []string{"3.5", "embedded"} {
		t.Run(version, func(t *testing.T) {
			s := startLimitedStore(t, version, smallQuota)
			specs := s.runSpecs(0, append(largeWriters, "--spec=kubernetes.storage.create", "--jobs=6", "--repeat=3")...)
			s.Expect(specs).To(And(
				HaveEach(Or(haveState(outcome.Passed), beSkippedFor(`needs at least \d+ bytes.*quota is 3000000 \(reported`))),
				ContainElement(haveState(outcome.Passed)), ContainElement(haveState(outcome.Skipped))))
			s.Expect(must(s.member.Status(t.Context())).DbSize).To(BeNumerically("<", 1_600_000), "half of the free space must remain")
			s.expectWritable()
		})
	}
}

func TestEndpointsWritesNothingToANearlyFullStore(t *testing.T) {
	s := startLimitedStore(t, "embedded", smallQuota)
	s.fillTo(2_700_000)
	revision := must(s.member.Status(t.Context())).Header.Revision
	s.Expect(s.runSpecs(3, append(largeWriters, "--spec=data.put.options")...)).To(HaveEach(beSkippedFor("free quota")))
	s.Expect(must(s.member.Status(t.Context())).Header.Revision).To(Equal(revision))
	s.expectWritable()
}

func TestEndpointsAssumesASmallQuotaIfEtcdReportsNone(t *testing.T) {
	// The relay serves no metrics.
	s := newLiveStore(t, "1", func(_ string, message proto.Message) error {
		if response, ok := message.(*pb.StatusResponse); ok {
			response.DbSizeQuota = 0
		}
		return nil
	})
	const largeWriter = "--spec=kubernetes.list.range-stream"
	s.Expect(s.runSpecs(0, largeWriter, "--spec=kubernetes.storage.create").Specs).
		To(ConsistOf(haveState(outcome.Passed), beSkippedFor("set ETCDCONFORM_STORE_QUOTA")))
	s.env = append(s.env, "ETCDCONFORM_STORE_QUOTA=2GiB")
	s.Expect(s.runSpecs(0, largeWriter).Specs).To(ConsistOf(haveState(outcome.Passed)))
}

func TestEndpointsRejectsAStoreWithAnAlarm(t *testing.T) {
	s := startLimitedStore(t, "embedded", nil)
	must(pb.NewMaintenanceClient(s.member.Conn()).Alarm(t.Context(), &pb.AlarmRequest{
		Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: must(s.member.Status(t.Context())).Header.MemberId,
	}))
	_, stderr := s.waitForExit(2, s.startCommand(program, s.flags...))
	s.Expect(stderr).To(MatchRegexp("active alarm.*NOSPACE"))
}

func TestEndpointsSkipsRequestsOverTheStoreLimits(t *testing.T) {
	s := startLimitedStore(t, "embedded", settings.Values{"max-txn-ops": "4", "max-request-bytes": "16384"})
	s.Expect(s.runSpecs(3, "--spec=kubernetes.storage.watch-multi-key-transaction", "--spec=kubernetes.list.range-stream")).
		To(ConsistOf(beSkippedFor("max-txn-ops"), beSkippedFor("max-request-bytes")))
}
