package recovery

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"net/http"
	"strings"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

func registerHashSpecs() {
	It("The hash of the history is the one that other releases compute, at each revision and after compactions", ID("recovery.hashes.history"), func(ctx SpecContext) {
		c := env.StartCluster(ctx, framework.Config{Settings: settings.Values{"auto-compaction-retention": "0"}})
		m := c.Member(0)
		populateStore(ctx, c, m, "")
		putRevision := putKey(ctx, c, m, "k", "v")
		deleteRevision := deleteKeys(ctx, c, m, "rewritten")
		putKey(ctx, c, m, "rewritten", "again")
		deleteKeys(ctx, c, m, "", clientv3.WithFromKey())
		revision := putKey(ctx, c, m, "last", "v")
		for _, compactRevision := range []int64{-1, putRevision, deleteRevision} {
			if compactRevision > 0 {
				compact(ctx, c, m, compactRevision, clientv3.WithCompactPhysical())
			}
			records := readHistoryRecords(Must(m.SaveSnapshot(ctx)))
			for hashRevision := max(1, compactRevision+1); hashRevision <= revision; hashRevision++ {
				response := Must(requestHash(ctx, m, hashRevision))
				description := fmt.Sprintf("at revision %d after the compaction at %d", hashRevision, compactRevision)
				Expect(response.Hash).To(Equal(hashHistory(records, compactRevision, hashRevision)), "the hash %s", description)
				Expect([]int64{response.CompactRevision, response.Header.Revision}).To(Equal([]int64{compactRevision, revision}), "the compaction revision and the header's revision %s", description)
				if m.Version().Has(fixtures.HashRevision) {
					Expect(response.HashRevision).To(Equal(hashRevision), "the hash revision %s", description)
				}
			}
			Expect(Must(requestHash(ctx, m, 0)).Hash).To(Equal(hashHistory(records, compactRevision, revision)), "the hash at revision 0, which means the newest")
		}
	})

	It("The hash of the database changes with its keys and values, and not with the raft index or term", ID("recovery.hashes.database"), func(ctx SpecContext) {
		c := env.StartCluster(ctx, framework.Config{})
		m := c.Member(0)
		Expect(c.AwaitStorageVersion(ctx, m.Version().MajorMinor())).To(Succeed())
		putKey(ctx, c, m, "k", "sound")
		original := hashDatabase(ctx, c, m)
		killAndRestart(ctx, m)
		Expect(hashDatabase(ctx, c, m)).To(Equal(original), "the hash after a restart")

		// An alarm is stored as a key with an empty value.
		maintenance := pb.NewMaintenanceClient(m.Conn())
		Must(maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: 1}))
		Expect(hashDatabase(ctx, c, m)).NotTo(Equal(original), "the hash with an alarm")
		Must(maintenance.Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_DEACTIVATE, Alarm: pb.AlarmType_NOSPACE, MemberID: 1}))
		Expect(hashDatabase(ctx, c, m)).To(Equal(original), "the hash after the alarm is disarmed")
		Expect(m.AlterValue("k", "wrong")).To(Succeed())
		Expect(m.Start(ctx)).To(Succeed())
		Expect(hashDatabase(ctx, c, m)).NotTo(Equal(original), "the hash with an altered value")
	})

	It("A member gives its peers the hash of a revision, or the reason why it cannot", ID("recovery.hashes.peer-api"), NeedsMutualTLS, func(ctx SpecContext) {
		c := env.StartCluster(ctx, framework.Config{})
		m := c.Member(0)
		compactedRevision := putKey(ctx, c, m, "k", "1")
		compact(ctx, c, m, putKey(ctx, c, m, "k", "2"), clientv3.WithCompactPhysical())
		hashRevision, revision := putKey(ctx, c, m, "k", "3"), putKey(ctx, c, m, "k", "4")
		expected := Must(requestHash(ctx, m, hashRevision))
		clusterID := fmt.Sprintf("%x", expected.Header.ClusterId)
		formatBody := func(revision int64) string { return fmt.Sprintf(`{"revision":%d}`, revision) }

		// Older releases send no cluster id.
		for _, senderClusterID := range []string{clusterID, ""} {
			response := requestPeerHash(ctx, m, http.MethodGet, senderClusterID, formatBody(hashRevision))
			Expect(response.Status).To(Equal(http.StatusOK), "the status for the cluster id %q: %s", senderClusterID, response.Body)
			Expect(response.Header.Get("Content-Type")).To(Equal("application/json"))
			Expect(response.Header.Get(clusterIDHeader)).To(Equal(clusterID))
			actual := &pb.HashKVResponse{}
			Expect(json.Unmarshal([]byte(response.Body), actual)).To(Succeed())
			Expect(actual).To(And(
				HaveField("Hash", expected.Hash), HaveField("CompactRevision", expected.CompactRevision),
				HaveField("HashRevision", expected.HashRevision), HaveField("Header.Revision", revision),
			), "the response to a peer, compared with that to a client")
		}
		for _, test := range []struct {
			method, clusterID, body string
			status                  int
			// message is the text by which a peer recognizes the error.
			message string
		}{
			{http.MethodGet, clusterID, formatBody(compactedRevision), http.StatusBadRequest, "mvcc: required revision has been compacted"},
			{http.MethodGet, clusterID, formatBody(revision + 1), http.StatusBadRequest, "mvcc: required revision is a future revision"},
			{http.MethodGet, "1", formatBody(revision), http.StatusPreconditionFailed, "cluster ID mismatch"},
			{http.MethodGet, clusterID, "{", http.StatusBadRequest, ""},
			{http.MethodPost, clusterID, formatBody(revision), http.StatusMethodNotAllowed, ""},
		} {
			response := requestPeerHash(ctx, m, test.method, test.clusterID, test.body)
			Expect(response).To(And(HaveField("Status", test.status), HaveField("Body", ContainSubstring(test.message))),
				"the response to %s %s with the cluster id %s", test.method, test.body, test.clusterID)
			if test.status == http.StatusMethodNotAllowed {
				Expect(response.Header.Get("Allow")).To(Equal(http.MethodGet))
			}
		}
	})

	It("Maintenance responses identify the cluster, the member, its term, its revision and its storage version", ID("recovery.maintenance.headers"), func(ctx SpecContext) {
		c := env.StartCluster(ctx, framework.Config{})
		m := c.Member(0)
		Expect(c.AwaitStorageVersion(ctx, m.Version().MajorMinor())).To(Succeed())
		compactRevision := putKey(ctx, c, m, "k", "1")
		compact(ctx, c, m, compactRevision, clientv3.WithCompactPhysical())
		expected, maintenance := commitOps(ctx, c, m, clientv3.OpPut("k", "2")).Header, pb.NewMaintenanceClient(m.Conn())
		headers := map[string]*pb.ResponseHeader{
			"Status":                 Must(maintenance.Status(ctx, &pb.StatusRequest{})).Header,
			"Hash":                   Must(maintenance.Hash(ctx, &pb.HashRequest{})).Header,
			"HashKV":                 Must(requestHash(ctx, m, 0)).Header,
			"HashKV of a compaction": Must(requestHash(ctx, m, compactRevision)).Header,
			"Alarm":                  Must(maintenance.Alarm(ctx, &pb.AlarmRequest{})).Header,
		}
		if m.Version().Has(fixtures.Downgrade) {
			target := fmt.Sprintf("%d.%d", m.Version().Major, m.Version().Minor-1)
			headers["Downgrade"] = Must(maintenance.Downgrade(ctx, &pb.DowngradeRequest{Action: pb.DowngradeRequest_VALIDATE, Version: target})).Header
		}
		for call, header := range headers {
			Expect(proto.Equal(header, expected)).To(BeTrue(), "the header of %s is {%v}, but must be {%v}", call, header, expected)
		}

		if m.Version().Has(fixtures.StorageVersion) {
			stream := Must(maintenance.Snapshot(ctx, &pb.SnapshotRequest{}))
			chunk, err := stream.Recv()
			for ; err == nil; chunk, err = stream.Recv() {
				Expect(chunk.Version).To(Equal(m.Version().MajorMinor()+".0"), "the storage version in a chunk of a snapshot")
			}
			Expect(err).To(MatchError(io.EOF))
		}
	})
}

