//go:build unix

package upgradecheck_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/settings"
	"github.com/etcdconform/etcdconform/runner/spec"
)

// damageCommand makes the test binary damage the database of the member whose flags follow.
const damageCommand = "damage-database"

func editDatabase(directory string, edit func(*bbolt.Tx) error) error {
	db, err := bbolt.Open(filepath.Join(directory, "member", "snap", "db"), 0o600, nil)
	if err != nil {
		return err
	}
	return errors.Join(db.Update(edit), db.Close())
}

// damageDatabase changes a value and a lease's TTL, deletes a user, and prints the records in each form that etcd has.
func damageDatabase(flags []string) {
	for _, flag := range flags {
		directory, isDataDirectory := strings.CutPrefix(flag, "--data-dir=")
		if !isDataDirectory {
			continue
		}
		err := editDatabase(directory, func(tx *bbolt.Tx) error {
			keys, leases, users := tx.Bucket([]byte("key")), tx.Bucket([]byte("lease")), tx.Bucket([]byte("authUsers"))
			revision, record := keys.Cursor().First()
			entry, _ := json.Marshal(map[string]string{"level": "warn", "msg": fmt.Sprintf("damaging %q", record), "user": string(users.Get([]byte("root")))})
			fmt.Printf("%s\n%s\n%x\n", entry, record, record)
			damaged := bytes.Clone(record)
			damaged[len(damaged)-1]++
			leaseID, lease := leases.Cursor().First()
			return errors.Join(keys.Put(revision, damaged), leases.Put(leaseID, append(bytes.Clone(lease), 0x10, 0x7f)), users.Delete([]byte(secret)))
		})
		if err != nil {
			panic(err)
		}
	}
}

// etcd logs each request here, and so does the defective release. waitForExit checks that none reaches the evidence.
func TestChangedDataFailsWithoutRevealingIt(t *testing.T) {
	t.Parallel()
	executable, err := os.Executable()
	require.NoError(t, err)
	defective := writeFile(t, "etcd", fmt.Sprintf(`#!/bin/sh
case "$*" in *--data-dir=/*.etcd*) '%s' %s "$@" || exit ;; esac
exec '%s' "$@"
`, executable, damageCommand, resolveBinary(t, "3.6").Path))
	directory := stopCluster(t, startCluster(t, "3.5", framework.Config{}))[0]
	config := writeFile(t, "etcd.env", "ETCD_EXPERIMENTAL_WARNING_APPLY_DURATION=1ns\nETCD_LOG_LEVEL=debug\n")
	run := startGate(t, "--from", "3.5", "--to", defective, "--data", directory, "--config", config).waitForExit(1,
		"serves 2 keys as before, but their content differs", "serves 0 leases, but there were 1", "serves 2 users and roles, but there were 3",
		"differ from those that the leader had", "stores other users, passwords or roles")
	log := run.readFile("evidence/rolling.to-3.6/m0.log")
	require.Contains(t, log, "damaging")
	require.Contains(t, log, "apply request took too long")
}

func TestObstaclesInDataAndConfigurationFail(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	c := startCluster(t, "3.5", framework.Config{Settings: settings.Values{"enable-v2": "true"}})
	m := c.Member(0)
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, m.HTTPURL()+"/v2/keys/"+secret+"?value="+secret, nil)
	require.NoError(t, err)
	response, err := m.HTTP().Do(request)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusCreated, response.StatusCode)
	require.NoError(t, spec.GetError(pb.NewMaintenanceClient(m.Conn()).Alarm(ctx, &pb.AlarmRequest{Action: pb.AlarmRequest_ACTIVATE, MemberID: m.ID(), Alarm: pb.AlarmType_CORRUPT})))
	require.NoError(t, m.Stop(ctx))

	config := writeFile(t, "etcd.env", "ETCD_ENABLE_V2=true\nETCD_QUOTA_BACKEND_BYTES=16384\nETCD_CORRUPT_CHECK_TIME=1h\n")
	run := startGate(t, "--from", "3.5", "--to", "3.6", "--data", m.DataDir, "--config", config).waitForExit(1,
		"requests for v2 content", "disallowed v2 WAL", "the alarm CORRUPT is raised", "of the quota of 16 KiB", "ETCD_ENABLE_V2 is ineffective", "ETCD_CORRUPT_CHECK_TIME is ineffective")
	require.Equal(t, []string{
		"rolling.to-3.6 failed", "rollback.binaries.to-3.5 unavailable", "rollback.downgrade-api.to-3.5 not-run", "rollback.restore.to-3.5 passed",
	}, run.listRouteResults())
}

func TestDamagedSnapshotNamesTheDefects(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "3.5", framework.Config{})
	m := c.Member(0)
	require.NoError(t, editDatabase(stopCluster(t, c)[0], func(tx *bbolt.Tx) error {
		members := tx.Bucket([]byte("members"))
		return errors.Join(members.Put(fmt.Appendf(nil, "%x", m.ID()), fmt.Appendf(nil, `{"id":%d,"isLearner":true}`, m.ID())), members.Put([]byte("5"), []byte(`{"id":5}`)))
	}))
	content, err := os.ReadFile(filepath.Join(m.DataDir, "member", "snap", "db"))
	require.NoError(t, err)
	checksum := sha256.Sum256(content)
	startGate(t, "--from", "3.5", "--to", "3.6", "--snapshot", writeFile(t, "backup.db", string(content)+string(checksum[:]))).waitForExit(1,
		"19557, fixed in 3.5.20", "20967, fixed in 3.5.26", "A snapshot cannot show")
}
