package clusterhistory

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/bbolt"

	"github.com/etcdconform/etcdconform/fixtures"
	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/runner/env"
)

// AcceptsLegacyData reports whether version belongs to etcd 3.5. That is the only minor that opens the data of 3.4, and
// that stores a membership in its database without reading it.
func AcceptsLegacyData(version binaries.Version) bool {
	return version.Has(fixtures.ConfStateInDatabase) && !version.Has(fixtures.MembershipFromDatabase)
}

// EditDatabase stops a member, edits its database and starts it again.
func EditDatabase(ctx context.Context, c *framework.Cluster, m *framework.Member, edit func(*bbolt.Tx) error) {
	GinkgoHelper()
	AppendLogEntries(ctx, c)
	Expect(m.Stop(ctx)).To(Succeed())
	db, err := bbolt.Open(filepath.Join(m.DataDir, "member", "snap", "db"), 0o600, &bbolt.Options{Timeout: time.Second})
	if err == nil {
		err = errors.Join(db.Update(edit), db.Close())
	}
	if err != nil {
		env.AbortAsInconclusive(fmt.Sprintf("editing the database of %s: %v", m, err))
	}
	Expect(m.Start(ctx)).To(Succeed())
}

// NewRemovedMemberEdit adds the record of a former member with the URLs of m, as a restore by etcd 3.4 leaves one.
func NewRemovedMemberEdit(m *framework.Member) func(*bbolt.Tx) error {
	return NewMemberRecordEdit(0xdead, m, false)
}

// NewMemberRecordEdit writes a member record with this id and role, and with the name and URLs of m.
func NewMemberRecordEdit(id uint64, m *framework.Member, learner bool) func(*bbolt.Tx) error {
	return func(tx *bbolt.Tx) error {
		record, err := json.Marshal(struct {
			ID         uint64   `json:"id"`
			PeerURLs   []string `json:"peerURLs"`
			IsLearner  bool     `json:"isLearner,omitempty"`
			Name       string   `json:"name"`
			ClientURLs []string `json:"clientURLs"`
		}{id, []string{m.PeerURL()}, learner, m.Name, []string{m.ClientURL()}})
		if err != nil {
			return err
		}
		members, err := tx.CreateBucketIfNotExists([]byte("members"))
		if err != nil {
			return err
		}
		return members.Put(fmt.Appendf(nil, "%x", id), record)
	}
}

// DeleteConfState removes the raft configuration, which etcd 3.4 does not write to its database.
func DeleteConfState(tx *bbolt.Tx) error {
	meta, err := tx.CreateBucketIfNotExists([]byte("meta"))
	if err != nil {
		return err
	}
	return meta.Delete([]byte("confState"))
}
