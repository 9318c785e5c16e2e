package kubeadm_test

import (
	"context"
	"fmt"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/kubeadm"
	"github.com/etcdconform/etcdconform/framework/pki"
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
	certificates, err := kubeadm.NewPKI(pki.ECDSA)
	panicOnError(err)
	defer certificates.Close()
	c, err := framework.New(ctx, kubeadm.Config(certificates, framework.Config{Binary: etcd}))
	panicOnError(err)
	defer c.Close()

	plane, err := kubeadm.Init(ctx, c)
	panicOnError(err)
	node, err := plane.NewNode()
	panicOnError(err)
	panicOnError(node.Join(ctx, kubeadm.Join{}))
	fmt.Println("voters:", len(c.Voters()))
	// Output: voters: 2
}
