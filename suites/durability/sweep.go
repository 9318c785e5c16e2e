package durability

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	. "github.com/onsi/ginkgo/v2"
	. "github.com/onsi/gomega"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/env"
	. "github.com/etcdconform/etcdconform/runner/spec"
)

// checkpoint is the state of the store after one request of a recording.
type checkpoint struct {
	// startPosition and acknowledgedPosition are the recording's positions before the request and after its response.
	startPosition, acknowledgedPosition int
	contents                            Contents
	compactRevision                     int64
}

// listAllowedCheckpoints returns the states that a crash at position may leave: the last acknowledged one, and those
// of later requests that had begun. checkpoints[0] is the state before the first request.
func listAllowedCheckpoints(checkpoints []checkpoint, position int) []checkpoint {
	first, last := 0, 0
	for i, c := range checkpoints {
		if c.acknowledgedPosition <= position {
			first = i
		}
		if c.startPosition < position {
			last = i
		}
	}
	return checkpoints[first : max(first, last)+1]
}

// crashPointSweep records the file operations of a member during consecutive requests, and then boots each crash point.
type crashPointSweep struct {
	cluster *framework.Cluster
	member  *framework.Member
	// isExhaustive adds the crash points with torn and with kept writes to those with lost writes.
	isExhaustive bool
	recording    *framework.DiskRecording
	checkpoints  []checkpoint
	// writeCount makes keys unique. compactRevision is the revision of the last compaction.
	writeCount      int
	compactRevision int64
	// firstValidPosition is the position before which the member need not start.
	firstValidPosition int
	// findKnownDefect, if not nil, returns the code of the known defect that explains a failed crash point, or "".
	findKnownDefect func(framework.CrashPoint, error) (code string)
	reportedCodes   map[string]bool
}

// startRecording starts the recording at a store with these contents.
func (s *crashPointSweep) startRecording(contents Contents) {
	GinkgoHelper()
	s.recording = Must(s.member.RecordDisk())
	s.checkpoints = []checkpoint{{contents: contents, compactRevision: s.compactRevision}}
}

func (s *crashPointSweep) readContents(ctx context.Context) Contents {
	GinkgoHelper()
	return readContents(ctx, s.cluster, s.member, ContentsQuery{})
}

// sendRequest calls request once, since a retry could create a state that has no checkpoint. During a recording it
// adds a checkpoint.
func (s *crashPointSweep) sendRequest(ctx context.Context, request func(*clientv3.Client) error) {
	GinkgoHelper()
	var c checkpoint
	if s.recording != nil {
		c.startPosition = s.recording.Position()
	}
	err := request(s.member.Client())
	if framework.Unanswered(err) {
		env.AbortAsInconclusive(fmt.Sprintf("a request of the recording has no response: %v", err))
	}
	Expect(err).To(Succeed())
	if s.recording != nil {
		c.acknowledgedPosition = s.recording.Position()
		c.contents, c.compactRevision = s.readContents(ctx), s.compactRevision
		s.checkpoints = append(s.checkpoints, c)
	}
}

// putKeys sends count puts. They rewrite three keys in turn, with values of up to six sectors.
func (s *crashPointSweep) putKeys(ctx context.Context, count int) {
	GinkgoHelper()
	for range count {
		s.writeCount++
		key, value := fmt.Sprint("key/", s.writeCount%3), strings.Repeat(fmt.Sprintf("%05d", s.writeCount), 1+s.writeCount*397%600)
		s.sendRequest(ctx, func(client *clientv3.Client) error { return GetError(client.Put(ctx, key, value)) })
	}
}

// requireOperation ends the spec as inconclusive unless the recording has the operation that the sweep is about.
func (s *crashPointSweep) requireOperation(operation framework.DiskOperation, files framework.FileClass) {
	selector := framework.DiskSelector{Operations: operation, Files: files}
	if s.recording.CountOperations(selector) == 0 {
		env.AbortAsInconclusive(fmt.Sprintf("the recording has no %s", selector))
	}
}

// finishAndBootAll records a further write, because a missing sync may show only in later writes, and a graceful stop,
// which commits the database. Then it boots each crash point and checks the store.
func (s *crashPointSweep) finishAndBootAll(ctx context.Context) {
	GinkgoHelper()
	s.putKeys(ctx, 1)
	StopGracefully(ctx, s.member)
	s.checkCrashPoints(s.listCrashPoints(), func(point framework.CrashPoint) error { return s.checkCrashPoint(ctx, point) })
}

// listCrashPoints stops the recording, and returns the crash points to check.
func (s *crashPointSweep) listCrashPoints() []framework.CrashPoint {
	GinkgoHelper()
	const tearCount = 2
	return slices.DeleteFunc(Must(s.recording.Stop(env.NewRand().Uint64(), tearCount)), func(point framework.CrashPoint) bool {
		if point.Position < s.firstValidPosition {
			return !s.isExhaustive || point.Loss == framework.TornWrites // etcd cannot detect every tear in a copied database.
		}
		return !s.isExhaustive && point.Loss != framework.LostWrites
	})
}

