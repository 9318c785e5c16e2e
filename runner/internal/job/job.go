// Package job is the input of a spec's process: the binaries under test, the seed and the user's configuration.
package job

import (
	"cmp"
	"os"

	"github.com/etcdconform/etcdconform/framework"
	"github.com/etcdconform/etcdconform/framework/binaries"
	"github.com/etcdconform/etcdconform/framework/container"
	"github.com/etcdconform/etcdconform/framework/settings"
)

// Job is all that one spec needs to know of the run.
type Job struct {
	// Subject is the etcd under test. With Store, it has only a version.
	Subject binaries.Binary `json:"subject"`
	// AuxiliaryBinaries holds the binaries that specs use beside the subject.
	AuxiliaryBinaries map[Role]AuxiliaryBinary `json:"others,omitempty"`
	// Seed determines every random choice.
	Seed int64 `json:"seed"`
	// Settings come from the user's configuration, and each spec's own settings override them.
	Settings settings.Values `json:"settings,omitempty"`
	// Shape is the TLS and listener layout of the user's configuration.
	Shape settings.Shape `json:"shape,omitzero"`
	// Store, if not nil, is a running store to test instead of clusters started from Subject.
	Store *Store `json:"store,omitempty"`
	// ArtifactDirectory is where a spec that does not pass saves its files. It is created on demand.
	ArtifactDirectory string `json:"evidence"`
	// KeepArtifacts saves logs and data directories in any state.
	KeepArtifacts bool `json:"keep,omitempty"`
	// UpgradeDirectory is set only by check-upgrade. It holds the plan of the check, from which its specs are declared.
	UpgradeDirectory string `json:"upgradeDirectory,omitempty"`
}

// GetDefaultSource returns the source of the subject when no flag names one: ETCDCONFORM_ETCD, or else "embedded".
func GetDefaultSource() string { return cmp.Or(os.Getenv("ETCDCONFORM_ETCD"), "embedded") }

// Role names a binary by its relation to the subject.
type Role string

// The roles that a spec can ask for. Each pinned minor, such as "3.5", is a role too.
const (
	From        Role = "from"
	To          Role = "to"
	OtherPatch  Role = "other-patch"
	Baseline    Role = "baseline"
	Etcdutl     Role = "etcdutl"
	FromEtcdutl Role = "from-etcdutl"
	Etcdctl     Role = "etcdctl"
)

// AuxiliaryBinary is the binary in a role, or why there is none. Exactly one field is set.
type AuxiliaryBinary struct {
	// Binary is the binary in the role.
	Binary binaries.Binary `json:"binary,omitzero"`
	// AbsentReason says why the role does not exist for this subject. Specs that use it are skipped.
	AbsentReason string `json:"absent,omitempty"`
	// FetchError says why the binary could not be obtained. Specs that use it are errors.
	FetchError string `json:"unavailable,omitempty"`
}

// Store is an etcd-compatible store that is already running.
type Store struct {
	// Endpoints are the client URLs.
	Endpoints []string `json:"endpoints"`
	// CACert, Cert and Key are the paths of the TLS files. Each may be empty.
	CACert string `json:"cacert,omitempty"`
	Cert   string `json:"cert,omitempty"`
	Key    string `json:"key,omitempty"`
	// Disposable allows calls that reach beyond the spec's own keys, such as compaction.
	Disposable bool `json:"disposable,omitempty"`
	// IsEtcd is set if the store is etcd itself. Known defects do not apply to a store that only claims etcd's version.
	IsEtcd bool `json:"isEtcd,omitempty"`
	// Quota limits the run's writes. It is nil if the store has no quota.
	Quota *Quota `json:"quota,omitempty"`
}

// Quota is the limit on the database size of a running store.
type Quota struct {
	// Bytes is the lowest quota of the endpoints.
	Bytes int64 `json:"bytes"`
	// Source says how Bytes was determined.
	Source string `json:"source"`
	// InitialSizeBytes is the largest database size of the endpoints at the start of the run.
	InitialSizeBytes int64 `json:"initialSizeBytes"`
	// ReservationFile is the path of the file in which the run's spec processes reserve space.
	ReservationFile string `json:"reservationFile"`
}

// InContainers reports whether members run as containers, which they all do if any binary is an image.
func (j Job) InContainers() bool { return j.Image() != "" }

// Runtime is where members run. It is nil for local processes.
func (j Job) Runtime() framework.Runtime {
	if !j.InContainers() {
		return nil
	}
	return container.Runtime{Base: j.Image()}
}

// Image is the subject's image, or else that of --from, --to or --baseline, or empty.
func (j Job) Image() string {
	return cmp.Or(j.Subject.Image, j.AuxiliaryBinaries[From].Binary.Image, j.AuxiliaryBinaries[To].Binary.Image,
		j.AuxiliaryBinaries[Baseline].Binary.Image)
}
