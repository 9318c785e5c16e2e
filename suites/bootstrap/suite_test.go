package bootstrap

import (
	"testing"

	"github.com/etcdconform/etcdconform/runner"
)

func TestBootstrap(t *testing.T) { runner.RunSuite(t, Suite) }
