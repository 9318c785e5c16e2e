package durability

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/sleep"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// writeLog puts each key once, and remembers the acknowledged puts with their revisions.
type writeLog struct {
	cluster *framework.Cluster

	mu           sync.Mutex
	attemptCount int
	acknowledged []KeyValue
}

// putKey makes one attempt to put a new key through m. Values span from one to six sectors.
func (l *writeLog) putKey(ctx context.Context, m *framework.Member) error {
	l.mu.Lock()
	l.attemptCount++
	key := fmt.Sprintf("write/%06d", l.attemptCount)
	value := strings.Repeat(key, 1+l.attemptCount*97%250)
	l.mu.Unlock()
	response, err := pb.NewKVClient(m.Conn()).Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value)})
	if err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	revision := response.Header.Revision
	l.acknowledged = append(l.acknowledged, KeyValue{Key: key, Value: value, CreateRevision: revision, ModRevision: revision, Version: 1})
	return nil
}

// putKeys puts keys through m until count of them are acknowledged.
func (l *writeLog) putKeys(ctx context.Context, m *framework.Member, count int) {
	GinkgoHelper()
	for range count {
		Expect(RetryOnTransientError(ctx, l.cluster, func(ctx context.Context) error { return l.putKey(ctx, m) })).To(Succeed())
	}
}

func (l *writeLog) listAcknowledged() []KeyValue {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.acknowledged)
}

// startWriters puts keys through the running voters in the background, until stop is called or the spec ends.
func (l *writeLog) startWriters(ctx context.Context) (stop func()) {
	return l.startWritersOn(ctx, 3, func() []*framework.Member { return slices.DeleteFunc(l.cluster.Voters(), isStopped) })
}

// startWritersOn is startWriters with writerCount writers, on the members that listMembers returns.
func (l *writeLog) startWritersOn(ctx context.Context, writerCount int, listMembers func() []*framework.Member) (stop func()) {
	const interval, timeout = 15 * time.Millisecond, 2 * time.Second
	ctx, cancel := context.WithCancel(ctx)
	var writers sync.WaitGroup
	for writer := range writerCount {
		writers.Go(func() {
			for sleep.For(ctx, interval) == nil {
				if members := listMembers(); len(members) > 0 {
					attemptCtx, cancel := context.WithTimeout(ctx, timeout)
					_ = l.putKey(attemptCtx, members[writer%len(members)]) // A put without a response may or may not persist.
					cancel()
				}
			}
		})
	}
	stop = func() {
		cancel()
		writers.Wait()
	}
	DeferCleanup(stop)
	return stop
}

func isStopped(m *framework.Member) bool { return !m.Running() }

// waitForWrites waits until the writers have count more acknowledgements.
func (l *writeLog) waitForWrites(ctx context.Context, count int) {
	GinkgoHelper()
	expected := len(l.listAcknowledged()) + count
	Expect(l.cluster.Await(ctx, "writes to be acknowledged", func(context.Context) error {
		if actual := len(l.listAcknowledged()); actual < expected {
			return fmt.Errorf("%d of %d are missing", expected-actual, count)
		}
		return nil
	})).To(Succeed())
}

// expectDurable checks that every voter has each acknowledged put at its revision, and that the voters agree on all
// keys. The writers may be running.
func (l *writeLog) expectDurable(ctx context.Context) {
	GinkgoHelper()
	acknowledged := Contents{KeyValues: l.listAcknowledged()}
	voters := l.cluster.Voters()
	reference := readContents(ctx, l.cluster, voters[0], ContentsQuery{})
	if lost := acknowledged.Subtract(reference); len(lost.KeyValues) > 0 {
		FailWithCode("acknowledged-write-lost", "%d of %d acknowledged writes are lost or have another revision: %s %w",
			len(lost.KeyValues), len(acknowledged.KeyValues), voters[0], CompareContents(lost, Contents{}))
	}
	for _, m := range voters[1:] {
		actual := readContents(ctx, l.cluster, m, ContentsQuery{Revision: reference.Revision})
		if err := CompareContents(Contents{KeyValues: reference.KeyValues}, actual); err != nil {
			FailWithCode("members-disagree", "compared with %s at revision %d, %s %w", voters[0], reference.Revision, m, err)
		}
	}
}

func readContents(ctx context.Context, c *framework.Cluster, m *framework.Member, query ContentsQuery) Contents {
	GinkgoHelper()
	return RetryIdempotentCall(ctx, c, func(ctx context.Context) (Contents, error) { return ReadContents(ctx, m, query) })
}
