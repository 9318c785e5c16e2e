package upgrade

import (
	"context"
	"errors"
	"fmt"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// longLeaseTTL is a lease TTL in seconds that outlasts any spec.
const longLeaseTTL = 3600

// baselineData is written before an upgrade and never changed: keys with a history, a compaction and a lease.
type baselineData struct {
	// prefix selects the keys that are compared. It is empty after includeEveryKey.
	prefix          string
	compactRevision int64
	expected        []revisionContents
}

// revisionContents is a member's response to a read of the baseline data at one revision.
type revisionContents struct {
	Contents
	// label names the revision in messages.
	label string
	// revisionError is the text of ErrCompacted or ErrFutureRev, if that was the response.
	revisionError string
}

func writeBaselineData(ctx context.Context, c *framework.Cluster) *baselineData {
	GinkgoHelper()
	data, attempts := baselineData{prefix: "contents/"}, 0
	Expect(c.Await(ctx, "the first data to be written", func(ctx context.Context) error {
		// Each attempt has its own prefix, because the writes of an attempt that timed out may still be applied.
		if attempts++; attempts > 1 {
			data.prefix = fmt.Sprintf("contents-%d/", attempts)
		}
		return data.writeKeys(ctx, c.Member(0).Client())
	})).To(Succeed())
	data.expected = data.readFrom(ctx, c, c.Member(0))
	return &data
}

func (d *baselineData) writeKeys(ctx context.Context, client *clientv3.Client) error {
	if err := WriteKeys(ctx, client, d.prefix, 50, 16); err != nil {
		return err
	}
	lease, err := client.Grant(ctx, longLeaseTTL)
	if err != nil {
		return err
	}
	leased, err := client.Put(ctx, d.prefix+"leased", "\x00\xff", clientv3.WithLease(lease.ID))
	if err != nil {
		return err
	}
	d.compactRevision = leased.Header.Revision
	_, err = client.Txn(ctx).Then(clientv3.OpPut(d.prefix+"000000", ""), clientv3.OpDelete(d.prefix+"000001")).Commit()
	if err != nil {
		return err
	}
	return GetError(client.Compact(ctx, d.compactRevision, clientv3.WithCompactPhysical()))
}

// includeEveryKey extends the baseline to the whole store. Nothing may write between it and the last expectServedBy.
func (d *baselineData) includeEveryKey(ctx context.Context, c *framework.Cluster) {
	GinkgoHelper()
	d.expectServedBy(ctx, c, c.Member(0))
	d.prefix = ""
	d.expected = d.readFrom(ctx, c, c.Member(0))
}

// readFrom reads the keys at the current revision, at compactRevision and just below it.
func (d *baselineData) readFrom(ctx context.Context, c *framework.Cluster, m *framework.Member) (reads []revisionContents) {
	GinkgoHelper()
	for _, revision := range []int64{0, d.compactRevision, d.compactRevision - 1} {
		read := revisionContents{label: "now"}
		if revision != 0 {
			read.label = fmt.Sprint("at revision ", revision)
		}
		Expect(c.Await(ctx, m.String()+" to serve the earlier data", func(ctx context.Context) (err error) {
			read.Contents, err = ReadContents(ctx, m, ContentsQuery{Prefix: d.prefix, Revision: revision})
			if etcdErr := rpctypes.Error(err); errors.Is(etcdErr, rpctypes.ErrCompacted) || errors.Is(etcdErr, rpctypes.ErrFutureRev) {
				read.revisionError, err = etcdErr.Error(), nil
			}
			return err
		})).To(Succeed())
		reads = append(reads, read)
	}
	return reads
}

// expectServedBy checks that the voter m serves the baseline data unchanged.
func (d *baselineData) expectServedBy(ctx context.Context, c *framework.Cluster, m *framework.Member) {
	GinkgoHelper()
	var missing, unexpected []string
	for i, actual := range d.readFrom(ctx, c, m) {
		missing = append(missing, d.expected[i].formatDifference(actual)...)
		unexpected = append(unexpected, actual.formatDifference(d.expected[i])...)
	}
	if len(missing)+len(unexpected) > 0 {
		Fail(fmt.Sprintf("%s does not serve the earlier data as it was written\n  expected: %s\n  seen:     %s", m, summarizeLines(missing), summarizeLines(unexpected)))
	}
}

// formatDifference returns one line for each item of r that other lacks.
func (r revisionContents) formatDifference(other revisionContents) (lines []string) {
	if r.revisionError != "" && r.revisionError != other.revisionError {
		lines = append(lines, r.label+": "+r.revisionError)
	}
	difference := r.Subtract(other.Contents)
	for _, kv := range difference.KeyValues {
		lines = append(lines, fmt.Sprintf("%s: %s=%q, version %d, created at %d, modified at %d, lease %x",
			r.label, kv.Key, kv.Value, kv.Version, kv.CreateRevision, kv.ModRevision, kv.Lease))
	}
	for _, lease := range difference.Leases {
		lines = append(lines, lease.String())
	}
	if r.Revision != other.Revision {
		lines = append(lines, fmt.Sprintf("%s: revision %d", r.label, r.Revision))
	}
	return lines
}

func summarizeLines(lines []string) string {
	switch len(lines) {
	case 0:
		return "nothing else"
	case 1:
		return lines[0]
	}
	return fmt.Sprintf("%s (and %d more differences)", lines[0], len(lines)-1)
}
