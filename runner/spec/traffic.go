package spec

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"sync"

	"github.com/onsi/ginkgo/v2"
	"google.golang.org/grpc"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/history"
	"github.com/etcdconform/etcdconform/runner/env"
)

// Traffic is a recorded workload that runs in the background against the running voters.
type Traffic struct {
	cluster        *framework.Cluster
	workload       history.Workload
	recorder       *history.Recorder
	user, password string
	dialOptions    []grpc.DialOption

	mu      sync.Mutex
	conns   map[*framework.Member]grpc.ClientConnInterface
	dialErr error
}

// TrafficOption changes the workload of StartTraffic.
type TrafficOption func(*Traffic)

// WithCompaction makes the traffic compact, which affects every key in the cluster.
func WithCompaction() TrafficOption { return func(t *Traffic) { t.workload.Compaction = true } }

// WithExpiry gives some of the traffic's leases a TTL of 2 s.
func WithExpiry() TrafficOption { return func(t *Traffic) { t.workload.Expiry = true } }

// WithProgress makes the traffic's watches request progress and resume from it.
func WithProgress() TrafficOption { return func(t *Traffic) { t.workload.Progress = true } }

// WithRate sets the calls per second of all clients together, or history.Unthrottled. The default is 100.
func WithRate(perSecond int) TrafficOption { return func(t *Traffic) { t.workload.Rate = perSecond } }

// WithWriters sets the number of concurrent clients. The default is 6.
func WithWriters(count int) TrafficOption { return func(t *Traffic) { t.workload.Clients = count } }

// UnderPrefix sets the key prefix, which the user must be allowed to read and write. The default is "/history/".
func UnderPrefix(prefix string) TrafficOption { return func(t *Traffic) { t.workload.Prefix = prefix } }

// AsUser logs in with a password whenever auth is on. Unless the user is root, compactions and hashes go through
// the harness's own connection, whose certificate names root.
func AsUser(name, password string) TrafficOption {
	return func(t *Traffic) { t.user, t.password = name, password }
}

// StartTraffic starts a workload that is seeded from the run's seed. It stops in Verify, or when the spec ends.
func StartTraffic(c *framework.Cluster, options ...TrafficOption) *Traffic {
	t := &Traffic{cluster: c, conns: map[*framework.Member]grpc.ClientConnInterface{}}
	t.workload = history.Workload{Members: t.listMembers, Seed: env.NewRand().Int64()}
	for _, option := range options {
		option(t)
	}
	t.recorder = history.Start(t.workload)
	ginkgo.DeferCleanup(t.recorder.Stop)
	return t
}

// Flows waits until five writes that start after this call are acknowledged, and a watch has delivered them.
// Call it to check that the cluster serves requests, and before a compaction from outside the traffic.
func (t *Traffic) Flows(ctx context.Context) error {
	ctx, cancel := t.withWaitTimeout(ctx)
	defer cancel()
	if err := t.recorder.Flows(ctx); err != nil {
		return fmt.Errorf("waiting for traffic to flow: %w", err)
	}
	return nil
}

// Verify stops the traffic, reads the final state of every running member, and checks the whole history. The error
// has one finding for each violation. If all are known races, it records them with their rates and returns nil, so
// that the spec continues. Heal the cluster first, and call Verify once.
func (t *Traffic) Verify(ctx context.Context) error {
	finishCtx, cancel := t.withWaitTimeout(ctx)
	defer cancel()
	record := t.recorder.Finish(finishCtx)
	violations, undecidedErr := history.ListViolations(ctx, record)
	var failures, races []error
	for _, violation := range violations {
		finding := NewRaceViolation(violation.Code(), violation.Occurrences, violation.Trials, violation)
		if violation.Trials > 0 {
			races = append(races, finding)
		} else {
			failures = append(failures, finding)
		}
	}
	if undecidedErr != nil {
		failures = append(failures, fmt.Errorf("%w: %w", framework.ErrCannotJudge, undecidedErr))
	}
	checkErr := errors.Join(slices.Concat(failures, races, []error{t.dialErr})...)
	if checkErr == nil {
		return nil
	}
	checkErr = fmt.Errorf("%w%s", checkErr, t.saveHistory(record, checkErr))
	if len(failures) == 0 && t.dialErr == nil {
		env.RecordFinding(checkErr)
		return nil
	}
	return checkErr
}

// saveHistory writes record to the artifact directory, and returns the lines to append to each finding.
func (t *Traffic) saveHistory(record *history.History, checkErr error) string {
	directory, err := env.CreateArtifactDirectory()
	// A spec may have several histories, each with its own prefix.
	directory = filepath.Join(directory, "history-"+path.Base(record.Prefix))
	if err == nil {
		err = record.Save(directory, checkErr)
	}
	if err != nil {
		return "\n  the history could not be saved: " + err.Error()
	}
	return fmt.Sprintf("\n  members:  %v\n  history:  %s", t.cluster.Members(), directory)
}

func (t *Traffic) withWaitTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := t.cluster.Config().Patience()
	return context.WithTimeoutCause(ctx, timeout, fmt.Errorf("gave up after %s", timeout))
}

func (t *Traffic) listMembers() []history.Member {
	var members []history.Member
	voters := t.cluster.Voters()
	for _, m := range t.cluster.Running() {
		conn, err := t.getConn(m)
		if err != nil {
			continue // Verify reports it.
		}
		member := history.Member{Name: m.Name, Conn: conn, Learner: !slices.Contains(voters, m), Alone: len(voters) == 1}
		if t.user != "root" {
			member.Admin = m.Conn()
		}
		members = append(members, member)
	}
	return members
}

func (t *Traffic) getConn(m *framework.Member) (grpc.ClientConnInterface, error) {
	if t.user == "" && t.dialOptions == nil {
		return m.Conn(), nil
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.conns[m] == nil {
		conn, err := m.Dial(t.dialOptions...)
		if err != nil {
			t.dialErr = fmt.Errorf("%w: connecting to %s: %w", framework.ErrCannotJudge, m, err)
			return nil, err
		}
		t.conns[m] = conn
		if t.user != "" {
			t.conns[m] = history.LogIn(conn, t.user, t.password)
		}
	}
	return t.conns[m], nil
}