const clusterIDHeader = "X-Etcd-Cluster-ID"

// requestPeerHash sends the request of the corruption checks to the peer port of m.
func requestPeerHash(ctx context.Context, m *framework.Member, method, clusterID, body string) framework.Response {
	GinkgoHelper()
	request := Must(http.NewRequestWithContext(ctx, method, m.DirectPeerURL()+"/members/hashkv", strings.NewReader(body)))
	if clusterID != "" {
		request.Header.Set(clusterIDHeader, clusterID)
	}
	return Must(SendHTTPRequest(request, Must(m.PeerFiles.LoadClientTLSConfig())))
}

// historyRecord is one put or deletion in the key bucket.
type historyRecord struct {
	key        string
	revision   int64
	isDeletion bool
	// content is the bucket's key followed by its value.
	content []byte
}

func readHistoryRecords(databasePath string) (records []historyRecord) {
	GinkgoHelper()
	viewDatabase(databasePath, func(tx *bbolt.Tx) {
		Expect(tx.Bucket(keyBucket).ForEach(func(key, value []byte) error {
			var kv mvccpb.KeyValue
			err := proto.Unmarshal(value, &kv)
			records = append(records, historyRecord{string(kv.Key), int64(binary.BigEndian.Uint64(key)), len(key) > revisionBytes, bytes.Join([][]byte{key, value}, nil)})
			return err
		})).To(Succeed())
	})
	return records
}

// hashHistory computes the hash that members of all releases must agree on, or else the corruption checks raise a false
// alarm during an upgrade. It covers the records up to revision. Of those up to compactRevision, it covers only the ones
// that are current at revision or, if no key exists then, all puts.
func hashHistory(records []historyRecord, compactRevision, revision int64) uint32 {
	currentPositions := map[string]int{}
	for position, record := range records {
		if record.revision > revision {
			records = records[:position]
			break
		}
		if currentPositions[record.key] = position; record.isDeletion {
			delete(currentPositions, record.key)
		}
	}
	hash := crc32.Checksum(keyBucket, castagnoliTable)
	for position, record := range records {
		currentPosition, exists := currentPositions[record.key]
		if record.revision > compactRevision || exists && position == currentPosition || len(currentPositions) == 0 && !record.isDeletion {
			hash = crc32.Update(hash, castagnoliTable, record.content)
		}
	}
	return hash
}
