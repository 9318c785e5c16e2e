package chaos

import (
	"testing"

	"github.com/etcdconform/etcdconform/runner"
)

func TestChaos(t *testing.T) { runner.RunSuite(t, Suite) }
