package recovery

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// stateKind is one kind of replicated state. A round calls prepare, change and verify, and the transition happens
// between the last two.
type stateKind struct {
	name string
	// prepare, if not nil, adds items that the target member stores and caches before the transition.
	prepare func(*stateFixture, context.Context)
	// change adds, changes and removes items. The target may learn of that only through the transition.
	change func(*stateFixture, context.Context)
	// verify checks that the target, which is now the leader, acts on the changed state. It may change it further.
	verify func(*stateFixture, context.Context)
}

// stateKinds is in the order of prepare and change. verify runs in reverse order, because an alarm blocks writes.
var stateKinds = []stateKind{
	{"keys", (*stateFixture).prepareKeys, (*stateFixture).changeKeys, (*stateFixture).verifyKeys},
	{"leases", (*stateFixture).prepareLeases, (*stateFixture).changeLeases, (*stateFixture).verifyLeases},
	{"users and roles", (*stateFixture).prepareAuth, (*stateFixture).changeAuth, (*stateFixture).verifyAuth},
	{"downgrade", nil, (*stateFixture).changeDowngrade, (*stateFixture).verifyDowngrade},
	{"membership", nil, (*stateFixture).changeMembership, (*stateFixture).verifyMembership},
	{"alarms", (*stateFixture).prepareAlarms, (*stateFixture).changeAlarms, (*stateFixture).verifyAlarms},
}

// The rounds. State that exists once in a cluster, such as an alarm, is added in the first, changed in the second and
// removed in the third. A lease that expires would change the state during a comparison, so it has a round of its own.
const (
	addRound = iota
	changeRound
	removeRound
	expiryRound
)

// stateFixture is a cluster that goes through one transition in each round.
type stateFixture struct {
	*framework.Cluster
	transition transition
	round      int
	// writer receives the changes. target goes through the transition. They are the same in a cluster of one.
	writer, target *framework.Member

	compactRevision  int64
	learnerID        uint64
	removedMemberIDs []uint64
	// hasAuth and hasDowngrade say whether auth and a downgrade are enabled.
	hasAuth, hasDowngrade bool
	// unstableProperties lists prefixes of the names of those Contents.Properties that etcd may change at any time.
	unstableProperties []string
}

func registerStateSpecs() {
	Describe("Keys, history, leases, users, roles, membership, versions and alarms are kept and take effect", NeedsMutualTLS, func() {
		for _, t := range listTransitions() {
			It(t.description, ID("recovery.state."+t.id), t.labels, WithTimeout(4*time.Minute), func(ctx SpecContext) {
				var f *stateFixture
				for round := range expiryRound + 1 {
					if f == nil || t.isFinal {
						f = startStateFixture(ctx, t)
					}
					if f.round = round; round == expiryRound {
						f.checkLeaseExpiry(ctx)
					} else {
						f.runRound(ctx)
					}
					if t.isFinal {
						Expect(f.KillAll()).To(Succeed())
					}
				}
			})
		}
	})
}

func startStateFixture(ctx context.Context, t transition) *stateFixture {
	GinkgoHelper()
	config := t.newConfig()
	config.Settings, _ = settings.Values{
		"bcrypt-cost": "4", "auth-token": "simple", "auth-token-ttl": "300", "client-cert-auth": "true", "auto-compaction-retention": "0",
	}.MergeOverrides(config.Settings)
	c := env.StartCluster(ctx, WithMinimumLimits(config))
	f := &stateFixture{Cluster: c, transition: t, writer: c.Member(0), target: c.Member(0)}
	f.waitForVersions(ctx)
	return f
}

// waitForVersions waits until the cluster and storage versions are those of the target's binary.
func (f *stateFixture) waitForVersions(ctx context.Context) {
	GinkgoHelper()
	// etcd sets the storage version only after a commit, which the settings may defer.
	hashDatabase(ctx, f.Cluster, f.target)
	Expect(f.AwaitStorageVersion(ctx, f.target.Version().MajorMinor())).To(Succeed())
}

