package tools

import (
	"context"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// awaitContenders waits until the lock or election "name" has this many keys, and returns them, oldest first.
func awaitContenders(ctx context.Context, m *framework.Member, count int) (kvs []*mvccpb.KeyValue) {
	GinkgoHelper()
	Eventually(ctx, func() []*mvccpb.KeyValue {
		kvs = Must(m.Client().Get(ctx, "name/", clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend))).Kvs
		return kvs
	}).Should(HaveLen(count), "the keys of the holder and the waiters")
	return kvs
}

func registerConcurrencySpecs() {
	It("lock holds a lock until it is stopped or its command ends, and passes on that command's exit code", ID("tools.lock.exclusive"), func(ctx SpecContext) {
		shell := findShell()
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		holder := ctl.startCommand("lock name --ttl=300")
		held := awaitContenders(ctx, m, 1)[0]
		holder.awaitOutput(Equal(formatPairs(held)))
		Expect(m.Client().TimeToLive(ctx, clientv3.LeaseID(held.Lease))).To(HaveField("GrantedTTL", int64(300)), "the lease of a lock with --ttl=300")

		waiter := ctl.startCommand("lock name --ttl=300 --", shell, "-c", `echo "$ETCD_LOCK_KEY $ETCD_LOCK_REV"`)
		waiting := awaitContenders(ctx, m, 2)[1]
		// The round trip of another process is the marker.
		ctl.expectOutput("other\n", "lock other --", shell, "-c", "echo other")
		Expect(waiter.stdout.String()).To(BeEmpty(), "the output of a command whose lock another process holds")
		released := readRevision(ctx, m) + 1
		holder.expectCleanStop()
		waiter.expectExitCode(0)
		Expect(waiter.stdout.String()).To(Equal(fmt.Sprintf("%s %d\n", waiting.Key, released)), "the lock's key, and the revision at which it was acquired")

		ctl.runCommand("lock name --", shell, "-c", "exit 7").expectExitCode(7)
		Expect(listPairs(ctx, m)).To(BeEmpty(), "the keys after every lock was released")
	})

	It("elect leads until it is stopped, and --listen prints each leader", ID("tools.elect.succession"), func(ctx SpecContext) {
		ctl, m := startWithEtcdctl(ctx, framework.Config{})
		first := ctl.startCommand("elect name first")
		firstOutput := first.awaitOutput(Equal(formatPairs(awaitContenders(ctx, m, 1)[0])))
		Expect(firstOutput).To(HaveSuffix("\nfirst\n"))
		second := ctl.startCommand("elect name second")
		secondOutput := formatPairs(awaitContenders(ctx, m, 2)[1])
		listener := ctl.startCommand("elect name --listen")
		listener.awaitOutput(Equal(firstOutput))
		Expect(second.stdout.String()).To(BeEmpty(), "the output of a candidate that does not lead")

		first.expectCleanStop()
		awaitContenders(ctx, m, 1)
		second.awaitOutput(Equal(secondOutput))
		listener.awaitOutput(Equal(firstOutput + secondOutput))
		listener.expectCleanStop()
		second.expectCleanStop()
		ctl.expectFailure("no proposal", "elect name")
		ctl.expectFailure("proposal given", "elect name third --listen")
		Expect(listPairs(ctx, m)).To(BeEmpty(), "the keys after every leader has resigned")
	})
}
