package watch

import (
	"testing"

	"github.com/etcdconform/etcdconform/runner"
)

func TestWatch(t *testing.T) { runner.RunSuite(t, Suite) }