func (f *stateFixture) runRound(ctx context.Context) {
	GinkgoHelper()
	f.selectMembers(ctx)
	for _, kind := range stateKinds {
		if kind.prepare != nil {
			kind.prepare(f, ctx)
		}
	}
	f.beginTransition(ctx)
	f.disarmPreparedAlarms(ctx)
	for _, kind := range stateKinds {
		By(fmt.Sprintf("round %d: changing the %s through %s", f.round, kind.name, f.writer))
		kind.change(f, ctx)
	}
	expected := readWholeState(ctx, f.Cluster, f.writer)
	f.completeTransition(ctx)
	actual := readWholeState(ctx, f.Cluster, f.target)
	f.expectSameState(f.target, expected, actual, f.transition.changedProperties...)
	f.expectOtherVotersAgree(ctx, actual)
	for _, kind := range slices.Backward(stateKinds) {
		By(fmt.Sprintf("round %d: using the %s through %s", f.round, kind.name, f.target))
		kind.verify(f, ctx)
	}
}

// selectMembers makes the last target the writer, so that it passes on what it has received.
func (f *stateFixture) selectMembers(ctx context.Context) {
	GinkgoHelper()
	f.writer = f.target
	if voters := f.Voters(); len(voters) > 1 {
		f.target = voters[(slices.Index(voters, f.writer)+1)%len(voters)]
		// The writer is about to send a snapshot. One that has sent another keeps its whole log for 30 s.
		if f.transition.sendsSnapshot && f.round == expiryRound {
			killAndRestart(ctx, f.writer)
		}
		Expect(f.MoveLeader(ctx, f.writer)).To(Succeed())
	}
}

// beginTransition commits the prepared state to the target's database, and calls the transition's first step.
func (f *stateFixture) beginTransition(ctx context.Context) {
	GinkgoHelper()
	Expect(f.target.AwaitReady(ctx)).To(Succeed())
	hashDatabase(ctx, f.Cluster, f.target)
	if f.transition.begin != nil {
		f.transition.begin(ctx, f)
	}
}

// completeTransition ends with the target as the leader, because only a leader answers from its own leases.
func (f *stateFixture) completeTransition(ctx context.Context) {
	GinkgoHelper()
	By(fmt.Sprintf("round %d: the transition %q of %s", f.round, f.transition.id, f.target))
	f.transition.complete(ctx, f)
	Expect(f.MoveLeader(ctx, f.target)).To(Succeed())
}

func (f *stateFixture) expectOtherVotersAgree(ctx context.Context, targetState Contents) {
	GinkgoHelper()
	for _, m := range f.Voters() {
		if m != f.target {
			f.expectSameState(m, targetState, readWholeState(ctx, f.Cluster, m))
		}
	}
}

// expectSameState ignores the properties whose names begin with one of ignoredPrefixes.
func (f *stateFixture) expectSameState(m *framework.Member, expected, actual Contents, ignoredPrefixes ...string) {
	GinkgoHelper()
	ignoredPrefixes = slices.Concat(ignoredPrefixes, f.unstableProperties)
	for _, contents := range []*Contents{&expected, &actual} {
		contents.Properties = maps.Clone(contents.Properties)
		maps.DeleteFunc(contents.Properties, func(name, _ string) bool {
			return slices.ContainsFunc(ignoredPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
		})
	}
	if err := CompareContents(expected, actual); err != nil {
		Fail(fmt.Sprintf("after the transition of %s in round %d, %s %v", f.target, f.round, m, err))
	}
}

// formatName returns a name for a key, a user or a role. It is unique to the round, and sorts after "root".
func (f *stateFixture) formatName(name string) string {
	return fmt.Sprintf("round-%d-%s", f.round, name)
}

// applyOnce makes a change that etcd refuses with one of alreadyAppliedErrors if it is repeated.
func applyOnce[Response any](ctx context.Context, c *framework.Cluster, call func(context.Context) (Response, error), alreadyAppliedErrors ...error) {
	GinkgoHelper()
	Expect(RetryNonIdempotentCall(ctx, c, func(ctx context.Context) error { return GetError(call(ctx)) }, alreadyAppliedErrors...)).To(Succeed())
}
