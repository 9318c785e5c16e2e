//go:build unix

package main

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	. "github.com/onsi/gomega"
	"github.com/onsi/gomega/gbytes"
	"github.com/onsi/gomega/gexec"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/pki"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/report"
)

// liveStore is a cluster from `up` that holds another client's keys, history and lease, behind a relay.
type liveStore struct {
	*userEnvironment
	*relay
	client    *clientv3.Client
	endpoints string
	lease     clientv3.LeaseID
	history   []string
}

// ownerKeys belong to the store's owner. The first four sort directly around a run's prefix.
var ownerKeys = []string{"/etcdconform", "/etcdconform/", "/etcdconform/OTHER/key", "/etcdconform0", "/registry/pods/a", "compact_rev_key"}

const (
	busyKey = "/registry/leases/busy"
	// compactedRevision is the revision at which the store is compacted before a run.
	compactedRevision = 4
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newLiveStore(t *testing.T, members string, intercept func(string, proto.Message) error) *liveStore {
	s := &liveStore{userEnvironment: newUserEnvironment(t), relay: &relay{intercept: intercept}}
	exports := s.startClusterForTest(members)
	getExport := func(name string) string {
		return regexp.MustCompile(`ETCDCTL_` + name + `='?([^'\n]*)`).FindStringSubmatch(exports)[1]
	}
	config := must(pki.Files{CA: getExport("CACERT"), Cert: getExport("CERT"), Key: getExport("KEY")}.LoadClientTLSConfig())
	direct, relayed := strings.Split(getExport("ENDPOINTS"), ","), []string{}
	for _, endpoint := range direct {
		conn := must(framework.Dial(endpoint, config))
		t.Cleanup(func() { conn.Close() })
		relayed = append(relayed, s.startListener(s.userEnvironment, conn))
	}
	s.endpoints = strings.Join(relayed, ",")
	s.client = must(framework.NewClient(clientv3.Config{Endpoints: direct, TLS: config}))
	t.Cleanup(func() { s.client.Close() })

	s.lease = must(s.client.Grant(t.Context(), 3600)).ID
	for _, value := range []string{"0", "1"} {
		for _, key := range ownerKeys {
			must(s.client.Put(t.Context(), key, value, clientv3.WithLease(s.lease)))
		}
	}
	must(s.client.Compact(t.Context(), compactedRevision))
	s.history = s.readKeyHistory()
	return s
}

// startClusterForTest runs `up` until the test ends, and returns its export lines.
func (u *userEnvironment) startClusterForTest(members string) string {
	cmd := exec.Command(program, "up", "--members", members)
	cmd.Env = u.env
	session := must(gexec.Start(cmd, nil, nil))
	u.t.Cleanup(func() { <-session.Interrupt().Exited })
	u.Eventually(session.Out).Should(gbytes.Say("ETCDCTL_KEY=.*\n"))
	return string(session.Out.Contents())
}

// readKeyHistory formats all keys except busyKey, at the current revision and at each revision of ownerKeys.
func (s *liveStore) readKeyHistory() (states []string) {
	revisions := []int64{0}
	for revision := compactedRevision; revision <= 2*len(ownerKeys)+1; revision++ {
		revisions = append(revisions, int64(revision))
	}
	for _, revision := range revisions {
		for _, kv := range must(s.client.Get(s.t.Context(), "", clientv3.WithPrefix(), clientv3.WithRev(revision))).Kvs {
			if string(kv.Key) != busyKey {
				states = append(states, fmt.Sprintf("at %d: %q = %.9q, changed %d, lease %x", revision, kv.Key, kv.Value, kv.ModRevision, kv.Lease))
			}
		}
	}
	return states
}

func (s *liveStore) expectUnchanged() {
	s.t.Helper()
	s.Expect(s.readKeyHistory()).To(Equal(s.history))
	s.Expect(must(s.client.Leases(s.t.Context())).Leases).To(Equal([]clientv3.LeaseStatus{{ID: s.lease}}))
}

func (s *liveStore) runSpecs(code int, args ...string) report.Report {
	s.t.Helper()
	s.runProgram(code, append([]string{"run", "--endpoints", s.endpoints}, args...)...)
	return s.readReport(defaultOut)
}

// startWriter updates busyKey continuously. stop returns the number of writes.
func (s *liveStore) startWriter() (stop func() int64) {
	ctx, cancel := context.WithCancel(s.t.Context())
	total := make(chan int64, 1)
	go func() {
		var writes int64
		for ticks := time.Tick(10 * time.Millisecond); ctx.Err() == nil; <-ticks {
			if _, err := s.client.Put(s.t.Context(), busyKey, ""); err == nil {
				writes++
			}
		}
		total <- writes
	}()
	return func() int64 { cancel(); return <-total }
}

var runPrefixPattern = regexp.MustCompile(`^/etcdconform/[A-Z2-7]{26}/`)

// listOutOfScopeRequests lists the requests that change anything but keys under a run's prefix and leases granted to the run.
func listOutOfScopeRequests(messages []proto.Message) (found []string) {
	granted := map[int64]bool{}
	for i := 0; i < len(messages); i++ {
		allowed := true
		switch m := messages[i].(type) {
		case *pb.PutRequest:
			allowed = runPrefixPattern.Match(m.GetKey()) || m == nil
		case *pb.DeleteRangeRequest:
			prefix, end := string(runPrefixPattern.Find(m.GetKey())), string(m.GetRangeEnd())
			allowed = prefix != "" && end != "\x00" && end <= clientv3.GetPrefixRangeEnd(prefix) || m == nil
		case *pb.TxnRequest:
			for _, op := range slices.Concat(m.GetSuccess(), m.GetFailure()) {
				messages = append(messages, op.GetRequestPut(), op.GetRequestDeleteRange(), op.GetRequestTxn())
			}
		case *pb.LeaseGrantResponse:
			granted[m.ID] = true
		case *pb.LeaseRevokeRequest:
			allowed = granted[m.ID]
		case *pb.LeaseKeepAliveRequest:
			allowed = granted[m.ID]
		}
		if !allowed {
			found = append(found, fmt.Sprintf("%T %.200v", messages[i], messages[i]))
		}
	}
	return found
}

func TestEndpointsLeavesABusyStoreUnchanged(t *testing.T) {
	s := newLiveStore(t, "3", nil)
	stop := s.startWriter()
	kubernetesMethods := []string{"Range", "RangeStream", "Txn", "Watch", "LeaseGrant", "Status", "MemberList"}
	for selection, allowed := range map[string][]string{
		"--suite=kubernetes": kubernetesMethods,
		"--label-filter=!/^id:kubernetes/": append([]string{
			"Put", "DeleteRange", "LeaseRevoke", "LeaseKeepAlive", "LeaseTimeToLive", "LeaseLeases",
		}, kubernetesMethods...),
	} {
		s.runSpecs(0, selection)
		methods, messages := s.drainRecords()
		s.Expect(methods).To(And(ContainElements("Txn", "Watch", "LeaseGrant"), HaveEach(BeElementOf(allowed))), selection)
		s.Expect(listOutOfScopeRequests(messages)).To(BeEmpty(), selection)
	}
	writes := stop()
	s.Expect(must(s.client.Get(t.Context(), busyKey)).Kvs[0].Version).To(And(Equal(writes), BeNumerically(">", 100)))
	s.expectUnchanged()
}

func TestEndpointsCleansUpWhenInterrupted(t *testing.T) {
	granted := make(chan struct{}, 100)
	s := newLiveStore(t, "1", func(_ string, message proto.Message) error {
		if grant, ok := message.(*pb.LeaseGrantResponse); ok && grant.TTL > 60 {
			granted <- struct{}{}
			time.Sleep(500 * time.Millisecond) // The interrupt comes while the spec does not know the lease yet.
		}
		return nil
	})
	session := s.startCommand(program, "run", "--endpoints", s.endpoints, "--jobs=2", "--spec=data.lease.attachment", "--spec=kubernetes.storage.list-pagination-rare-object")
	s.Eventually(granted).Should(Receive())
	s.Eventually(s.readKeyHistory).ShouldNot(Equal(s.history))
	s.waitForExit(3, session.Interrupt())
	s.expectUnchanged()
}

func TestEndpointsDistinguishesUnsupportedFromWrong(t *testing.T) {
	rejectMethod := func(rejectedMethod string) func(string, proto.Message) error {
		return func(method string, _ proto.Message) error {
			if method == rejectedMethod {
				return status.Error(codes.Unimplemented, "not here")
			}
			return nil
		}
	}
	for name, c := range map[string]struct {
		intercept func(string, proto.Message) error
		spec      string
		code      int
		state     outcome.State
		message   string
	}{
		"call beyond Kubernetes":     {rejectMethod("DeleteRange"), "data.delete.range", 3, outcome.Skipped, "unsupported by this store: DeleteRange"},
		"stream beyond Kubernetes":   {rejectMethod("LeaseKeepAlive"), "data.lease.renewal", 3, outcome.Skipped, "unsupported by this store: LeaseKeepAlive"},
		"call of Kubernetes":         {rejectMethod("Txn"), "kubernetes.storage.create", 1, outcome.Failed, "does not implement a Txn call"},
		"stream of Kubernetes":       {rejectMethod("Watch"), "kubernetes.storage.watch", 1, outcome.Failed, "does not implement a Watch call"},
		"call that Kubernetes tries": {rejectMethod("RangeStream"), "kubernetes.list.range-stream", 0, outcome.Passed, ""},
		"call that only a storage test makes": {func(method string, message proto.Message) error {
			if txn, ok := message.(*pb.TxnRequest); ok && len(txn.Success) > 1 {
				return rejectMethod(method)(method, message)
			}
			return nil
		}, "kubernetes.storage.watch-multi-key-transaction", 3, outcome.Skipped, "unsupported by this store: Txn"},
		"wrong answer after an unsupported call": {func(method string, message proto.Message) error {
			if page, ok := message.(*pb.RangeResponse); ok && len(page.Kvs) > 1 {
				page.Kvs = page.Kvs[1:]
			}
			return rejectMethod("RangeStream")(method, message)
		}, "kubernetes.list.range-stream", 1, outcome.Failed, "63 objects"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newLiveStore(t, "1", c.intercept)
			result := s.runSpecs(c.code, "--spec", c.spec).Specs[0]
			s.Expect(result.State).To(Equal(c.state), result.Message)
			s.Expect(result.Message).To(ContainSubstring(c.message))
			s.expectUnchanged()
		})
	}
}

