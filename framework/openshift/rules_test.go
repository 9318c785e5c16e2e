package openshift

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// parseState reads one word a host, whose peer URL is its position. A word holds any of:
//
//	b bootstrap member   v voter   l learner   w not listed, and waiting   ! unhealthy
//	d Machine deleting   m no Machine   h no deletion hook   D Node deleting   n no Node
func parseState(topology Topology, words string) State {
	s := State{Topology: topology, BootstrapComplete: true, MachineAPI: true}
	for i, word := range strings.Fields(words) {
		has := func(letter string) bool { return strings.Contains(word, letter) }
		object := func(deleting, absent string) ObjectState {
			return map[[2]bool]ObjectState{{}: Present, {true, false}: Deleting}[[2]bool{has(deleting), has(absent)}]
		}
		url := fmt.Sprint(i)
		if has("b") {
			s.Members = append(s.Members, Member{BootstrapName, url, false, !has("!")})
			continue
		}
		s.Hosts = append(s.Hosts, Host{url, object("D", "n"), object("d", "m"), !has("h"), has("w")})
		if has("v") || has("l") {
			s.Members = append(s.Members, Member{"master-" + url, url, has("l"), !has("!")})
		}
	}
	return s
}

var (
	ha             = Topology{Replicas: 3}
	delayedHA      = Topology{Replicas: 3, Delayed: true}
	twoNode        = Topology{Replicas: 2}
	delayedTwoNode = Topology{Replicas: 2, Delayed: true}
	single         = Topology{Replicas: 1}
)

func TestStrategy(t *testing.T) {
	for topology, expected := range map[Topology][2]Strategy{
		ha:                           {HA, HA},
		delayedHA:                    {DelayedHA, DelayedHA},
		twoNode:                      {TwoNode, TwoNode},
		delayedTwoNode:               {DelayedTwoNode, DelayedTwoNode},
		single:                       {Unsafe, Unsafe},
		{Replicas: 1, InPlace: true}: {InPlace, Unsafe},
		{Replicas: 1, Delayed: true}: {DelayedHA, Unsafe},
		{Replicas: 3, InPlace: true}: {HA, HA},
		{Replicas: 2, Arbiter: true}: {HA, HA},

		{Replicas: 2, Arbiter: true, Delayed: true}:        {DelayedHA, DelayedHA},
		{Replicas: 3, Delayed: true, UnsafeOverride: true}: {DelayedHA, Unsafe},
	} {
		assert.Equal(t, expected, [2]Strategy{topology.AtRender(), topology.AtRuntime()}, "%+v", topology)
	}
}

func TestFaultTolerant(t *testing.T) {
	for members, expected := range map[string]bool{
		"": false, "v": false, "v v": false, "v v v": true, "v v l": true, "v v v!": false,
		"v v v v": true, "v v v v!": false, "v v v v v!": true, "v v v v! v!": false,
	} {
		assert.Equal(t, expected, parseState(ha, members).FaultTolerant(), members)
	}
}

func TestSafeToScale(t *testing.T) {
	for _, row := range []struct {
		topology         Topology
		members, refusal string
	}{
		{ha, "v v v", ""}, {ha, "v v", "needs 3"}, {ha, "v v v v!", "tolerate no fault"},
		{delayedHA, "b v", "needs 3"}, {delayedHA, "b v v", ""},
		{twoNode, "v v", ""}, {twoNode, "v v!", "needs 2"}, {twoNode, "b! v v", "tolerate no fault"},
		{delayedTwoNode, "b v", ""}, {single, "v!", ""},
	} {
		s := parseState(row.topology, row.members)
		if row.refusal == "" {
			assert.NoError(t, s.SafeToScale(), "%+v", row)
		} else {
			assert.ErrorContains(t, s.SafeToScale(), row.refusal, "%+v", row)
		}
		s.RollingOut = true
		assert.NoError(t, s.SafeToScale(), "during a rollout: %+v", row)
	}
}

func TestMayTearDown(t *testing.T) {
	for _, row := range []struct {
		topology Topology
		members  string
		expected bool
	}{
		{ha, "b v v", false}, {ha, "b v v v", true}, {ha, "b v v l", true}, {ha, "b! v v v", true},
		{ha, "b v v v!", false}, {ha, "v v v v", false},
		{delayedHA, "b v", false}, {delayedHA, "b v v", true},
		{twoNode, "b v", false}, {twoNode, "b v v", true},
		{delayedTwoNode, "b", false}, {delayedTwoNode, "b v", true},
		{single, "b", false}, {single, "b v", true},
	} {
		s := parseState(row.topology, row.members)
		assert.Equal(t, row.expected, s.MayTearDown(), "%+v", row)
		s.BootstrapComplete = false
		assert.False(t, s.MayTearDown(), "before the installer is done: %+v", row)
	}
}

