// Package peer times etcd's own e2e framework. It is a module of its own, so that users never depend on that.
package peer

import (
	"flag"
	"fmt"
	"os"
	"testing"
	"time"

	"go.etcd.io/etcd/tests/v3/framework/config"
	"go.etcd.io/etcd/tests/v3/framework/e2e"
)

var members = flag.Int("members", 3, "the size of the cluster")

func TestMain(m *testing.M) {
	e2e.InitFlags()
	os.Exit(m.Run())
}

// TestStartWriteClose prints its seconds, for scripts/bench.
func TestStartWriteClose(t *testing.T) {
	start := time.Now()
	cluster, err := e2e.NewEtcdProcessCluster(t.Context(), t, e2e.WithClusterSize(*members),
		e2e.WithClientConnType(e2e.ClientTLS), e2e.WithClientCertAuthority(true), e2e.WithIsPeerTLS(true))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := cluster.Etcdctl().Put(t.Context(), "key", "value", config.PutOptions{}); err != nil {
		t.Error(err)
	}
	if err := cluster.Close(); err != nil {
		t.Fatal(err)
	}
	fmt.Printf("seconds: %f\n", time.Since(start).Seconds())
}
