package spec

import (
	"context"
	"fmt"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/poll"
)

// WriteKeys writes count keys under prefix, each a revision and a raft entry of its own, with values of size bytes.
// The writes overlap, so that they share disk syncs.
// A write that gets a transient error is repeated, so a key can have several revisions.
func WriteKeys(ctx context.Context, kv clientv3.KV, prefix string, count, size int) error {
	value := strings.Repeat("x", size)
	return writeConcurrently(ctx, prefix, count, func(ctx context.Context, key string) error {
		return poll.Until(ctx, poll.Options{Timeout: framework.Config{}.Patience()}, func(ctx context.Context) error {
			err := GetError(kv.Put(ctx, key, value))
			if framework.Unanswered(err) {
				return err
			}
			return poll.NewPermanentError(err)
		})
	})
}

func writeConcurrently(ctx context.Context, prefix string, count int, put func(ctx context.Context, key string) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(100)
	for i := range count {
		group.Go(func() error { return put(ctx, fmt.Sprintf("%s%06d", prefix, i)) })
	}
	return group.Wait()
}
