package spec

import (
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
)

func TestDiffMemberships(t *testing.T) {
	entry := func(id uint64, name, peer, client string, learner bool) *pb.Member {
		return &pb.Member{ID: id, Name: name, PeerURLs: []string{peer}, ClientURLs: strings.Fields(client), IsLearner: learner}
	}
	voter, stopped := entry(1, "a", "p1", "c1", false), entry(2, "", "p2", "", true)
	for name, test := range map[string]struct {
		actual   framework.Membership
		expected string
	}{
		"another order":           {framework.Membership{stopped, voter}, ""},
		"a stopped member's name": {framework.Membership{voter, entry(2, "b", "p2", "c2", true)}, ""},
		"missing":                 {framework.Membership{voter}, `learner "" (2 at p2) is missing`},
		"extra":                   {framework.Membership{voter, stopped, entry(3, "z", "p3", "", false)}, `voter "z" (3 at p3) is not a member`},
		"twice":                   {framework.Membership{voter, stopped, voter}, `voter "a" (1 at p1, c1) is not a member`},
		"role":                    {framework.Membership{voter, entry(2, "", "p2", "", false)}, `learner "" (2 at p2) appears as voter "" (2 at p2)`},
		"peer URL":                {framework.Membership{voter, entry(2, "", "p9", "", true)}, `learner "" (2 at p2) appears as learner "" (2 at p9)`},
		"client URL":              {framework.Membership{entry(1, "a", "p1", "", false), stopped}, `voter "a" (1 at p1, c1) appears as voter "a" (1 at p1)`},
		"name":                    {framework.Membership{entry(1, "", "p1", "c1", false), stopped}, `voter "a" (1 at p1, c1) appears as voter "" (1 at p1, c1)`},
	} {
		if differences := strings.Join(diffMemberships(framework.Membership{voter, stopped}, test.actual), "; "); differences != test.expected {
			t.Errorf("%s: got %q, want %q", name, differences, test.expected)
		}
	}
}
