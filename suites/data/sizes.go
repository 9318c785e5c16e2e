package data

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

const (
	// manyLeaseCount exceeds the 1,000 leases that etcd revokes in a second or checkpoints in one entry. From that
	// number on, a new leader also spreads their expiry.
	manyLeaseCount = 1100
	// checkpointInterval is the period of lease checkpoints, which no flag changes.
	checkpointInterval = 5 * time.Minute
)

func registerSizeSpecs() {
	Describe("More leases than etcd handles in one batch", func() {
		It("all expire with their keys, and none early, also after a restart", ID("data.sizes.lease-expiry"), func(ctx SpecContext) {
			const ttl = 10
			c := startCluster(ctx, framework.Config{})
			m := c.Member(0)
			client, longLease := m.Client(), grantLease(ctx, m.Client(), longTTL)
			startRevision := putKey(ctx, client, "long", "v", clientv3.WithLease(longLease))
			grantTimes := make([]time.Time, manyLeaseCount)
			err := callForEachLease(manyLeaseCount, func(id int64) error {
				grantTimes[id-1] = time.Now()
				if _, err := pb.NewLeaseClient(m.Conn()).LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: ttl}); err != nil {
					return err
				}
				_, err := client.Put(ctx, fmt.Sprint("short/", id), "v", clientv3.WithLease(clientv3.LeaseID(id)))
				if errors.Is(err, rpctypes.ErrLeaseNotFound) && time.Since(grantTimes[id-1]) >= ttl*time.Second {
					return fmt.Errorf("%w: the machine stalled for the whole %d s of a lease", framework.ErrCannotJudge, ttl)
				}
				return err
			})
			abortOnTransientError(err)
			Expect(err).To(Succeed())
			Expect(m.Kill()).To(Succeed())
			Expect(m.Start(ctx)).To(Succeed())

			watchCtx, cancel := context.WithCancel(ctx)
			defer cancel()
			deletions := client.Watch(watchCtx, "short/", clientv3.WithPrefix(), clientv3.WithRev(startRevision), clientv3.WithFilterPut())
			for deletionCount := 0; deletionCount < manyLeaseCount; {
				select {
				case response := <-deletions:
					Expect(response.Events).NotTo(BeEmpty(), "the watch ended: %v", response.Err())
					for _, event := range response.Events {
						var id int
						Must(fmt.Sscanf(string(event.Kv.Key), "short/%d", &id))
						Expect(time.Since(grantTimes[id-1])).To(BeNumerically(">=", ttl*time.Second), "the lifetime of lease %d", id)
						deletionCount++
					}
				case <-time.After(ttl*time.Second + c.Config().Patience()):
					Fail(fmt.Sprintf("only %d of %d leases of %d s expired with their keys", deletionCount, manyLeaseCount, ttl))
				}
			}
			Expect(listAllPairs(ctx, client)).To(HaveExactElements("long=v"))
			// etcd reports the deletion of the last key just before it drops the lease.
			Eventually(ctx, func() []clientv3.LeaseStatus { return Must(client.Leases(ctx)).Leases }).Should(ConsistOf(clientv3.LeaseStatus{ID: longLease}))
		})

		It("keep their checkpointed time across a restart, unless they were renewed", ID("data.sizes.lease-checkpoints"), ReleaseOnly,
			WithTimeout(checkpointInterval+3*time.Minute), func(ctx SpecContext) {
				const ttl, renewedID = 3600, 1
				values := settings.Values{"feature-gates": "LeaseCheckpoint=true,LeaseCheckpointPersist=true"}
				env.RequireSettings(values)
				c := startCluster(ctx, framework.Config{Settings: values})
				m, leases := c.Member(0), pb.NewLeaseClient(c.Member(0).Conn())
				readTTL := func(id int64) (int64, error) {
					response, err := leases.LeaseTimeToLive(ctx, &pb.LeaseTimeToLiveRequest{ID: id})
					return response.GetTTL(), err
				}
				Expect(callForEachLease(manyLeaseCount, func(id int64) error { return GetError(leases.LeaseGrant(ctx, &pb.LeaseGrantRequest{ID: id, TTL: ttl})) })).To(Succeed())
				// A new leader schedules all checkpoints for the same time, so that they fill a batch.
				Expect(m.Restart(ctx)).To(Succeed())

				By("waiting for the first checkpoint")
				// By this time the member has made the entries of its own start, such as that of its version.
				Eventually(ctx, func() int64 { return Must(readTTL(renewedID)) }).WithPolling(time.Second).WithTimeout(checkpointInterval).
					Should(BeNumerically("<", ttl-checkpointInterval.Seconds()/2), "the time to live must count down")
				index := Must(m.Status(ctx)).RaftAppliedIndex
				Eventually(ctx, func() uint64 { return Must(m.Status(ctx)).RaftAppliedIndex }).WithTimeout(checkpointInterval/2+c.Config().Patience()).WithPolling(time.Second).
					Should(BeNumerically(">=", index+2), "the raft index of an idle member, which must checkpoint %d leases in two entries", manyLeaseCount)
				Must(m.Client().KeepAliveOnce(ctx, renewedID))
				Expect(m.Restart(ctx)).To(Succeed())

				Expect(callForEachLease(manyLeaseCount, func(id int64) error {
					expected := ttl - int64(checkpointInterval.Seconds())
					if id == renewedID {
						expected = ttl
					}
					actual, err := readTTL(id)
					if err == nil && (actual < expected-100 || actual > expected+100) {
						return fmt.Errorf("lease %d has %d s left after a restart, expected about %d s", id, actual, expected)
					}
					return err
				})).To(Succeed())
			})
	})

	It("A streamed range of many chunks shows one revision, in chunks that adapt to the size of the values", ID("data.sizes.range-stream"), func(ctx SpecContext) {
		env.SkipUnlessSupported(fixtures.RangeStream)
		const requestLimit, smallCount, largeCount = 32 << 10, 75, 250
		m := startCluster(ctx, framework.Config{Settings: settings.Values{"max-request-bytes": fmt.Sprint(requestLimit)}}).Member(0)
		client := m.Client()
		Expect(WriteKeys(ctx, client, "k/a/", smallCount, 1)).To(Succeed())
		Expect(WriteKeys(ctx, client, "k/b/", largeCount, requestLimit/2)).To(Succeed())
		// The values are far larger than this window, so the member cannot finish a stream before it is read.
		kv := pb.NewKVClient(Must(m.Dial(grpc.WithStaticStreamWindowSize(64<<10), grpc.WithStaticConnWindowSize(64<<10))))

		// The first chunks have 10, 20 and 40 keys.
		for _, limit := range []int64{9, 10, 11, 29, 30, 31, 70, 71, smallCount + largeCount - 1, smallCount + largeCount, 0} {
			request := &pb.RangeRequest{Key: []byte("k/"), RangeEnd: []byte("k0"), Limit: limit}
			expected, stream := Must(kv.Range(ctx, request)), Must(kv.RangeStream(ctx, request))
			actual, lastChunkBytes := Must(stream.Recv()).RangeResponse, 0
			if limit == 0 {
				Must(commitTxn(ctx, client, clientv3.OpDelete("k/b/0002", clientv3.WithPrefix()), clientv3.OpPut("k/c", "v")))
			}
			for chunk, err := stream.Recv(); !errors.Is(err, io.EOF); chunk, err = stream.Recv() {
				proto.Merge(actual, Must(chunk, err).RangeResponse)
				lastChunkBytes = proto.Size(chunk)
			}
			Expect(actual.Header.GetRevision()).To(Equal(expected.Header.Revision), "the revision of a stream with limit %d", limit)
			actual.Header, expected.Header = nil, nil
			Expect(proto.Equal(actual, expected)).To(BeTrue(), "with limit %d the stream gave %d keys (count %d, more %t), and a range gave %d (count %d, more %t)",
				limit, len(actual.Kvs), actual.Count, actual.More, len(expected.Kvs), expected.Count, expected.More)
			if limit == 0 {
				Expect(lastChunkBytes).To(BeNumerically("<=", 4*requestLimit), "the bytes in the last chunk, under --max-request-bytes=%d", requestLimit)
			}
		}

		By("compacting the revision of a stream that is being sent")
		stream := Must(kv.RangeStream(ctx, &pb.RangeRequest{Key: []byte("k/b/"), RangeEnd: []byte("k/c")}))
		actual, expected := Must(stream.Recv()).RangeResponse, Must(client.Delete(ctx, "k/b/", clientv3.WithPrefix()))
		Must(client.Compact(ctx, expected.Header.Revision, clientv3.WithCompactPhysical()))
		chunk, err := stream.Recv()
		for ; err == nil; chunk, err = stream.Recv() {
			proto.Merge(actual, chunk.RangeResponse)
		}
		if errors.Is(err, io.EOF) {
			Expect(int64(len(actual.Kvs))).To(Equal(expected.Deleted), "the keys of a stream that ended without an error")
		} else {
			Expect(err).To(FailWith(rpctypes.ErrCompacted))
		}
	})
}

// callForEachLease calls call for the ids from 1 to count, many at a time, so that they share disk syncs.
func callForEachLease(count int64, call func(id int64) error) error {
	var group errgroup.Group
	group.SetLimit(100)
	for index := range count {
		group.Go(func() error { return call(index + 1) })
	}
	return group.Wait()
}
