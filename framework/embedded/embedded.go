// Package embedded links etcd and etcdutl into a program, so that the source "embedded" needs no network or toolchain.
// Use it through a blank import:
//
//	import _ "github.com/etcdconform/etcdconform/framework/embedded"
//
// A member is still a real process: the program starts itself again under the name "etcd-embedded",
// and this package then runs etcd before main or TestMain is reached.
package embedded

import (
	"os"
	"path/filepath"
	"strings"

	"go.etcd.io/etcd/api/v3/version"
	"go.etcd.io/etcd/server/v3/etcdmain"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

func init() {
	switch strings.TrimSuffix(filepath.Base(os.Args[0]), ".exe") {
	case binaries.EmbeddedEtcd:
		applyReleaseGODEBUG()
		etcdmain.Main(os.Args)
		os.Exit(0)
	case binaries.EmbeddedEtcdutl:
		applyReleaseGODEBUG()
		if err := newEtcdutlCommand().Execute(); err != nil {
			os.Exit(1) // cobra has printed the error.
		}
		os.Exit(0)
	}
	binaries.RegisterEmbedded(version.Version)
}
