package user

import (
	"fmt"
	"sync"
	"testing"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/etcdtest"
)

func TestEachTestHasItsOwnCluster(t *testing.T) {
	const tests = 20
	var allUp sync.WaitGroup
	allUp.Add(tests)
	for i := range tests {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			t.Parallel()
			up := sync.OnceFunc(allUp.Done)
			defer up()
			c := etcdtest.Start(t, framework.Config{Members: 3})
			up()
			allUp.Wait()
			put, err := c.Client().Put(t.Context(), "owner", t.Name())
			if err != nil {
				t.Fatal(err)
			}
			if put.Header.Revision != 2 {
				t.Fatalf("the first write has revision %d, so another test wrote here", put.Header.Revision)
			}
		})
	}
}

func TestFailsOnPurpose(t *testing.T) {
	c := etcdtest.Start(t, framework.Config{Members: 3, ClientFaults: true})
	t.Error(c.BlockClients(t.Context(), c.Member(1)), c.Member(2).Kill())
}
