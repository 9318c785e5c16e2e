package openshift_test

import (
	"context"
	"fmt"
	"os"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/openshift"
)

func panicOnError(err error) {
	if err != nil {
		panic(err)
	}
}

func Example() {
	ctx := context.Background()
	etcd, err := binaries.FromEnvironment().Resolve(ctx, "3.7")
	panicOnError(err)
	dir, err := os.MkdirTemp("", "openshift")
	panicOnError(err)
	defer os.RemoveAll(dir)
	installer, err := openshift.NewInstaller(dir, openshift.InstallConfig{})
	panicOnError(err)
	c, err := framework.New(ctx, installer.Config(framework.Config{Binary: etcd}))
	panicOnError(err)
	defer c.Close()

	plane, err := installer.Start(ctx, c)
	panicOnError(err)
	for range 3 {
		node, err := plane.CreateNode(ctx)
		panicOnError(err)
		panicOnError(plane.Join(ctx, node))
	}
	plane.BootstrapComplete = true
	removed, err := plane.TearDownBootstrap(ctx)
	panicOnError(err)
	fmt.Println("removed:", removed.Name)
	// Output: removed: etcd-bootstrap
}
