package binaries

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/etcdconform/etcdconform/internal/process"
)

// A program that imports framework/embedded acts as etcd or etcdutl when it is started under one of these names.
const (
	EmbeddedEtcd    = "etcd-embedded"
	EmbeddedEtcdutl = "etcdutl-embedded"
)

var linkedVersion string

// RegisterEmbedded declares that this program links the given etcd. Package embedded calls it; nothing else should.
func RegisterEmbedded(version string) { linkedVersion = version }

var identifyCurrentExecutable = sync.OnceValues(func() (Binary, error) {
	path, err := process.FindExecutable()
	if err != nil {
		return Binary{}, err
	}
	return newBinary(path, OriginEmbedded)
})

func resolveEmbedded() (Binary, error) {
	if linkedVersion == "" {
		return Binary{}, errors.New(`this program has no embedded etcd: add import _ "github.com/etcdconform/etcdconform/framework/embedded", ` +
			"or name a version such as 3.6")
	}
	b, err := identifyCurrentExecutable()
	if err != nil {
		return Binary{}, fmt.Errorf("finding this program, which holds the embedded etcd: %w", err)
	}
	b.Argv0 = EmbeddedEtcd
	b.Version, err = ParseVersion(linkedVersion)
	return b, err
}

// GetStandalonePath returns a path that runs as b without a special Argv0. That is b.Path, except that an embedded
// program is copied into the cache under the name that makes it act as etcd.
func (r Resolver) GetStandalonePath(ctx context.Context, b Binary) (path string, err error) {
	switch {
	case b.Image != "":
		return "", fmt.Errorf("the etcd of image:%s runs only in its container and has no path on this machine", b.Image)
	case b.Argv0 == "":
		return b.Path, nil
	}
	k := newKey(OriginEmbedded, b.Version.String(), b.Argv0, b.SHA256)
	copied, err := r.getOrPopulate(ctx, k, b.Argv0, func(stagingDirectory string) (manifest, error) {
		m := manifest{Origin: OriginEmbedded, Version: b.Version, From: b.Path}
		if err := copyProgram(b.Path, joinProgramPath(stagingDirectory, b.Argv0)); err != nil {
			return m, err
		}
		return m, b.Verify()
	})
	return copied.Path, err
}
