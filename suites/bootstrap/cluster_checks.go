package bootstrap

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// clusterIdentity holds the id of a cluster and the ids of its members by name, in hexadecimal as etcd prints them.
type clusterIdentity struct {
	Cluster string
	Members map[string]string
}

// expectConsistentCluster checks that all members run, agree on the ids, the member list and the leader, and
// replicate writes.
func expectConsistentCluster(ctx context.Context, c *framework.Cluster) clusterIdentity {
	GinkgoHelper()
	By("comparing the members' ids")
	first := c.Member(0)
	actualIdentity := clusterIdentity{Members: map[string]string{}}
	var expected []string
	for _, m := range c.Members() {
		Expect(m.AwaitReady(ctx)).To(Succeed())
		header := Must(m.Status(ctx)).Header
		Expect(header.ClusterId).NotTo(BeZero(), "the cluster id of %s", m)
		Expect(header.MemberId).NotTo(BeZero(), "the member id of %s", m)
		cluster, id := fmt.Sprintf("%x", header.ClusterId), fmt.Sprintf("%x", header.MemberId)
		actualIdentity.Cluster = cmp.Or(actualIdentity.Cluster, cluster)
		Expect(cluster).To(Equal(actualIdentity.Cluster), "%s and %s give different cluster ids", m, first)
		Expect(actualIdentity.Members).NotTo(ContainElement(id), "%s has the id of another member", m)
		actualIdentity.Members[m.Name] = id
		expected = append(expected, formatMember(&pb.Member{
			ID: header.MemberId, Name: m.Name, PeerURLs: []string{m.PeerURL()}, ClientURLs: []string{m.ClientURL()},
		}))
	}
	slices.Sort(expected)

	By("comparing their member lists and leaders")
	for _, m := range c.Members() {
		Expect(c.Await(ctx, m.String()+" to list the members as they were started", func(ctx context.Context) error {
			list, err := m.Membership(ctx)
			var actual []string
			for _, entry := range list {
				actual = append(actual, formatMember(entry))
			}
			if slices.Sort(actual); err == nil && !slices.Equal(actual, expected) {
				return fmt.Errorf("it lists %v in place of %v", actual, expected)
			}
			return err
		})).To(Succeed())
	}
	Must(c.Leader(ctx))

	By("writing through each member and reading through all")
	written := map[string]string{}
	for _, m := range c.Members() {
		maps.Copy(written, writeRandomValues(ctx, c, m, "through/"+m.Name))
	}
	expectData(ctx, c, written, c.Members()...)
	return actualIdentity
}

func formatMember(m *pb.Member) string {
	return fmt.Sprintf("{%s id=%x learner=%t peer=%v client=%v}", m.Name, m.ID, m.IsLearner, m.PeerURLs, m.ClientURLs)
}

// writeRandomValues puts a random value in each key through m, retrying during an election, and returns the values by
// key.
func writeRandomValues(ctx context.Context, c *framework.Cluster, m *framework.Member, keys ...string) map[string]string {
	GinkgoHelper()
	written := map[string]string{}
	for _, key := range keys {
		written[key] = rand.Text()
		Expect(PutWithRetry(ctx, c, m, key, written[key])).To(Succeed())
	}
	return written
}

// expectData checks that each member has the expected values. It reads linearizably, so it does not retry a mismatch.
func expectData(ctx context.Context, c *framework.Cluster, expected map[string]string, members ...*framework.Member) {
	GinkgoHelper()
	for _, m := range members {
		actual := map[string]string{}
		Expect(c.Await(ctx, m.String()+" to answer a read", func(ctx context.Context) error {
			response, err := m.Client().Get(ctx, "", clientv3.WithPrefix())
			if err != nil {
				return err
			}
			for _, kv := range response.Kvs {
				actual[string(kv.Key)] = string(kv.Value)
			}
			return nil
		})).To(Succeed())
		for key, value := range expected {
			Expect(actual).To(HaveKeyWithValue(key, value), "%s lacks an acknowledged write", m)
		}
	}
}

