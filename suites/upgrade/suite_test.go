package upgrade

import (
	"testing"

	"github.com/etcdconform/etcdconform/runner"
)

func TestUpgrade(t *testing.T) { runner.RunSuite(t, Suite) }
