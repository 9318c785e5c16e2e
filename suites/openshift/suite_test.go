package openshift

import (
	"testing"

	"github.com/etcdconform/etcdconform/runner"
)

func TestOpenShift(t *testing.T) { runner.RunSuite(t, Suite) }