func TestStorageSpecsFailOnWrongResponses(t *testing.T) {
	for spec, corrupt := range map[string]func(proto.Message){
		"delete-once":                 lowerConflictRevision,
		"update-once":                 lowerConflictRevision,
		"optimistic-concurrency":      hideConflict,
		"watch-without-prev-kv":       raiseEventRevisions,
		"watch-multi-key-transaction": raiseEventRevisions,
		"watch-resync":                raiseEventRevisions,
	} {
		t.Run(spec, func(t *testing.T) {
			s := newLiveStore(t, "1", func(_ string, message proto.Message) error { corrupt(message); return nil })
			s.Expect(s.runSpecs(1, "--disposable", "--spec=kubernetes.storage."+spec).Specs[0].Message).To(ContainSubstring(spec + " failed"))
		})
	}
}

func TestConsistentReadsFailWithoutProgress(t *testing.T) {
	s := newLiveStore(t, "1", func(_ string, message proto.Message) error {
		if request, ok := message.(*pb.WatchRequest); ok && request.GetProgressRequest() != nil {
			request.Reset() // etcd ignores an empty request.
		}
		return nil
	})
	s.Expect(s.runSpecs(1, "--spec=kubernetes.cache.consistent-*").Specs).
		To(And(HaveLen(2), HaveEach(HaveField("Message", ContainSubstring("the cache got no progress")))))
}