// hasLocalKey reports whether a serializable read on m returns key within one election timeout.
func hasLocalKey(ctx context.Context, c *framework.Cluster, m *framework.Member, key string) bool {
	ctx, cancel := context.WithTimeout(ctx, c.Config().ElectionTimeout())
	defer cancel()
	response, err := m.Client().Get(ctx, key, clientv3.WithSerializable())
	return err == nil && response.Count > 0
}

// expectMemberRejected writes a marker key through the first member. It checks that m neither receives the key nor
// follows a leader while observer logs `refusal` 40 times. On a slow machine that count is more reliable than a
// duration.
func expectMemberRejected(ctx context.Context, c *framework.Cluster, m, observer *framework.Member, refusal string) (marker string) {
	GinkgoHelper()
	const requiredRefusalCount = 40
	initialElectionCount, initialRefusalCount := strings.Count(m.Logs(), "elected leader"), strings.Count(observer.Logs(), refusal)
	marker = "marker/" + rand.Text()
	writeRandomValues(ctx, c, c.Member(0), marker)
	Expect(c.Await(ctx, m.String()+" to be refused again and again", func(context.Context) error {
		if strings.Count(m.Logs(), "elected leader") > initialElectionCount {
			return framework.NewPermanentError(errors.New("it was let in, and follows a leader"))
		}
		if count := strings.Count(observer.Logs(), refusal) - initialRefusalCount; count < requiredRefusalCount {
			return fmt.Errorf("%s has logged %q only %d times", observer, refusal, count)
		}
		return nil
	})).To(Succeed())
	Expect(hasLocalKey(ctx, c, m, marker)).To(BeFalse(), "%s was sent the cluster's data", m)
	return marker
}

// expectNoWrite checks that m, which has no quorum, does not acknowledge a put within one election timeout.
func expectNoWrite(ctx context.Context, c *framework.Cluster, m *framework.Member) {
	GinkgoHelper()
	ctx, cancel := context.WithTimeout(ctx, c.Config().ElectionTimeout())
	defer cancel()
	Expect(GetError(m.Client().Put(ctx, "no-quorum", ""))).NotTo(Succeed(), "%s acknowledged a write without a quorum", m)
}

func awaitNoLeader(ctx context.Context, c *framework.Cluster, m *framework.Member) {
	GinkgoHelper()
	Expect(c.Await(ctx, m.String()+" to notice that it has no leader", func(ctx context.Context) error {
		status, err := m.Status(ctx)
		if err == nil && status.Leader != 0 {
			return fmt.Errorf("it names %x as leader", status.Leader)
		}
		return err
	})).To(Succeed())
}

// withInfoLogging sets the log level to info, for specs that search etcd's log.
func withInfoLogging(config framework.Config) framework.Config {
	config.Settings, _ = config.Settings.MergeOverrides(settings.Values{"log-level": "info"})
	return config
}

func awaitLog(ctx context.Context, c *framework.Cluster, m *framework.Member, text string) {
	GinkgoHelper()
	Expect(c.Await(ctx, fmt.Sprintf("%s to log %q", m, text), func(context.Context) error {
		if !strings.Contains(m.Logs(), text) {
			return errors.New("no such line")
		}
		return nil
	})).To(Succeed())
}

// expectStartRefused checks that m exits with an error and logs a match of the pattern `reason`. It then wipes m's
// data.
func expectStartRefused(ctx context.Context, m *framework.Member, reason string) {
	GinkgoHelper()
	logOffset := len(m.Logs())
	exit := Must(m.StartRefused(ctx))
	Expect(exit.Code).To(BeNumerically(">", 0), "a refusal needs an exit status that says so: %v", exit)
	if !regexp.MustCompile(reason).MatchString(m.Logs()[logOffset:]) {
		Fail(fmt.Sprintf("expected a refusal with %q, but %v", reason, exit))
	}
	Expect(m.Wipe()).To(Succeed())
}

// formatInitialCluster returns the value of --initial-cluster for members.
func formatInitialCluster(members ...*framework.Member) string {
	var entries []string
	for _, m := range members {
		entries = append(entries, m.Name+"="+m.PeerURL())
	}
	return strings.Join(entries, ",")
}
