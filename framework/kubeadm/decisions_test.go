package kubeadm

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
)

func newBinary(t *testing.T, version string) binaries.Binary {
	parsed, err := binaries.ParseVersion(version)
	require.NoError(t, err)
	return binaries.Binary{Version: parsed}
}

func TestHealthNeedsMoreThanHalf(t *testing.T) {
	for endpoints, healthy := range map[string]bool{
		"": false, "+": true, "-": false, "++": true, "+-": false, "+-+": true, "--+": false, "++--": false, "-+++": true, "++-+-": true,
	} {
		var endpointErrors []error
		for _, state := range endpoints {
			endpointErrors = append(endpointErrors, map[rune]error{'-': errors.New("alarm")}[state])
		}
		if err := checkMajorityHealthy(endpointErrors); healthy {
			require.NoError(t, err, endpoints)
		} else {
			require.ErrorIs(t, err, ErrUnhealthy, endpoints)
			require.Equal(t, strings.Count(endpoints, "-"), strings.Count(err.Error(), "alarm"), endpoints)
		}
	}
}

var members = framework.Membership{
	{ID: 1, Name: "voter", PeerURLs: []string{"p1"}, ClientURLs: []string{"c1"}},
	{ID: 2, Name: "learner", PeerURLs: []string{"p2"}, ClientURLs: []string{"c2"}, IsLearner: true},
	{ID: 0xab, PeerURLs: []string{"p3"}},
	{ID: 4, PeerURLs: []string{"p4"}, IsLearner: true},
}

func TestOnlyStartedVotersAreEndpoints(t *testing.T) {
	require.Equal(t, []string{"c1"}, listVoterEndpoints(members))
}

func TestAJoinerNamesEveryMember(t *testing.T) {
	require.Equal(t, bootstrapSpec{Existing: true, Members: []initialMember{{"voter", "p1"}, {"learner", "p2"}, {"ab", "p3"}, {"joiner", "p4"}}},
		buildJoinBootstrap(members, "joiner", "p4"))
}

func TestWhichJoinsContactEtcd(t *testing.T) {
	require.Empty(t, Join{}.SkipReason())
	for reason, join := range map[string]Join{"worker": {Worker: true}, "external": {ExternalEtcd: true}, "dry run": {DryRun: true}} {
		require.Contains(t, join.SkipReason(), reason)
	}
}

func TestWhichMemberAResetRemoves(t *testing.T) {
	require.Same(t, members[1], selectMemberToRemove(members, "p2"))
	require.Nil(t, selectMemberToRemove(members, "unlisted"))
	require.Nil(t, selectMemberToRemove(members[:1], "p1"), "the only member")
}

func TestUpgradeOutcome(t *testing.T) {
	current := Pod{Binary: newBinary(t, "3.6.9"), Flags: settings.Values{"name": "a"}}
	for _, row := range []struct {
		version, name string
		apiServer     bool
		expected      Outcome
	}{
		{"3.6.9", "a", false, Unchanged},
		{"3.6.9", "a", true, Upgraded},
		{"3.6.9", "b", false, Upgraded},
		{"3.6.9-vendor", "a", false, Upgraded},
		{"3.6.10", "a", false, Upgraded},
		{"3.7.0-rc.1", "a", false, Upgraded},
		{"3.6.8", "b", true, SkippedOlder},
		{"3.5.37", "a", false, SkippedOlder},
	} {
		target := Pod{Binary: newBinary(t, row.version), Flags: settings.Values{"name": row.name}}
		require.Equal(t, row.expected, Upgrade{APIServerChanges: row.apiServer}.decideOutcome(current, target), "%+v", row)
	}
}

func TestRollbackOrder(t *testing.T) {
	// Each row is every call in order. A call marked with ! fails.
	for _, row := range []struct {
		calls    string
		expected Branch
	}{
		{"manifest health", A1},
		{"manifest! health", A1},
		{"manifest health! data health", A2},
		{"manifest health! data!", A3},
		{"manifest health! data health!", A3},
		{"data manifest health", B1},
		{"data!", B2},
		{"data manifest health!", B3},
	} {
		script, failure := strings.Fields(row.calls), errors.New("failed")
		call := func(name string) func() error {
			return func() error {
				require.NotEmpty(t, script, "%s came after %q", name, row.calls)
				next, fails := strings.CutSuffix(script[0], "!")
				require.Equal(t, next, name, row.calls)
				script = script[1:]
				return map[bool]error{true: failure}[fails]
			}
		}
		actions := rollbackActions{restoreManifest: call("manifest"), restoreData: call("data"), awaitHealth: call("health")}
		branch, rollbackErr := map[byte]func() (Branch, error){'A': actions.rollBackAfterPodFailure, 'B': actions.rollBackAfterHealthFailure}[row.expected[0]]()
		require.Empty(t, script, row.calls)
		require.Equal(t, row.expected, branch, row.calls)

		err := &RollbackError{Branch: branch, Backup: "/the/backup", Cause: ErrUnhealthy, RollbackFailures: rollbackErr}
		require.ErrorIs(t, err, ErrUnhealthy)
		require.Equal(t, strings.Contains(row.calls, "!"), errors.Is(err, failure), row.calls)
		require.Equal(t, slices.Contains([]Branch{A3, B2, B3}, branch), strings.Contains(err.Error(), "/the/backup"), row.calls)
	}
}
