package kubeadm

import (
	"context"
	"fmt"
	"strconv"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/kubeadm"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	objectsPrefix = "/registry/configmaps/"
	// smallQuotaBytes is a quota that the fixture's objects fit in, and that one request can exceed.
	smallQuotaBytes = 512 << 10
)

var (
	// misspelledFlag is a typing error in extraArgs, on which etcd exits immediately.
	misspelledFlag = settings.Values{"snapshot-cuont": "5000"}
	// tinyQuota lets etcd start and pass its probes, until the first write raises the NOSPACE alarm.
	tinyQuota = settings.Values{"quota-backend-bytes": "4096"}
	// defaultRequestLimit admits the request of exceedQuota, whatever the user's configuration is.
	defaultRequestLimit = settings.Values{"max-request-bytes": "1572864"}
)

// newSmallQuotaConfig returns the configuration of a cluster for exceedQuota.
func newSmallQuotaConfig() framework.Config {
	values, _ := defaultRequestLimit.MergeOverrides(settings.Values{"quota-backend-bytes": strconv.Itoa(smallQuotaBytes)})
	return framework.Config{Settings: values}
}

// controlPlaneFixture is a control plane that holds some objects, which never change.
type controlPlaneFixture struct {
	*kubeadm.ControlPlane
	objects Contents
}

// startControlPlane uses kubeadm's ECDSA option, because RSA keys are slow to generate.
func startControlPlane(ctx context.Context, config framework.Config) *controlPlaneFixture {
	GinkgoHelper()
	return startControlPlaneWithKeyType(ctx, pki.ECDSA, config)
}

func startControlPlaneWithKeyType(ctx context.Context, key pki.KeyType, config framework.Config) *controlPlaneFixture {
	GinkgoHelper()
	env.SkipInContainers("a static Pod runs on the host's network, and members that are containers have networks of their own")
	certificates := Must(kubeadm.NewPKI(key))
	env.DeferUntilClustersClosed(certificates.Close)
	c := env.NewCluster(ctx, kubeadm.Config(certificates, WithMinimumLimits(config)))
	s := &controlPlaneFixture{ControlPlane: Must(kubeadm.Init(ctx, c))}
	const objectCount, value = 20, "xxxxxxxxxxxxxxxx"
	Expect(c.Await(ctx, "the first objects to be written", func(ctx context.Context) (err error) {
		for i := range objectCount {
			// The condition keeps an attempt that timed out from changing the object when it is applied later.
			key := fmt.Sprintf("%s%06d", objectsPrefix, i)
			isAbsent := clientv3.Compare(clientv3.Version(key), "=", 0)
			if _, err := c.Member(0).Client().Txn(ctx).If(isAbsent).Then(clientv3.OpPut(key, value)).Commit(); err != nil {
				return err
			}
		}
		s.objects, err = ReadContents(ctx, c.Member(0), ContentsQuery{Prefix: objectsPrefix})
		return err
	})).To(Succeed())
	Expect(s.objects.KeyValues).To(And(HaveLen(objectCount), HaveEach(HaveField("Value", value))), "the objects just written")
	return s
}

func formatObjects(objects []KeyValue) (lines []string) {
	for _, kv := range objects {
		lines = append(lines, fmt.Sprintf("%s at revision %d: %s", kv.Key, kv.ModRevision, kv.Value))
	}
	return lines
}

// expectObjectsIntact reads the objects linearizably from each running voter, which also brings each up to date.
func (s *controlPlaneFixture) expectObjectsIntact(ctx context.Context) {
	GinkgoHelper()
	Expect(s.Cluster.Leader(ctx)).NotTo(BeNil())
	for _, m := range s.Cluster.Voters() {
		if !m.Running() {
			continue
		}
		var actual Contents
		Expect(s.Cluster.Await(ctx, m.String()+" to serve the objects", func(ctx context.Context) (err error) {
			actual, err = ReadContents(ctx, m, ContentsQuery{Prefix: objectsPrefix})
			return err
		})).To(Succeed())
		missing, unexpected := formatObjects(s.objects.Subtract(actual).KeyValues), formatObjects(actual.Subtract(s.objects).KeyValues)
		if len(missing) > 0 {
			Fail(fmt.Sprintf("%s does not serve the objects as they were written\n  expected: %s\n  seen:     %q\n  it %v",
				m, missing[0], unexpected[:min(1, len(unexpected))], CompareContents(s.objects, actual)))
		}
		Expect(unexpected).To(BeEmpty(), "objects on %s that nobody wrote", m)
	}
}

// expectHealthy checks the probes, the objects, the membership, kubeadm's health rule and a write. All members must
// be running.
func (s *controlPlaneFixture) expectHealthy(ctx context.Context) {
	GinkgoHelper()
	for _, n := range s.Nodes() {
		Expect(n.AwaitPod(ctx)).To(Succeed())
	}
	s.expectObjectsIntact(ctx)
	Expect(CheckListedMembers(ctx, s.Cluster)).To(Succeed())
	Expect(s.firstNode().CheckEtcd(ctx, kubeadm.Join{})).To(Succeed())
	Expect(PutWithRetry(ctx, s.Cluster, s.Cluster.Member(0), "/registry/leases/heartbeat", "")).To(Succeed())
}

func (s *controlPlaneFixture) firstNode() *kubeadm.Node { return s.Nodes()[0] }

func (s *controlPlaneFixture) joinNewNode(ctx context.Context) *kubeadm.Node {
	GinkgoHelper()
	n := Must(s.NewNode())
	By("joining " + n.Name)
	Expect(n.Join(ctx, kubeadm.Join{})).To(Succeed())
	return n
}

// startTraffic starts a light recorded workload, which uses the API server's certificate.
func (s *controlPlaneFixture) startTraffic(ctx context.Context) *Traffic {
	GinkgoHelper()
	traffic := StartTraffic(s.Cluster, UnderPrefix("/registry/events/"), WithRate(20), WithWriters(2), WithCancelOnGoAway())
	Expect(traffic.Flows(ctx)).To(Succeed())
	return traffic
}

// killOtherNodes kills every node but survivor.
func (s *controlPlaneFixture) killOtherNodes(survivor *kubeadm.Node) {
	GinkgoHelper()
	for _, n := range s.Nodes() {
		if n != survivor {
			Expect(n.Kill()).To(Succeed())
		}
	}
}

// exceedQuota writes a value larger than smallQuotaBytes, and waits for the NOSPACE alarm.
func (s *controlPlaneFixture) exceedQuota(ctx context.Context, n *kubeadm.Node) {
	GinkgoHelper()
	Eventually(ctx, func(ctx context.Context) error {
		return GetError(pb.NewKVClient(n.Conn()).Put(ctx, &pb.PutRequest{Key: []byte("/registry/secrets/large"), Value: make([]byte, smallQuotaBytes+1)}))
	}).Should(FailWith(rpctypes.ErrNoSpace))
	Eventually(ctx, n.Status).Should(HaveField("Errors", ContainElement(ContainSubstring("NOSPACE"))), "the status of %s", n)
}

// newStepHook returns a hook that calls action at step.
func newStepHook(step kubeadm.Step, action func(context.Context)) kubeadm.Hook {
	return func(ctx context.Context, reached kubeadm.Step) error {
		if reached == step {
			action(ctx)
		}
		return nil
	}
}