// checkCrashPoints calls check for each point. It reports the first point of each known defect and continues, and
// ends the spec at any other failure.
func (s *crashPointSweep) checkCrashPoints(points []framework.CrashPoint, check func(framework.CrashPoint) error) {
	GinkgoHelper()
	env.AddNote(fmt.Sprintf("%d file operations, %d crash points", s.recording.Position(), len(points)))
	s.reportedCodes = map[string]bool{}
	for _, point := range points {
		By("booting after a " + point.String())
		err, code := check(point), ""
		if err == nil {
			continue
		}
		if s.findKnownDefect != nil && !errors.Is(err, framework.ErrCannotJudge) {
			code = s.findKnownDefect(point, err)
		}
		if err = fmt.Errorf("after a %s: %w", point, err); code == "" {
			path := filepath.Join(Must(env.CreateArtifactDirectory()), "file-operations.txt")
			Expect(os.WriteFile(path, []byte(s.recording.String()), 0o644)).To(Succeed())
			Expect(fmt.Errorf("%w\n  file operations: %s", err, path)).To(Succeed())
		} else if !s.reportedCodes[code] {
			s.reportedCodes[code] = true
			env.RecordFinding(NewViolation(code, err))
		}
	}
	By("finishing the sweep")
}

// checkCrashPoint boots a single member from point, and checks its store against the checkpoints.
func (s *crashPointSweep) checkCrashPoint(ctx context.Context, point framework.CrashPoint) error {
	GinkgoHelper()
	allowed := listAllowedCheckpoints(s.checkpoints, point.Position)
	if point.Position >= s.firstValidPosition {
		if err := s.bootCrashPoint(ctx, point); err != nil {
			return err
		}
		return s.checkStore(ctx, allowed)
	}
	Expect(s.member.SpawnFromCrashPoint(ctx, point)).To(Succeed())
	if isServing := s.waitReadyWithShortTimeout(ctx) == nil; !isServing {
		return nil
	}
	return s.compareWithCheckpoints(s.readContents(ctx), allowed)
}

// waitReadyWithShortTimeout is AwaitReady with a timeout in which an idle machine boots a member several times.
func (s *crashPointSweep) waitReadyWithShortTimeout(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 400*time.Millisecond)
	defer cancel()
	return s.member.AwaitReady(ctx)
}

// errNoVoters is the result of a boot on a WAL that has no committed entry, and so no voter that could campaign.
var errNoVoters = errors.New("the member restarted with an empty membership, and does not serve")

var emptyRestartPattern = regexp.MustCompile(`(?s)"restarting local member".*newRaft \w+ \[peers: \[\], term: \d+, commit: 0,`)

// bootCrashPoint starts the member from point and waits until it serves. It returns errNoVoters early, so that each
// such point does not cost a whole timeout.
func (s *crashPointSweep) bootCrashPoint(ctx context.Context, point framework.CrashPoint) error {
	logOffset := len(s.member.Logs())
	if err := s.member.SpawnFromCrashPoint(ctx, point); err != nil {
		return err
	}
	for deadline := time.Now().Add(s.cluster.Config().Patience()); s.findKnownDefect != nil && time.Now().Before(deadline); {
		if err := s.waitReadyWithShortTimeout(ctx); err == nil || !s.member.Running() || ctx.Err() != nil {
			return err
		}
		if emptyRestartPattern.MatchString(s.member.Logs()[logOffset:]) {
			return errNoVoters
		}
	}
	return s.member.AwaitReady(ctx)
}

func (s *crashPointSweep) compareWithCheckpoints(actual Contents, allowed []checkpoint) error {
	if slices.ContainsFunc(allowed, func(c checkpoint) bool { return CompareContents(c.contents, actual) == nil }) {
		return nil
	}
	err := fmt.Errorf("compared with the last acknowledged state, %s %w", s.member, CompareContents(allowed[0].contents, actual))
	if actual.Revision < allowed[0].contents.Revision {
		return fmt.Errorf("%w; so an acknowledged write is lost", err)
	}
	return err
}

// checkStore returns nil if the member is in one of the allowed states, and accepts the next write.
func (s *crashPointSweep) checkStore(ctx context.Context, allowed []checkpoint) error {
	GinkgoHelper()
	actual, client := s.readContents(ctx), s.member.Client()
	if err := s.compareWithCheckpoints(actual, allowed); err != nil {
		return err
	}
	if revision := allowed[0].compactRevision; revision > 0 {
		err := RetryOnTransientError(ctx, s.cluster, func(ctx context.Context) error {
			return GetError(client.Get(ctx, "key", clientv3.WithRev(revision-1)))
		})
		if !errors.Is(err, rpctypes.ErrCompacted) {
			return errors.Join(fmt.Errorf("%s has lost the acknowledged compaction at revision %d", s.member, revision), err)
		}
	}
	// The condition prevents a second write by a retry.
	response := RetryIdempotentCall(ctx, s.cluster, func(ctx context.Context) (*clientv3.TxnResponse, error) {
		return client.Txn(ctx).If(clientv3.Compare(clientv3.Version("next"), "=", 0)).Then(clientv3.OpPut("next", "v")).Commit()
	})
	if response.Header.Revision != actual.Revision+1 {
		return fmt.Errorf("%s is at revision %d, but its next write has revision %d", s.member, actual.Revision, response.Header.Revision)
	}
	return nil
}
