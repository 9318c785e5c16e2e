package watch

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"golang.org/x/sync/errgroup"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/kvmodel"
	"github.com/etcdconform/etcdconform/internal/poll"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// putKeys writes the keys in order, as Kubernetes does, and returns the last revision.
func (f *watchFixture) putKeys(keys ...string) int64 {
	GinkgoHelper()
	for _, key := range keys {
		Expect(f.tryPut(key, 0, clientv3.NoLease)).To(Succeed())
	}
	return f.getLastRevision()
}

// deleteKey deletes a key as Kubernetes does, and returns the revision.
func (f *watchFixture) deleteKey(key string) int64 {
	GinkgoHelper()
	Expect(f.tryDelete(key)).To(Succeed())
	return f.getLastRevision()
}

func (f *watchFixture) newKubernetesClient() kubernetes.Client {
	return kubernetes.Client{Client: &clientv3.Client{KV: f.kv}}
}

// generateValue returns a value that is unique in the spec.
func (f *watchFixture) generateValue(padding int) string {
	return fmt.Sprint("v", f.sequenceNumber.Add(1), strings.Repeat(".", padding))
}

// tryPut retries through an election. The comparison makes that safe, and the value shows whether an attempt took effect.
func (f *watchFixture) tryPut(key string, padding int, lease clientv3.LeaseID) error {
	value, expected := f.generateValue(padding), f.getModRevision(key)
	err := f.retryOnTransientError(func(ctx context.Context) error {
		options := kubernetes.PutOptions{GetOnFailure: expected != 0, LeaseID: lease}
		put, err := f.newKubernetesClient().OptimisticPut(ctx, f.Prefix+key, []byte(value), expected, options)
		if err != nil {
			return err
		}
		if !put.Succeeded {
			found, err := f.newKubernetesClient().Get(ctx, f.Prefix+key, kubernetes.GetOptions{})
			if err != nil {
				return err
			}
			if put.Revision = found.KV.GetModRevision(); string(found.KV.GetValue()) != value {
				return fmt.Errorf("it was last written at revision %d, but the store says %d", expected, put.Revision)
			}
		}
		f.recordPut(put.Revision, key, value, int64(lease))
		return nil
	})
	if err != nil {
		return fmt.Errorf("writing %q through %s: %w", key, f.member, err)
	}
	return nil
}

// tryDelete makes one attempt, because the revision of an unacknowledged deletion cannot be read afterwards.
func (f *watchFixture) tryDelete(key string) error {
	expected := f.getModRevision(key)
	removal, err := f.newKubernetesClient().OptimisticDelete(f.ctx, f.Prefix+key, expected, kubernetes.DeleteOptions{GetOnFailure: true})
	if err != nil {
		return fmt.Errorf("deleting %q through %s: %w", key, f.member, err)
	}
	if !removal.Succeeded {
		return fmt.Errorf("deleting %q: it was last written at revision %d, but the store says %d", key, expected, removal.KV.GetModRevision())
	}
	f.recordDelete(removal.Revision, key)
	return nil
}

// retryOnTransientError repeats call while there is no leader or no connection. Unlike spec.RetryOnTransientError,
// it needs no cluster and may run on any goroutine.
func (f *watchFixture) retryOnTransientError(call func(context.Context) error) error {
	var lastErr error
	// A proposal that raft dropped is answered only by etcd's request timeout, so AttemptTimeout is below that.
	err := poll.Until(f.ctx, poll.Options{Timeout: f.timeout, AttemptTimeout: 3 * time.Second}, func(ctx context.Context) error {
		if lastErr = call(ctx); framework.Unanswered(lastErr) {
			return lastErr
		}
		return nil
	})
	return cmp.Or(lastErr, err)
}

// writeConcurrently calls write for each index below count, 50 at a time, so that the writes share disk syncs.
func writeConcurrently(count int, write func(int) error) error {
	var group errgroup.Group
	group.SetLimit(50)
	for i := range count {
		group.Go(func() error { return write(i) })
	}
	return group.Wait()
}

// putNumberedKeys puts count keys, each at a revision of its own.
func (f *watchFixture) putNumberedKeys(prefix string, count, padding int) {
	GinkgoHelper()
	Expect(writeConcurrently(count, func(i int) error { return f.tryPut(fmt.Sprint(prefix, i), padding, clientv3.NoLease) })).To(Succeed())
}

// applyLifecycleStep makes one write of a cycle of four: create, update, update, delete.
func (f *watchFixture) applyLifecycleStep(key string, applyLifecycleStep int) error {
	if applyLifecycleStep%4 == 3 {
		return f.tryDelete(key)
	}
	return f.tryPut(key, 0, clientv3.NoLease)
}

// cycleKeys applies the given number of lifecycle steps to each key, at one revision for each step.
func (f *watchFixture) cycleKeys(prefix string, keys, steps int) {
	GinkgoHelper()
	Expect(writeConcurrently(keys, func(i int) (err error) {
		for step := 0; step < steps && err == nil; step++ {
			err = f.applyLifecycleStep(fmt.Sprint(prefix, i), step)
		}
		return err
	})).To(Succeed())
}

// runDuringWrites runs body while four writers cycle keys under "busy/".
func (f *watchFixture) runDuringWrites(body func()) {
	GinkgoHelper()
	const writers = 4
	ticker := time.NewTicker(2 * time.Millisecond)
	defer ticker.Stop()
	writeCtx, stop := context.WithCancel(f.ctx)
	defer stop()
	writersErr := make(chan error, 1)
	go func() {
		writersErr <- writeConcurrently(writers, func(i int) (err error) {
			for step := 0; err == nil; step++ {
				select {
				case <-ticker.C:
					err = f.applyLifecycleStep(fmt.Sprint("busy/", i), step)
				case <-writeCtx.Done():
					return nil
				}
			}
			return err
		})
	}()
	f.isWriting = true
	body()
	stop()
	Expect(<-writersErr).To(Succeed())
	f.isWriting = false
}

// commitTxn puts and deletes keys, in that order, in one revision. Kubernetes makes no such call.
func (f *watchFixture) commitTxn(puts []string, deletes ...string) error {
	var ops []clientv3.Op
	for _, key := range puts {
		ops = append(ops, clientv3.OpPut(f.Prefix+key, f.generateValue(0)))
	}
	for _, key := range deletes {
		ops = append(ops, clientv3.OpDelete(f.Prefix+key))
	}
	response, err := f.kv.Txn(f.ctx).Then(ops...).Commit()
	if err != nil {
		return err
	}
	for i, key := range puts {
		f.recordPut(response.Header.Revision, key, string(ops[i].ValueBytes()), 0)
	}
	f.recordDelete(response.Header.Revision, deletes...)
	return nil
}

// deletePrefix deletes a whole prefix in one revision. Kubernetes makes no such call.
func (f *watchFixture) deletePrefix(prefix string) {
	GinkgoHelper()
	revision := Must(f.kv.Delete(f.ctx, f.Prefix+prefix, clientv3.WithPrefix())).Header.Revision
	f.recordWrite(revision, kvmodel.Request{Kind: kvmodel.Delete, Key: prefix, End: clientv3.GetPrefixRangeEnd(prefix)})
}
