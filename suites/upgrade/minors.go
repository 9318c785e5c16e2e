package upgrade

import (
	"errors"
	"fmt"
	"slices"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
	"github.com/etcdconform/etcdconform/runner/spec/clusterhistory"
)

func listPinnedRoles() []env.Role {
	var roles []env.Role
	for _, pin := range fixtures.ListPins() {
		roles = append(roles, env.Role(pin.MajorMinor))
	}
	return roles
}

// listBinariesByMinor returns one binary for each pinned minor and the subject's, oldest first. The subject replaces
// the pin of its own minor.
func listBinariesByMinor() []binaries.Binary {
	all := []binaries.Binary{env.BinaryUnderTest()}
	for _, role := range listPinnedRoles() {
		if string(role) != env.BinaryUnderTest().Version.MajorMinor() {
			all = append(all, env.GetBinary(role))
		}
	}
	slices.SortFunc(all, func(a, b binaries.Binary) int { return a.Version.Minor - b.Version.Minor })
	return all
}

// listConsecutiveMinors is listBinariesByMinor, but skips the spec if a minor between the subject and the pins is missing.
func listConsecutiveMinors() []binaries.Binary {
	minors := listBinariesByMinor()
	if first, last := minors[0].Version, minors[len(minors)-1].Version; last.Minor-first.Minor != len(minors)-1 {
		env.Skip(env.SkipVersion, "not every minor between "+first.MajorMinor()+" and "+last.MajorMinor()+" is pinned")
	}
	return minors
}

func registerMinorsSpecs() {
	Describe("Data", Uses(listPinnedRoles()...), func() {
		for _, location := range clusterhistory.ListLocations() {
			// The cluster has one member, because members of a larger one sometimes take an unrequested raft snapshot.
			It("with its past "+location.Text+" starts on every supported minor in turn", ID("upgrade.minors.in-turn-"+location.Name), func(ctx SpecContext) {
				minors := listConsecutiveMinors()
				t := startFixture(ctx, minors[0], location.Configure(framework.Config{}))
				t.startTraffic(ctx)
				for _, next := range minors[1:] {
					location.Persist(ctx, t.Cluster)
					t.rollMembers(ctx, next)
					t.awaitVersion(ctx, next)
				}
				t.verifyFinalState(ctx)
			})
		}

		// etcd supports only one minor at a time, but 3.7 does start on the data of 3.5. Either behaviour must preserve the data.
		It("is refused or served whole by a binary that skips a minor, and the way back is refused", ID("upgrade.minors.skipping-one"), func(ctx SpecContext) {
			p := findPathAcrossTwoMinors()
			if !p.older.Version.Has(fixtures.ClusterVersionEntries) {
				env.Skip(env.SkipVersion, "etcd 3.4 cannot read the cluster version in the form that 3.6 writes it, which came with 3.5")
			}
			t := startFixture(ctx, p.older, framework.Config{})
			m := t.Member(0)
			StopGracefully(ctx, m)
			m.Binary = p.newer
			Expect(m.Spawn(ctx)).To(Succeed())
			err := m.AwaitReady(ctx)
			if exit, exited := errors.AsType[*framework.Exit](err); exited && !errors.Is(err, framework.ErrCannotJudge) {
				env.AddNote(fmt.Sprintf("etcd %s refuses the data of %s: %s", p.newer.Version, p.older.Version, exit.Reason))
				Expect(m.RestartOn(ctx, p.older)).To(Succeed())
			} else {
				Expect(err).To(Succeed())
				env.AddNote(fmt.Sprintf("etcd %s starts on the data of %s, though that upgrade is not supported", p.newer.Version, p.older.Version))
				t.awaitVersion(ctx, p.newer)
				t.expectIntact(ctx)
				t.expectOlderRefuses(ctx, p)
			}
			t.verifyFinalState(ctx)
		})
	})
}

// findPathAcrossTwoMinors returns a path between the subject and a pin two minors away. It skips the spec if there is
// none.
func findPathAcrossTwoMinors() upgradePath {
	subject := env.BinaryUnderTest()
	for _, other := range listBinariesByMinor() {
		switch other.Version.Minor - subject.Version.Minor {
		case -2:
			return upgradePath{other, subject}
		case 2:
			return upgradePath{subject, other}
		}
	}
	env.Skip(env.SkipVersion, "no supported minor is two away from "+subject.Version.MajorMinor())
	return upgradePath{}
}
