package embedded_test

import (
	"context"
	"fmt"

	"github.com/etcdconform/etcdconform/framework/binaries"
	_ "github.com/etcdconform/etcdconform/framework/embedded"
)

func Example() {
	// Other sources are a version, an executable, a directory, a release archive and an etcd checkout.
	etcd, err := binaries.FromEnvironment().Resolve(context.Background(), "embedded")
	if err != nil {
		panic(err)
	}
	fmt.Println(etcd.Version.MajorMinor(), etcd.Origin)
	// Output: 3.7 embedded
}
