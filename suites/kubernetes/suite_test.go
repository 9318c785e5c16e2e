package kubernetes

import (
	"testing"

	"github.com/etcdconform/etcdconform/runner"
)

func TestKubernetes(t *testing.T) { runner.RunSuite(t, Suite) }
