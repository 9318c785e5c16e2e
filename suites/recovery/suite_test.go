package recovery

import (
	"testing"

	"github.com/etcdconform/etcdconform/runner"
)

func TestRecovery(t *testing.T) { runner.RunSuite(t, Suite) }
