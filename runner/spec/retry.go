package spec

import (
	"context"
	"errors"
	"slices"

	"github.com/onsi/ginkgo/v2"
	"github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/etcdconform/etcdconform/framework"
)

// RetryOnTransientError returns the result of call. It retries only while the call gets no response from etcd, as
// during an election or on a slow machine.
func RetryOnTransientError(ctx context.Context, c *framework.Cluster, call func(context.Context) error) (result error) {
	ginkgo.GinkgoHelper()
	gomega.Expect(c.Await(ctx, "an answer", func(ctx context.Context) error {
		if result = call(ctx); framework.Unanswered(result) {
			return result
		}
		return nil
	})).To(gomega.Succeed())
	return result
}

// RetryNonIdempotentCall is RetryOnTransientError for a change that etcd refuses the second time, such as adding a
// user. An attempt without a response may have been applied, so after a retry alreadyAppliedErrors count as success.
func RetryNonIdempotentCall(ctx context.Context, c *framework.Cluster, call func(context.Context) error, alreadyAppliedErrors ...error) error {
	ginkgo.GinkgoHelper()
	attempts := 0
	err := RetryOnTransientError(ctx, c, func(ctx context.Context) error {
		attempts++
		return call(ctx)
	})
	if attempts > 1 && slices.ContainsFunc(alreadyAppliedErrors, func(refusal error) bool { return errors.Is(rpctypes.Error(err), refusal) }) {
		return nil
	}
	return err
}

// RetryIdempotentCall is RetryOnTransientError for a call that must succeed and may take effect twice. It returns
// the response.
func RetryIdempotentCall[Response any](ctx context.Context, c *framework.Cluster, call func(context.Context) (Response, error)) (response Response) {
	ginkgo.GinkgoHelper()
	gomega.Expect(RetryOnTransientError(ctx, c, func(ctx context.Context) (err error) {
		response, err = call(ctx)
		return err
	})).To(gomega.Succeed())
	return response
}

// PutWithRetry writes a key through m, and retries until the write is acknowledged.
func PutWithRetry(ctx context.Context, c *framework.Cluster, m *framework.Member, key, value string) error {
	return c.Await(ctx, m.String()+" to acknowledge a write", func(ctx context.Context) error {
		return GetError(m.Client().Put(ctx, key, value))
	})
}

// WaitForLeaderAndFollowers returns the leader and the other voters. With two separate calls, an election between
// them could put one member in both results.
func WaitForLeaderAndFollowers(ctx context.Context, c *framework.Cluster) (leader *framework.Member, followers []*framework.Member) {
	ginkgo.GinkgoHelper()
	leader = Must(c.Leader(ctx))
	return leader, slices.DeleteFunc(c.Voters(), func(m *framework.Member) bool { return m == leader })
}
