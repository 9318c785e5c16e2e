package migrate_test

import (
	"context"
	"fmt"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/migrate"
)

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}

func ExampleMigration_Run() {
	ctx := context.Background()
	resolve := func(source string) binaries.Binary {
		binary, err := binaries.FromEnvironment().Resolve(ctx, source)
		panicOnError(err)
		return binary
	}
	oldest := resolve("3.5")
	c, err := framework.New(ctx, framework.Config{Binary: oldest})
	panicOnError(err)
	defer c.Close()

	// The image ran the migration before every start. In an empty directory it only writes version.txt.
	_, err = migrate.Migration{Target: oldest}.Run(ctx, c)
	panicOnError(err)
	panicOnError(c.StartAll(ctx))
	panicOnError(c.Member(0).Stop(ctx))

	steps, err := migrate.Migration{Target: resolve("3.7"), Bundle: []binaries.Binary{resolve("3.6")}}.Run(ctx, c)
	panicOnError(err)
	panicOnError(c.StartAll(ctx))
	for _, step := range steps {
		fmt.Println(step.Action, step.Version.MajorMinor())
	}
	// Output:
	// pass through 3.6
	// record 3.7
}
