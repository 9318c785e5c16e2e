package spec

import (
	"context"
	"fmt"
	"slices"
	"strings"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
)

// CheckListedMembers checks that each running voter lists exactly the members that the spec has left in the
// cluster, with their roles and URLs.
func CheckListedMembers(ctx context.Context, c *framework.Cluster) error {
	return checkMemberships(ctx, c, "lists", func(ctx context.Context, m *framework.Member) (framework.Membership, error) {
		return m.Membership(ctx)
	})
}

// CheckStoredMembers is CheckListedMembers for the membership in each running voter's database.
func CheckStoredMembers(ctx context.Context, c *framework.Cluster) error {
	return checkMemberships(ctx, c, "stores", ReadStoredMembership)
}

func checkMemberships(ctx context.Context, c *framework.Cluster, verb string, read func(context.Context, *framework.Member) (framework.Membership, error)) error {
	var expected framework.Membership
	for _, m := range c.Members() {
		entry := &pb.Member{ID: m.ID(), PeerURLs: []string{m.PeerURL()}, IsLearner: !slices.Contains(c.Voters(), m)}
		if m.Running() {
			entry.Name, entry.ClientURLs = m.Name, []string{m.ClientURL()}
		}
		expected = append(expected, entry)
	}
	for _, m := range c.Voters() {
		if !m.Running() {
			continue
		}
		var actual framework.Membership
		err := c.Await(ctx, "the membership of "+m.String(), func(ctx context.Context) (err error) {
			// A linearizable read brings the member up to date, which neither a snapshot nor 3.4's list does.
			if _, err = pb.NewKVClient(m.Conn()).Range(ctx, &pb.RangeRequest{Key: []byte("roster")}); err == nil {
				actual, err = read(ctx, m)
			}
			return err
		})
		if err != nil {
			return err
		}
		if differences := diffMemberships(expected, actual); len(differences) > 0 {
			return fmt.Errorf("%s %s the wrong membership: %s", m, verb, strings.Join(differences, "; "))
		}
	}
	return nil
}

// diffMemberships compares names and client URLs only where expected has a name: a member publishes them as it starts.
func diffMemberships(expected, actual framework.Membership) []string {
	var differences []string
	unexpected := slices.Clone(actual)
	for _, w := range expected {
		i := slices.IndexFunc(unexpected, func(s *pb.Member) bool { return s.ID == w.ID })
		if i < 0 {
			differences = append(differences, formatMember(w)+" is missing")
			continue
		}
		s := unexpected[i]
		unexpected = slices.Delete(unexpected, i, i+1)
		published := w.Name == "" || s.Name == w.Name && slices.Equal(s.ClientURLs, w.ClientURLs)
		if s.IsLearner != w.IsLearner || !slices.Equal(s.PeerURLs, w.PeerURLs) || !published {
			differences = append(differences, formatMember(w)+" appears as "+formatMember(s))
		}
	}
	for _, s := range unexpected {
		differences = append(differences, formatMember(s)+" is not a member")
	}
	return differences
}

func formatMember(m *pb.Member) string {
	role := "voter"
	if m.IsLearner {
		role = "learner"
	}
	return fmt.Sprintf("%s %q (%x at %s)", role, m.Name, m.ID, strings.Join(slices.Concat(m.PeerURLs, m.ClientURLs), ", "))
}
