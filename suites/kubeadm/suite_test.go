package kubeadm

import (
	"testing"

	"github.com/etcdconform/etcdconform/runner"
)

func TestKubeadm(t *testing.T) { runner.RunSuite(t, Suite) }