func TestNextLearnerAndPromotion(t *testing.T) {
	// Each row is the addition and the promotion with the Machine API, then without it.
	for members, expected := range map[string][4]string{
		"v w w":  {"1", "", "1", ""},
		"v l w":  {"2", "1", "2", "1"},
		"v l! w": {}, "v! l w": {}, "v wD": {}, "v -": {}, "v vw": {},
		"v wd w": {"2", "", "1", ""},
		"v wm":   {"", "", "1", ""},
		"v wh":   {"", "", "1", ""},
		"v ld l": {"", "2", "", "1"},
		"v lh":   {"", "", "", "1"},
	} {
		with, without := parseState(ha, members), parseState(ha, members)
		without.MachineAPI = false
		assert.Equal(t, expected, [4]string{with.NextLearner(), with.NextPromotion(), without.NextLearner(), without.NextPromotion()}, members)
	}
}

func TestNextRemoval(t *testing.T) {
	for members, expected := range map[string]string{
		"v v v": "", "v v v ld": "3", "v v v l!d": "3",
		"v v v!mn": "2", "v v vmn": "", "v v v!m": "", "v v v!n": "",
		"vd v v": "", "vd v v l": "", "vd v v v": "0", "vd vd v v v": "0",
		"v v v!d": "2", "v v!d": "", "v v! v!d": "", "vd v v v!": "", "vd v v v!d": "3",
		"b v v v ld": "",
	} {
		assert.Equal(t, expected, parseState(ha, members).NextRemoval(), members)
	}
	for name, hinder := range map[string]func(*State){
		"bootstrapping":   func(s *State) { s.BootstrapComplete = false },
		"rolling out":     func(s *State) { s.RollingOut = true },
		"stale endpoints": func(s *State) { s.StaleEndpoints = true },
		"no Machine API":  func(s *State) { s.MachineAPI = false },
	} {
		s := parseState(ha, "vd v v v ld")
		hinder(&s)
		assert.Empty(t, s.NextRemoval(), name)
	}
}

func TestDiscoveryTable(t *testing.T) {
	others := []*pb.Member{{Name: "a", PeerURLs: []string{"A"}}, {PeerURLs: []string{"UNSTARTED"}}, {Name: "b", PeerURLs: []string{"B"}}}
	listed := func(name string) []*pb.Member {
		return append([]*pb.Member{{Name: name, PeerURLs: []string{"ME"}}}, others...)
	}
	for name, row := range map[string]struct {
		Sighting
		expected DiscoveryDecision
	}{
		"unreachable, data":    {Sighting{HasData: true}, DiscoveryDecision{}},
		"unreachable":          {Sighting{}, DiscoveryDecision{Err: ErrUnreachable}},
		"unstarted":            {Sighting{Members: listed("")}, DiscoveryDecision{InitialCluster: "a=A,b=B,me=ME"}},
		"unstarted, data":      {Sighting{Members: listed(""), HasData: true}, DiscoveryDecision{Archive: true, Err: ErrStaleData}},
		"started, data":        {Sighting{Members: listed("me"), HasData: true}, DiscoveryDecision{}},
		"started":              {Sighting{Members: listed("me")}, DiscoveryDecision{Err: ErrDataLost}},
		"absent":               {Sighting{Members: others}, DiscoveryDecision{Err: ErrNotAdded}},
		"absent, foreign":      {Sighting{Members: others, OtherCluster: true}, DiscoveryDecision{Err: ErrNotAdded}},
		"absent, data":         {Sighting{Members: others, HasData: true}, DiscoveryDecision{Err: ErrNotAdded}},
		"absent, foreign data": {Sighting{Members: others, HasData: true, OtherCluster: true}, DiscoveryDecision{Archive: true}},
	} {
		row.Name, row.PeerURL, row.Reachable = "me", "ME", row.Members != nil
		assert.Equal(t, row.expected, row.Decide(), name)
	}
}

func TestDefragRule(t *testing.T) {
	const size = DefragMinSize
	assert.Equal(t, []string{"at both limits", "follower", "leader"}, orderForDefragmentation([]Database{
		{PeerURL: "leader", Size: size, Leader: true},
		{PeerURL: "at both limits", Size: size, InUse: size / 100 * 55},
		{PeerURL: "dense", Size: size, InUse: size/100*55 + 1},
		{PeerURL: "small", Size: size - 1},
		{PeerURL: "learner", Size: size, Learner: true},
		{PeerURL: "follower", Size: 8 << 30, InUse: 1},
	}, DefragMinSize))
	for topology, expected := range map[Topology]bool{ha: true, twoNode: true, {Replicas: 2, Arbiter: true}: true, single: false} {
		assert.Equal(t, expected, State{Topology: topology}.MayDefragment(), "%+v", topology)
		assert.False(t, State{Topology: topology, DefragDisabled: true}.MayDefragment())
	}
}

func TestBump(t *testing.T) {
	for path, expected := range map[RestorePath][2]int64{
		BumpedRestore: {1210, 1_000_000_000}, PlainRestore: {0, 0}, QuorumRestore: {201, 1_000_000_000},
	} {
		assert.Equal(t, expected, [2]int64{path.Bump(&RevisionRecord{MaxRaftIndex: 1009}), path.Bump(nil)})
	}
}
