package data

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerCancellationSpecs() {
	Describe("A transaction", func() {
		It("that only reads is harmless to cancel", ID("data.txn.cancelled"), func(ctx SpecContext) {
			cancelReads(ctx, "1h")
		})

		It("that only reads is harmless to cancel when it is slow enough to be logged", ID("data.txn.cancelled-slow"), func(ctx SpecContext) {
			cancelReads(ctx, "1ns")
		})
	})
}

func cancelReads(ctx context.Context, slowThreshold string) {
	const ops, batches = 128, 8
	c := startCluster(ctx, framework.Config{Settings: settings.Values{"warning-apply-duration": slowThreshold, "max-txn-ops": strconv.Itoa(ops)}})
	m := c.Member(0)
	for batch := range batches {
		Must(commitTxn(ctx, m.Client(), newPutOps(fmt.Sprint("k", batch), ops)...))
	}
	// The transaction reads every key many times and filters all of them out. It is serializable and so waits for
	// nothing else: if the member started it and the client timed out, it was cancelled during a read.
	read := &pb.RangeRequest{Key: []byte("k"), RangeEnd: []byte("l"), MaxModRevision: 1, Serializable: true}
	long := &pb.TxnRequest{Success: slices.Repeat([]*pb.RequestOp{{Request: &pb.RequestOp_RequestRange{RequestRange: read}}}, ops)}

	By("cancelling read-only transactions")
	answered := batches
	err := c.Await(ctx, "a cancellation to reach a running transaction", func(ctx context.Context) error {
		for _, wait := range []time.Duration{1, 3, 10, 30} {
			shortLived, cancel := context.WithTimeout(ctx, wait*time.Millisecond)
			if _, err := pb.NewKVClient(m.Conn()).Txn(shortLived, long); err == nil {
				answered++
			}
			cancel()
		}
		metrics, err := m.Metrics(ctx)
		if err == nil && countTxns(metrics, "grpc_server_started_total") <= answered {
			return errors.New("the member has begun no transaction that it did not answer")
		}
		return err
	})
	if err != nil && c.Err() == nil {
		env.AbortAsInconclusive(err.Error())
	}
	Expect(err).To(Succeed())
	Eventually(ctx, func() int {
		metrics := Must(m.Metrics(ctx))
		return countTxns(metrics, "grpc_server_started_total") - countTxns(metrics, "grpc_server_handled_total")
	}).WithPolling(100*time.Millisecond).Should(BeZero(), "the cancelled transactions that are still running")
	putKey(ctx, m.Client(), "k", "after")
	Expect(Must(m.Client().Get(ctx, "k", clientv3.WithPrefix(), clientv3.WithCountOnly())).Count).To(BeEquivalentTo(ops*batches+1), "the number of keys")
}

func countTxns(metrics framework.Metrics, family string) (count int) {
	for _, series := range metrics[family].GetMetric() {
		for _, label := range series.Label {
			if label.GetName() == "grpc_method" && label.GetValue() == "Txn" {
				count += int(series.GetCounter().GetValue())
			}
		}
	}
	return count
}
