package framework_test

import (
	"context"
	"fmt"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
)

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}

func ExampleCluster_Roll() {
	ctx, resolver := context.Background(), binaries.FromEnvironment()
	older, err := resolver.Resolve(ctx, "3.6")
	panicOnError(err)
	newer, err := resolver.Resolve(ctx, "3.7")
	panicOnError(err)

	c, err := framework.Start(ctx, framework.Config{Members: 3, Binary: older})
	panicOnError(err)
	defer c.Close()
	_, err = c.Client().Put(ctx, "greeting", "hello")
	panicOnError(err)

	panicOnError(c.Roll(ctx, newer, framework.Quickly(), framework.AfterStep(func(ctx context.Context, m *framework.Member) error {
		read, err := m.Client().Get(ctx, "greeting")
		if err == nil {
			fmt.Println(m.Version().MajorMinor(), string(read.Kvs[0].Value))
		}
		return err
	})))
	// Output:
	// 3.7 hello
	// 3.7 hello
	// 3.7 hello
}

func ExampleCluster_AddLearner() {
	ctx := context.Background()
	etcd, err := binaries.FromEnvironment().Resolve(ctx, "3.7")
	panicOnError(err)
	c, err := framework.Start(ctx, framework.Config{Binary: etcd})
	panicOnError(err)
	defer c.Close()

	learner, err := c.AddLearner(ctx)
	panicOnError(err)
	fmt.Println("voters:", len(c.Voters()))
	panicOnError(c.Promote(ctx, learner))
	fmt.Println("voters:", len(c.Voters()))
	// Output:
	// voters: 1
	// voters: 2
}
