package framework_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
)

func must[T any](value T, err error) T {
	panicOnError(err)
	return value
}

// startExampleCluster starts one member behind a client proxy. In a test, use etcdtest.Start.
func startExampleCluster(ctx context.Context) *framework.Cluster {
	etcd := must(binaries.FromEnvironment().Resolve(ctx, "3.7"))
	return must(framework.Start(ctx, framework.Config{Binary: etcd, ClientFaults: true}))
}

// A put is applied although its caller gets an error.
func ExampleCluster_DropResponses() {
	ctx := context.Background()
	c := startExampleCluster(ctx)
	defer c.Close()
	m := c.Member(0)

	panicOnError(c.DropResponses(ctx, m))
	putCtx, cancelPut := context.WithCancel(ctx)
	go func() {
		// The caller gives up once the write is visible. Real code would reach its deadline.
		defer cancelPut()
		<-m.DirectClient().Watch(putCtx, "order", clientv3.WithRev(1))
	}()
	_, err := c.Client().Put(putCtx, "order", "paid")
	fmt.Println("put:", err)

	panicOnError(c.Heal(ctx))
	fmt.Printf("stored: %s\n", must(m.DirectClient().Get(ctx, "order")).Kvs[0].Value)
	// Output:
	// put: context canceled
	// stored: paid
}

// A service that cannot reach etcd loses its lease, and with it a leader election.
func ExampleCluster_BlockClients_election() {
	ctx := context.Background()
	c := startExampleCluster(ctx)
	defer c.Close()
	m := c.Member(0)

	session := must(concurrency.NewSession(c.Client(), concurrency.WithTTL(5)))
	panicOnError(concurrency.NewElection(session, "/election").Campaign(ctx, "first"))

	panicOnError(c.BlockClients(ctx, m))
	// The rival is not affected by the fault. Its campaign returns when the first lease has expired.
	rivalSession := must(concurrency.NewSession(m.DirectClient()))
	defer rivalSession.Close()
	rival := concurrency.NewElection(rivalSession, "/election")
	panicOnError(rival.Campaign(ctx, "second"))
	fmt.Printf("leader: %s\n", must(rival.Leader(ctx)).Kvs[0].Value)

	<-session.Done()
	fmt.Println("the first session has ended")
	// Output:
	// leader: second
	// the first session has ended
}

// A watcher that was disconnected cannot resume after a compaction, and has to list the keys again.
func ExampleCluster_BlockClients_compaction() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	c := startExampleCluster(ctx)
	defer c.Close()
	m := c.Member(0)

	events := c.Client().Watch(ctx, "config", clientv3.WithCreatedNotify())
	<-events

	panicOnError(c.BlockClients(ctx, m))
	must(m.DirectClient().Put(ctx, "config", "missed"))
	revision := must(m.DirectClient().Put(ctx, "config", "current")).Header.Revision
	must(m.DirectClient().Compact(ctx, revision))
	panicOnError(c.Heal(ctx))

	response := <-events
	fmt.Println("compacted:", errors.Is(response.Err(), rpctypes.ErrCompacted))
	fmt.Printf("listed again: %s\n", must(c.Client().Get(ctx, "config")).Kvs[0].Value)
	// Output:
	// compacted: true
	// listed again: current
}

func ExampleCluster_EnableAuth() {
	ctx := context.Background()
	c := startExampleCluster(ctx)
	defer c.Close()

	panicOnError(c.EnableAuth(ctx, "root password"))
	must(c.Client().UserAdd(ctx, "alice", "her password"))
	alice := must(c.NewClient(clientv3.Config{Username: "alice", Password: "her password"}))
	_, err := alice.Put(ctx, "key", "value")
	fmt.Println(err)
	// Output: etcdserver: permission denied
}
