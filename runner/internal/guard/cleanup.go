package guard

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"golang.org/x/sync/errgroup"
)

// leaseState describes a lease that the spec was granted.
type leaseState struct {
	revoked bool
	// expiry is when the lease expires. It is zero if the TTL exceeds maxAwaitedTTL or the lease was renewed.
	expiry time.Time
}

const (
	// maxAwaitedTTL is the longest TTL, in seconds, whose expiry CleanUp awaits, since Kubernetes never revokes a lease.
	maxAwaitedTTL = 5
	// expiryDelay covers etcd's search for expired leases, which runs twice a second.
	expiryDelay = time.Second
	pageSize    = 500
	// maxConcurrentRequests is how many deletions can share a disk sync.
	maxConcurrentRequests = 100
	// stepTimeout bounds the deletion of a page of keys, and the revocation of the leases.
	stepTimeout = 15 * time.Second
)

func (g *Guard) trackLeases(request, response any) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.leases == nil {
		g.leases = map[int64]leaseState{}
	}
	update := func(id int64, to leaseState) {
		if old, owned := g.leases[id]; owned && !old.revoked {
			g.leases[id] = to
		}
	}
	if grant, ok := response.(*pb.LeaseGrantResponse); ok {
		var granted leaseState
		if grant.TTL <= maxAwaitedTTL {
			granted.expiry = time.Now().Add(time.Duration(grant.TTL)*time.Second + expiryDelay)
		}
		g.leases[grant.ID] = granted
	}
	switch r := request.(type) {
	case *pb.LeaseRevokeRequest:
		update(r.GetID(), leaseState{revoked: true})
	case *pb.LeaseKeepAliveRequest:
		update(r.GetID(), leaseState{})
	}
}

func (g *Guard) ownsLease(id int64) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, owned := g.leases[id]
	return owned
}

// cleanupKey marks the context of the only writes that a closed guard sends.
type cleanupKey struct{}

// CleanUp rejects further writes, removes the spec's keys and leases through a guarded client, and releases the budget.
func (g *Guard) CleanUp(ctx context.Context, client *clientv3.Client) error {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	writesDone := make(chan struct{})
	go func() { g.pendingWrites.Wait(); close(writesDone) }()
	var pendingErr error
	select {
	case <-writesDone:
	case <-time.After(2 * writeGracePeriod):
		pendingErr = errors.New("a write has not been answered")
	}
	ctx = context.WithValue(ctx, cleanupKey{}, true)
	var err error
	for more := true; more && err == nil; {
		more, err = g.deletePage(ctx, kubernetes.Client{Client: client})
	}
	if err := errors.Join(pendingErr, err, g.removeLeases(ctx, client)); err != nil {
		return fmt.Errorf("keys under %s, or their leases, may remain in the store: %w", g.Prefix, err)
	}
	return g.Budget.release(ctx)
}

// deletePage deletes one key per transaction, as the API server does, since some stores support no other deletion.
func (g *Guard) deletePage(ctx context.Context, client kubernetes.Client) (found bool, err error) {
	stepCtx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	page, err := client.KV.Get(stepCtx, g.Prefix, clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithLimit(pageSize))
	if err != nil {
		return false, err
	}
	var group errgroup.Group
	group.SetLimit(maxConcurrentRequests)
	for _, kv := range page.Kvs {
		group.Go(func() error {
			// The guard may not be confining, and a faulty store may return keys outside the requested range.
			if err := (scope{prefix: g.Prefix}).checkKeyRange("lists", kv.Key, nil); err != nil {
				return fmt.Errorf("the store %w", err)
			}
			_, err := client.OptimisticDelete(stepCtx, string(kv.Key), kv.ModRevision, kubernetes.DeleteOptions{GetOnFailure: true})
			return err
		})
	}
	return len(page.Kvs) > 0, group.Wait()
}

func (g *Guard) removeLeases(ctx context.Context, client clientv3.Lease) error {
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	g.mu.Lock()
	leases := maps.Clone(g.leases)
	g.mu.Unlock()
	var group errgroup.Group
	group.SetLimit(maxConcurrentRequests)
	for id, l := range leases {
		group.Go(func() error {
			switch {
			case l.revoked:
				return nil
			case !l.expiry.IsZero():
				time.Sleep(time.Until(l.expiry))
				return nil
			}
			_, err := client.Revoke(ctx, clientv3.LeaseID(id))
			if errors.Is(err, rpctypes.ErrLeaseNotFound) || isUnimplemented(err) {
				return nil
			}
			return err
		})
	}
	return group.Wait()
}
