// Package env gives a spec access to its run: the binaries under test, clusters, the seed and the artifact directory.
// Its functions work only inside a spec that runner.RunMain or runner.RunSuite runs.
package env

import (
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"os"

	"github.com/onsi/ginkgo/v2/types"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/runner/internal/labels"
	"github.com/etcdconform/etcdconform/runner/internal/outcome"
	"github.com/etcdconform/etcdconform/runner/internal/session"
)

// AbortAsInconclusive ends the spec with the state `error`. Use it when the spec applies, but a fault or another
// precondition did not take effect.
func AbortAsInconclusive(reason string) {
	session.Current().Fail(outcome.ListFindings(fmt.Errorf("%w: %s", framework.ErrCannotJudge, reason)), 1)
}

// RecordFinding records err as a failed assertion would, and lets the spec continue. It does nothing if err is nil.
// Use it for a known defect, so that the checks after it still run.
func RecordFinding(err error) {
	if err != nil {
		session.Current().RecordFindings(outcome.ListFindings(err), types.NewCodeLocation(1).String())
	}
}

// AddNote adds a fact to the spec's entry in the report, in any state.
func AddNote(note string) { session.Current().AddNote(note) }

// DeferUntilClustersClosed calls release after the spec's clusters have closed. Use it for files that members read,
// such as certificates: Ginkgo's DeferCleanup runs while the members are still alive.
func DeferUntilClustersClosed(release func() error) {
	session.Current().DeferUntilClustersClosed(release)
}

// Seed is the seed of the run.
func Seed() int64 { return session.Current().Job.Seed }

// NewRand returns a generator that yields the same numbers for the same seed and spec.
func NewRand() *rand.Rand {
	hash := fnv.New64a()
	hash.Write([]byte(session.Current().Labels.Values(labels.ID)[0]))
	return rand.New(rand.NewPCG(uint64(Seed()), hash.Sum64()))
}

// CreateArtifactDirectory creates the directory for files that explain a failure, and returns its path. The directory
// is published with the report, so never put a private key there.
func CreateArtifactDirectory() (string, error) {
	directory := session.Current().Job.ArtifactDirectory
	return directory, os.MkdirAll(directory, 0o755)
}
