package probe

import (
	"testing"

	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/internal/job"
)

func newEtcdEndpoint(quotaBytes, sizeBytes int64) Endpoint {
	return Endpoint{
		Status: &pb.StatusResponse{
			Header: &pb.ResponseHeader{ClusterId: 9, MemberId: 1}, Leader: 2,
			RaftTerm: 2, RaftIndex: 8, RaftAppliedIndex: 8, DbSize: sizeBytes, DbSizeInUse: 1,
		},
		Members: []*pb.Member{{ID: 1}, {ID: 2}}, QuotaBytes: quotaBytes,
	}
}

func newKineEndpoint() Endpoint {
	return Endpoint{Status: &pb.StatusResponse{Header: &pb.ResponseHeader{}, Version: "3.6.11", DbSize: 5 << 30}, Members: []*pb.Member{{Name: "kine"}}}
}

func TestIsEtcd(t *testing.T) {
	g := NewWithT(t)
	g.Expect(newEtcdEndpoint(0, 1).IsEtcd()).To(BeTrue())
	g.Expect(newKineEndpoint().IsEtcd()).To(BeFalse())
	for name, modify := range map[string]func(*Endpoint){
		"no cluster id":     func(e *Endpoint) { e.Status.Header.ClusterId = 0 },
		"no term":           func(e *Endpoint) { e.Status.RaftTerm = 0 },
		"no applied index":  func(e *Endpoint) { e.Status.RaftAppliedIndex = 0 },
		"no size in use":    func(e *Endpoint) { e.Status.DbSizeInUse = 0 },
		"unlisted leader":   func(e *Endpoint) { e.Status.Leader = 3 },
		"unlisted member":   func(e *Endpoint) { e.Status.Header.MemberId = 3 },
		"empty member list": func(e *Endpoint) { e.Members = nil },
	} {
		endpoint := newEtcdEndpoint(0, 1)
		modify(&endpoint)
		g.Expect(endpoint.IsEtcd()).To(BeFalse(), name)
	}
}

func TestInspectEndpointsRecognizesEtcdAndItsQuota(t *testing.T) {
	for _, version := range []string{"3.5", "3.7"} {
		cluster := etcdtest.Start(t, framework.Config{Binary: etcdtest.Binary(t, version), Settings: settings.Values{"quota-backend-bytes": "3000000"}})
		files := cluster.ClientFiles()
		store := job.Store{Endpoints: cluster.Endpoints(), CACert: files.CA, Cert: files.Cert, Key: files.Key}
		NewWithT(t).Expect(InspectEndpoints(t.Context(), store)).
			To(HaveExactElements(And(HaveField("IsEtcd()", true), HaveField("QuotaBytes", int64(3000000)))), version)
	}
}

func TestDetermineQuota(t *testing.T) {
	haveQuota := func(bytes, sizeBytes int64) OmegaMatcher {
		return And(HaveField("Bytes", bytes), HaveField("InitialSizeBytes", sizeBytes))
	}
	for name, c := range map[string]struct {
		endpoints  []Endpoint
		disposable bool
		stated     string
		expected   OmegaMatcher
	}{
		"members differ":         {endpoints: []Endpoint{newEtcdEndpoint(900, 70), newEtcdEndpoint(800, 60), newEtcdEndpoint(-1, 1)}, expected: haveQuota(800, 70)},
		"disabled":               {endpoints: []Endpoint{newEtcdEndpoint(-1, 1)}, expected: BeNil()},
		"kine":                   {endpoints: []Endpoint{newKineEndpoint()}, expected: BeNil()},
		"unknown":                {endpoints: []Endpoint{newEtcdEndpoint(0, 1)}, expected: haveQuota(minQuotaBytes, 1)},
		"unknown and disposable": {endpoints: []Endpoint{newEtcdEndpoint(0, 1)}, disposable: true, expected: haveQuota(defaultQuotaBytes, 1)},
		"unknown and stated":     {endpoints: []Endpoint{newEtcdEndpoint(0, 1)}, stated: "8GiB", expected: haveQuota(8<<30, 1)},
		"stated above reported":  {endpoints: []Endpoint{newEtcdEndpoint(800, 1)}, stated: "8GiB", expected: haveQuota(800, 1)},
	} {
		t.Setenv(quotaVariable, c.stated)
		NewWithT(t).Expect(DetermineQuota(c.endpoints, c.disposable)).To(c.expected, name)
	}
	t.Setenv(quotaVariable, "0")
	NewWithT(t).Expect(DetermineQuota(nil, false)).Error().To(MatchError(ContainSubstring("not a positive size")))
}
