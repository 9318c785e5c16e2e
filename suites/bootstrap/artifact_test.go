package bootstrap

import (
	"strings"
	"testing"

	"github.com/etcdconform/etcdconform/framework/binaries"
)

func TestCheckArchiveLayout(t *testing.T) {
	const linux, windows = "etcd-v3.6.1-linux-amd64", "etcd-v3.6.1-windows-amd64"
	for _, test := range []struct {
		minor                                          int
		goos, name, directory, programs, expectedError string
	}{
		{6, "linux", linux + ".tar.gz", linux, "etcd etcdctl etcdutl README.md", ""},
		{6, "windows", windows + ".zip", windows, "etcd.exe etcdctl.exe etcdutl.exe", ""},
		{4, "linux", "etcd-v3.4.1-linux-amd64.tar.gz", "etcd-v3.4.1-linux-amd64", "etcd etcdctl", ""},
		{7, "linux", linux + ".tar.gz", linux, "etcd etcdctl etcdutl", "makes it etcd-v3.7.1-linux-amd64.tar.gz"},
		{6, "linux", linux + ".zip", linux, "etcd etcdctl etcdutl", "is named"},
		{6, "linux", linux + ".tar.gz", "bin", "etcd etcdctl etcdutl", "must lie under"},
		{6, "linux", linux + ".tar.gz", linux, "etcd etcdctl bin/etcdutl", "holds no " + linux + "/etcdutl"},
	} {
		archive := binaries.Archive{Name: test.name, TopDirectory: test.directory}
		for program := range strings.FieldsSeq(test.programs) {
			archive.Members = append(archive.Members, test.directory+"/"+program)
		}
		err := checkArchiveLayout(archive, binaries.Version{Major: 3, Minor: test.minor, Patch: 1}, test.goos, "amd64")
		if (err == nil) != (test.expectedError == "") || err != nil && !strings.Contains(err.Error(), test.expectedError) {
			t.Errorf("%+v: actual error %v", test, err)
		}
	}
}