func lowerConflictRevision(message proto.Message) {
	if txn, ok := message.(*pb.TxnResponse); ok && !txn.Succeeded {
		txn.Header.Revision--
	}
}

func hideConflict(message proto.Message) {
	if txn, ok := message.(*pb.TxnRequest); ok {
		txn.Compare = nil
	}
}

func raiseEventRevisions(message proto.Message) {
	if response, ok := message.(*pb.WatchResponse); ok {
		for _, event := range response.Events {
			event.Kv.ModRevision++
		}
	}
}

func TestEndpointsCompactsOnlyADisposableStore(t *testing.T) {
	s := newLiveStore(t, "1", nil)
	const compactionSpecs = "--spec=kubernetes.compaction.*"
	s.runSpecs(3, compactionSpecs)
	s.expectUnchanged()
	s.Expect(s.runSpecs(0, compactionSpecs, "--disposable").Specs).To(HaveEach(HaveField("State", outcome.Passed)))
	s.Expect(s.client.Get(t.Context(), busyKey, clientv3.WithRev(compactedRevision))).Error().To(MatchError(ContainSubstring("compacted")))
}

func TestAnOldEtcdThatClaimsANewerVersionFailsKubernetes(t *testing.T) {
	u, resolver := newUserEnvironment(t), binaries.FromEnvironment()
	old, claimed := must(binaries.ParseVersion("3.5.12")), must(binaries.ParseVersion("3.5.37"))
	const progress = "--spec=kubernetes.progress.*"

	u.runProgram(3, "run", progress, "--etcd", must(resolver.Resolve(t.Context(), old.String())).Path)
	u.Expect(u.readReport(defaultOut).Specs[0].Message).To(ContainSubstring("Kubernetes would not trust"))

	u.runProgram(1, "run", progress, "--etcd", must(resolver.BuildRelabelled(t.Context(), old, claimed, u.dir)).Path)
	u.Expect(u.readReport(defaultOut).Specs[0].Message).To(MatchRegexp(`(?s)trusts .*"3\.5\.37".*brought no progress`))
}
