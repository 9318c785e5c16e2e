package apiserver

import (
	"context"
	"errors"

	"k8s.io/apiserver/pkg/apis/example"
	"k8s.io/apiserver/pkg/storage"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/internal/poll"
)

// WaitUntil polls condition until it is true or ctx ends.
func WaitUntil(ctx context.Context, condition func() bool) error {
	return poll.Until(ctx, poll.Options{}, func(context.Context) error {
		if !condition() {
			return errors.New("the condition is false")
		}
		return nil
	})
}

// RetryCall repeats a set-up call while it fails because of an election or a slow machine. If isRetry is set, an
// earlier attempt may have taken effect. It needs no framework.Cluster, so it also works under --endpoints.
func RetryCall[Result any](ctx context.Context, call func(isRetry bool) (Result, error)) (result Result, err error) {
	isRetry := false
	err = poll.Until(ctx, poll.Options{Timeout: framework.Config{}.Patience()}, func(context.Context) (err error) {
		if result, err = call(isRetry); !framework.Unanswered(err) {
			return poll.NewPermanentError(err)
		}
		isRetry = true
		return err
	})
	return result, err
}

// CreatePodWithRetry is CreatePod for the set-up of a spec, without a TTL.
func (a PodStore) CreatePodWithRetry(ctx context.Context, name string, annotations map[string]string) (*example.Pod, error) {
	return RetryCall(ctx, func(isRetry bool) (*example.Pod, error) {
		pod, err := a.CreatePod(ctx, name, annotations, 0)
		if isRetry && storage.IsExist(err) {
			err = a.Get(ctx, FormatKey(name), storage.GetOptions{}, pod)
		}
		return pod, err
	})
}
