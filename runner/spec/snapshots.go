package spec

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/env"
)

const (
	catchUpSetting = "snapshot-catchup-entries"
	// defaultCatchUpEntries is how many entries etcd keeps behind a snapshot when it has no setting for that.
	defaultCatchUpEntries = 5000
)

// WithFrequentSnapshots makes a cluster take raft snapshots often and keep little log behind them, for WriteUntilLogCompacted.
func WithFrequentSnapshots(config framework.Config) framework.Config {
	config.Settings, _ = settings.Values{"snapshot-count": "20"}.MergeOverrides(config.Settings)
	config.Tailor = func(binary binaries.Binary, values settings.Values) settings.Values {
		if short := (settings.Values{catchUpSetting: "10"}); env.AcceptsSettings(binary, short) {
			values, _ = values.MergeOverrides(short)
		} else {
			// Thousands of writes are needed then, and a snapshot every few of them would be slow.
			values["snapshot-count"] = "500"
		}
		return values
	}
	return config
}

// WriteUntilLogCompacted writes under "outrun/" until the leader of a WithFrequentSnapshots cluster no longer has the log that a member
// which is now down, or not yet started, would need. Kill or isolate that member: a paused one is sent the entries.
// A leader keeps its log for 30 s after it has sent a snapshot.
func WriteUntilLogCompacted(ctx context.Context, c *framework.Cluster) error {
	leader, err := c.Leader(ctx)
	if err != nil {
		return err
	}
	// The log is compacted when a snapshot is taken, which lags the writes; hence two rounds.
	writes := 40
	if !env.AcceptsSettings(leader.Binary, settings.Values{catchUpSetting: "10"}) {
		writes = defaultCatchUpEntries/2 + 600
	}
	put := func(ctx context.Context, key string) error { return PutWithRetry(ctx, c, leader, key, "x") }
	return errors.Join(writeConcurrently(ctx, "outrun/", writes, put), writeConcurrently(ctx, "outrun/", writes, put))
}

// AwaitSnapshot waits until a member has received a raft snapshot since it last started, and serves again.
// If it catches up without one, the error is framework.ErrCannotJudge.
func AwaitSnapshot(ctx context.Context, c *framework.Cluster, m *framework.Member) error {
	leader, err := c.Leader(ctx)
	if err != nil {
		return err
	}
	head, err := leader.Status(ctx)
	if err != nil {
		return err
	}
	return c.Await(ctx, m.String()+" to catch up by snapshot", func(ctx context.Context) error {
		status, err := m.Status(ctx)
		if err != nil {
			return err
		}
		// The applied index is unsuitable: etcd does not update it when it applies a snapshot.
		if status.Header.Revision < head.Header.Revision {
			return fmt.Errorf("it is at revision %d of %d", status.Header.Revision, head.Header.Revision)
		}
		metrics, err := m.Metrics(ctx)
		if err != nil {
			return err
		}
		if metrics.Sum("etcd_snap_db_save_total_duration_seconds") == 0 {
			return framework.NewPermanentError(fmt.Errorf("%w: it caught up from the log", framework.ErrCannotJudge))
		}
		return nil
	})
}

// ReadStoredMembership reads the membership in a snapshot of the member's database. On 3.5 the member list comes
// from elsewhere, and hides damage to this one until the next upgrade.
func ReadStoredMembership(ctx context.Context, m *framework.Member) (list framework.Membership, err error) {
	path, err := m.SaveSnapshot(ctx)
	if err != nil {
		return nil, err
	}
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true})
	if err != nil {
		return nil, fmt.Errorf("opening the snapshot of %s: %w", m, err)
	}
	defer db.Close()
	err = db.View(func(tx *bbolt.Tx) error {
		bucket := tx.Bucket([]byte("members"))
		if bucket == nil {
			return fmt.Errorf("the snapshot of %s has no members bucket", m)
		}
		return bucket.ForEach(func(_, record []byte) error {
			stored := &pb.Member{}
			list = append(list, stored)
			return json.Unmarshal(record, stored)
		})
	})
	return list, err
}
