package history_test

import (
	"context"
	"fmt"
	"time"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	_ "github.com/etcdconform/etcdconform/framework/embedded"
	"github.com/etcdconform/etcdconform/framework/history"
)

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}

func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	etcd, err := binaries.FromEnvironment().Resolve(ctx, "embedded")
	panicOnError(err)
	c, err := framework.Start(ctx, framework.Config{Members: 3, Binary: etcd})
	panicOnError(err)
	defer c.Close()

	recorder := history.Start(history.Workload{Members: func() (members []history.Member) {
		for _, m := range c.Running() {
			members = append(members, history.Member{Name: m.Name, Conn: m.Conn()})
		}
		return members
	}})
	defer recorder.Stop()
	panicOnError(recorder.Flows(ctx))
	panicOnError(c.Member(0).Restart(ctx))
	panicOnError(recorder.Flows(ctx))
	fmt.Println("violations:", history.Check(ctx, recorder.Finish(ctx)))
	// Output: violations: <nil>
}
