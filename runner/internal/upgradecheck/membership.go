package upgradecheck

import (
	"context"
	"errors"
	"fmt"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/internal/datacopy"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// The codes of the two kinds of damage that listed defects leave in a membership.
const (
	codeVoterAsLearner = "voter-as-learner"
	codeFormerMember   = "former-member"
)

func formatMember(m datacopy.Member) string {
	role := "voter"
	if m.IsLearner {
		role = "learner"
	}
	if m.Name == "" {
		return fmt.Sprintf("%s %x", role, m.ID)
	}
	return fmt.Sprintf("%s %q (%x)", role, m.Name, m.ID)
}

// compareMembers returns one error for each difference in IDs, roles or peer URLs. source begins each message.
func compareMembers(source string, expected, actual []datacopy.Member) error {
	var errs []error
	for _, member := range expected {
		switch other, exists := datacopy.FindMember(actual, member.ID); {
		case !exists:
			errs = append(errs, fmt.Errorf("%s no record of %s", source, formatMember(member)))
		case other.IsLearner && !member.IsLearner:
			errs = append(errs, NewViolation(codeVoterAsLearner, fmt.Errorf("%s %s as a learner", source, formatMember(member))))
		case other.IsLearner != member.IsLearner:
			errs = append(errs, fmt.Errorf("%s %s as a voter", source, formatMember(member)))
		case !slices.Equal(slices.Sorted(slices.Values(other.PeerURLs)), slices.Sorted(slices.Values(member.PeerURLs))):
			errs = append(errs, fmt.Errorf("%s outdated peer URLs for %s", source, formatMember(member)))
		}
	}
	for _, other := range actual {
		if _, exists := datacopy.FindMember(expected, other.ID); !exists {
			errs = append(errs, NewViolation(codeFormerMember, fmt.Errorf("%s %s, which is not a member", source, formatMember(other))))
		}
	}
	return errors.Join(errs...)
}

// listMembers returns the membership that the voter m serves.
func (f *fixture) listMembers(ctx context.Context, m *framework.Member) (members []datacopy.Member) {
	list := RetryIdempotentCall(ctx, f.Cluster, func(ctx context.Context) (framework.Membership, error) {
		// A linearizable read brings the member up to date, which the member list of etcd 3.4 does not.
		if _, err := pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: []byte(f.prefix)}); err != nil {
			return nil, err
		}
		return m.Membership(ctx)
	})
	for _, member := range list {
		members = append(members, datacopy.Member{ID: member.ID, Name: member.Name, PeerURLs: member.PeerURLs, IsLearner: member.IsLearner})
	}
	return members
}

// checkListedMembers compares the membership that each voter serves with the baseline.
func (f *fixture) checkListedMembers(ctx context.Context) error {
	for _, m := range f.Voters() {
		if err := compareMembers(m.String()+" lists", f.baseline.members, f.listMembers(ctx, m)); err != nil {
			return err
		}
	}
	return nil
}
