package calls

import (
	"context"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/runner/spec"
)

// Waiter is a call that blocks in the queue of a lock or an election.
type Waiter[Response any] struct {
	// Lease is the lease of the call's key.
	Lease clientv3.LeaseID
	// Cancel cancels the call.
	Cancel context.CancelFunc
	// Result receives a function that returns the result of the call, once it has returned.
	Result chan func() (Response, error)
}

// Enqueue starts call with a new lease, and waits until it is in the queue of name.
func Enqueue[Response any](ctx context.Context, client *clientv3.Client, name string, call func(context.Context, clientv3.LeaseID) (Response, error)) Waiter[Response] {
	ginkgo.GinkgoHelper()
	lengthBefore := spec.Must(GetQueueLength(ctx, client, name))
	w := Waiter[Response]{Lease: spec.Must(client.Grant(ctx, shortTTL)).ID, Result: make(chan func() (Response, error), 1)}
	callCtx, cancel := context.WithCancel(ctx)
	w.Cancel = cancel
	go func() {
		response, err := call(callCtx, w.Lease)
		w.Result <- func() (Response, error) { return response, err }
	}()
	gomega.Eventually(ctx, GetQueueLength).WithArguments(client, name).Should(gomega.Equal(lengthBefore+1), "the length of the queue")
	return w
}

// AwaitResult returns the result of the call. If it does not return, the spec fails with the message guarantee.
func (w Waiter[Response]) AwaitResult(ctx context.Context, guarantee string) (Response, error) {
	ginkgo.GinkgoHelper()
	var result func() (Response, error)
	gomega.Eventually(ctx, w.Result).Should(gomega.Receive(&result), guarantee)
	return result()
}

// GetQueueLength returns the number of clients that hold name or wait for it.
func GetQueueLength(ctx context.Context, client *clientv3.Client, name string) (int, error) {
	response, err := client.Get(ctx, name+"/", clientv3.WithPrefix())
	if err != nil {
		return 0, err
	}
	return len(response.Kvs), nil
}
